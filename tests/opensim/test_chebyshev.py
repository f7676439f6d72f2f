import numpy as np
import pytest

from jaxrl_bridges.opensim import chebyshev


@pytest.mark.parametrize("stages", [7, 10, 13])
def test_the_method_has_order_two(stages):
    rows = chebyshev.tableau(stages, 1.0)[:, 1:]
    weights, times = rows[-1], np.append(0, rows.sum(1))
    assert (weights.sum(), weights @ times) == pytest.approx((1, 1 / 2))


# Euler's method needs rate / 200 calls for each span, to be stable at all.
@pytest.mark.parametrize(("rate", "most_calls"), [(10, 22), (7000, 22), (25_000, 60), (3e5, 1500)])
def test_it_follows_a_slow_solution_however_fast_the_rest_decays(rate, most_calls):
    calls = []

    def slope(y):
        calls.append(y)
        return np.array([-rate * (y[0] - np.sin(y[1])) + 20 * np.cos(y[1]), 20])

    y = np.zeros(2)
    for _ in range(10):
        y = chebyshev.integrate(slope, y, 0.01)
        assert y is calls[-1]
    assert y == pytest.approx([np.sin(2), 2], abs=2e-3)
    assert len(calls) <= 10 * most_calls


def test_a_blow_up_raises_and_never_reaches_the_model():
    def slope(y):
        assert abs(y).max() < chebyshev.DIVERGED
        return 1e4 * y**2

    with pytest.raises(RuntimeError, match="blew up"):
        chebyshev.integrate(slope, np.ones(2), 0.01)

import numpy as np
import pytest

from jaxrl_bridges.opensim import chebyshev


def test_the_method_has_order_two():
    weights, times = chebyshev.WEIGHTS[-1], np.array(chebyshev.TIMES[:-1])
    assert (weights.sum(), weights @ times) == pytest.approx((1, 1 / 2))


@pytest.mark.parametrize("rate", [10, 7000, 100_000])
def test_it_follows_a_slow_solution_however_fast_the_rest_decays(rate):
    calls = []

    def slope(time, y):
        calls.append(y)
        return -rate * (y - np.sin(20 * time)) + 20 * np.cos(20 * time)

    y = np.zeros(1)
    for step in range(10):
        y = chebyshev.integrate(slope, y, step / 100, (step + 1) / 100)
        assert y is calls[-1]
    assert y == pytest.approx(np.sin(2), abs=1e-3 if rate < 1e4 else chebyshev.TOLERANCE)
    if rate < 1e4:  # Euler's method needs 350 calls to be stable at 7,000
        assert len(calls) == 10 * (1 + 3 * chebyshev.STAGES)


def test_a_blow_up_raises_and_never_reaches_the_model():
    def slope(time, y):
        assert abs(y).max() < chebyshev.BLOWN_UP
        return 1e4 * y**2

    with pytest.raises(RuntimeError, match="blew up"):
        chebyshev.integrate(slope, np.ones(2), 0, 0.01)

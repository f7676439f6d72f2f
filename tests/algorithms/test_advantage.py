import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_algorithms.env import Step
from jaxrl_algorithms.on_policy.advantage import gae, standardise, successor_values
from jaxrl_algorithms.on_policy.base import row_weights

compiled = jax.jit(gae)
doubled = jax.jit(lambda obs, *rest: successor_values(lambda x: 2 * x, 2 * obs, *rest))


def steps_of(reward, endings):
    """`endings` holds "." to go on, "T" to terminate, "L" for a time limit and "X" if lost."""
    return Step(None, None, reward, endings == "T", endings == "L", endings != "X", {})


def test_a_worked_example_with_every_kind_of_ending():
    endings = np.array(list(".T.L.X."))[:, None]
    ones = np.ones((7, 1), np.float32)
    advantage = compiled(steps_of(ones, endings), 2 * ones, 8 * ones, 0.5, 0.5)
    # A step's error is 1 + 8 / 2 - 2 = 3, or 1 - 2 where the task ends.
    np.testing.assert_array_equal(advantage[:, 0], [3 - 1 / 4, -1, 3 + 3 / 4, 3, 3, 0, 3])


@given(st.integers(0, 2**31), st.floats(0, 1, width=32), st.floats(0, 1, width=32))
def test_it_is_the_discounted_sum_of_errors_to_the_end_of_the_episode(seed, gamma, lam):
    rng = np.random.default_rng(seed)
    endings = rng.choice(list("....TLX"), (12, 3))
    reward, value, next_value = rng.normal(size=(3, 12, 3)).astype(np.float32)
    expected = np.zeros((12, 3))
    for start, env in np.ndindex(12, 3):
        for t in range(start, 12):
            if endings[t, env] == "X":
                break
            future = 0 if endings[t, env] == "T" else gamma * next_value[t, env]
            error = reward[t, env] + future - value[t, env]
            expected[start, env] += (gamma * lam) ** (t - start) * error
            if endings[t, env] != ".":
                break
    advantage = compiled(steps_of(reward, endings), value, next_value, gamma, lam)
    np.testing.assert_allclose(advantage, expected, atol=1e-5)


@given(st.integers(0, 2**31))
def test_successors_are_valued_wherever_a_row_bootstraps(seed):
    rng = np.random.default_rng(seed)
    endings = rng.choice(list("........TLX"), (12, 3))
    obs, final_obs = rng.normal(size=(2, 12, 3)).astype(np.float32)
    final_obs[:-1] = np.where(endings[:-1] == ".", obs[1:], final_obs[:-1])
    values, needed = doubled(obs, final_obs, endings == "L"), np.isin(endings, [".", "L"])
    np.testing.assert_array_equal(np.asarray(values)[needed], 2 * final_obs[needed])


def test_standardising_looks_at_valid_rows_only():
    scale = jax.jit(lambda x, valid: standardise(x, row_weights(valid)))
    x = np.array([1.0, 100.0, 5.0], np.float32)
    np.testing.assert_allclose(scale(x, np.array([True, False, True]))[::2], [-1, 1], rtol=1e-6)
    assert np.isfinite(scale(x, np.zeros(3, bool))).all()
    np.testing.assert_array_equal(scale(0 * x, np.ones(3, bool)), 0)

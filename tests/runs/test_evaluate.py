import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxrl_assist as ja
from jaxrl_algorithms.policy import Behaviour
from jaxrl_assist.stats import half_interval, standard_error
from tests.faulty import Counter


class Lottery:
    """Lasts 1 step or 20 with equal chances, and is rewarded with the action."""

    observation_space = action_space = ja.Box(0, 100, (1,))

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 1, 20), jnp.zeros(1)

    def step(self, key, left, action):
        return left - 1, jnp.zeros(1), action[0], left == 1, {}


def half(obs, carry):
    return jnp.full((len(obs), 1), 0.5), carry


class Counting:
    """Acts 1, 2, 3, ... through an episode."""

    initial_carry = np.zeros(1, np.float32)

    def __call__(self, obs, carry):
        return carry + 1, carry + 1


def test_exactly_n_whole_episodes_with_no_favour_for_short_ones_and_a_fresh_carry():
    env, policy = ja.Batched(Lottery(), 300, 50), Counting()
    scores = ja.evaluate(policy, env, episodes=401)
    assert len(scores.returns) == 401
    assert set(scores.returns.tolist()) == {1, 210}
    assert (scores.lengths == 20).mean() == pytest.approx(0.5, abs=0.08)
    np.testing.assert_array_equal(ja.evaluate(policy, env, 401).returns, scores.returns)
    assert (ja.evaluate(policy, env, 401, seed=1).returns != scores.returns).any()


def test_on_a_bridge_seeds_are_apart_from_training_and_lost_episodes_are_replayed(tmp_path):
    trigger = tmp_path / "trigger"
    trigger.touch()
    with ja.make(Counter, 3, workers=1, fault="raise", trigger=trigger) as env:
        scores = ja.evaluate(half, env, episodes=7)
        assert env.pool.restarts == 1
        state, _ = env.reset(jax.random.key(0))
        assert env.step(state, np.zeros((3, 1)))[1].info["training"].all()
    assert scores.lost == 3
    assert not scores.peak["training"].any()
    assert scores.summary() == {
        "mean_return": 2.5,
        "mean_length": 5,
        "success_rate": 1,
        "mean_force": 3,
        "peak_force": 5,
    }


@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=20))
def test_intervals_are_students_and_skip_missing_samples(samples):
    error = stats.sem(samples)
    assert standard_error([*samples, np.nan]) == pytest.approx(error)
    assert half_interval(samples) == pytest.approx(stats.t.ppf(0.975, len(samples) - 1) * error)


def test_stored_policies_of_one_shape_share_a_compilation(tmp_path):
    env, traces = ja.Batched(Lottery(), 4, time_limit=1), []
    behaviour = Behaviour(lambda gain, obs, carry: (obs + gain, carry), *[env.action_space] * 2)
    env.task.step = lambda *args: traces.append(1) or Lottery.step(env.task, *args)

    def score(gain):
        folder = ja.export_policy(ja.Policy(behaviour, gain, None), tmp_path / str(gain))
        return ja.evaluate(ja.load_policy(folder), env, 4).mean_return, len(traces)

    (first, traced), (second, traced_in_all) = score(-0.5), score(0.5)
    assert (first, second, traced_in_all) == (25, 75, traced)

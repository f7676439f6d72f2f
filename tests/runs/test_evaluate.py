import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxrl_assist as ja
from jaxrl_algorithms.policy import Behaviour
from jaxrl_assist.analysis import evaluation
from jaxrl_assist.environments.records import describe
from jaxrl_assist.stats import half_interval, standard_error
from jaxrl_assist.storage.matching import matched
from jaxrl_assist.storage.policies import write_policy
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


class Forwarding:
    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    def step(self, state, action):
        state, step = self.env.step(state, action)
        return state, step._replace(reward=2 * step.reward)


class Opaque:
    """Hides what it wraps in compiled closures, and forwards nothing."""

    def __init__(self, env):
        self.num_envs, self.action_space = env.num_envs, env.action_space
        self.observation_space = env.observation_space
        self.reset, self.step = jax.jit(env.reset), jax.jit(env.step)


@pytest.mark.parametrize(("wrapper", "score"), [(Forwarding, 5), (Opaque, 2.5)])
def test_any_wrapper_is_stepped_and_still_gets_held_out_starts(wrapper, score):
    with ja.make(Counter, 2, workers=0) as bridge:
        env = wrapper(bridge)
        state, _ = env.reset(jax.random.key(0), 0)
        assert env.step(state, np.zeros((2, 1), np.float32))[1].info["training"].all()
        scores = ja.evaluate(half, env, episodes=2)
    assert scores.mean_return == score and not scores.peak["training"].any()


class Dial(gym.Env):
    """Rewards the action that equals the observation. Both run from `start`."""

    def __init__(self, n=3, start=-1, length=4):
        self.observation_space = self.action_space = gym.spaces.Discrete(n, start=start)
        self.length = length

    def reset(self, seed=None, options=None):
        self.time, self.shown = 0, int(self.action_space.start)
        return self.shown, {}

    def step(self, action):
        assert action in self.action_space
        reward, self.time = float(action == self.shown), self.time + 1
        self.shown = int(self.action_space.start + self.time % self.action_space.n)
        return self.shown, reward, self.time == self.length, False, {}


def echo(space):
    return ja.Policy(Behaviour(lambda _, x, carry: (x.argmax(-1), carry), space, space), None, None)


def test_a_policy_works_in_its_spaces_own_numbering_and_in_no_other_space(tmp_path):
    stored = ja.load_policy(ja.export_policy(echo(ja.Discrete(3, start=-1)), tmp_path / "new"))
    assert stored.numpy(np.arange(-1, 2))[0].tolist() == [-1, 0, 1]
    with pytest.raises(ValueError, match="from -1 to 1"):
        stored.numpy(2)
    released = ja.load_policy(ja.export_policy(echo(ja.Discrete(3)), tmp_path / "old"))
    del released.numpy.graph["choices"]  # as the first release wrote it
    with ja.make(Dial, workers=0) as env:
        assert [ja.evaluate(policy, env, 1).mean_return for policy in (stored, released)] == [4, 4]
    with ja.make(Dial, workers=0, n=4) as env:
        for policy in (stored, echo(ja.Discrete(3, start=-1))):
            with pytest.raises(ValueError, match="are -1 to 1, but the environment's -1 to 2"):
                ja.evaluate(policy, env, 1)


def test_another_task_or_other_options_are_named(tmp_path, caplog):
    env = ja.make("drinking", episode_length=2)
    behaviour = Behaviour(lambda _, x, carry: (x[:, :3].argmax(-1), carry), *spaces_of(env))
    write_policy(tmp_path / "policy.npz", ja.Policy(behaviour, None, None), **describe(env))
    policy = ja.load_policy(tmp_path)
    matched(policy, ja.make("drinking", 5, episode_length=2))
    assert not caplog.text
    matched(policy, ja.make("drinking", episode_length=3))
    assert "its episode_length was 2, not 3" in caplog.text
    matched(policy, ja.make("drinking-terminating", episode_length=2))
    assert "trained on drinking, and this is drinking-terminating" in caplog.text


def spaces_of(env):
    return env.observation_space, env.action_space


def test_an_episode_with_no_end_is_an_error_that_a_sweep_survives(monkeypatch, caplog):
    monkeypatch.setattr(evaluation, "LONG_EPISODE", 20)
    monkeypatch.setattr(evaluation, "MAX_BRIDGED_EPISODE_STEPS", 50)
    config = ja.PPOConfig(hidden=(), rollout_steps=2, epochs=1, minibatches=1)
    with ja.make(Dial, workers=0, length=-1) as env:
        result = ja.sweep("ppo", env, {}, seeds=1, config=config, steps=2, eval_episodes=1)
    assert result.table["endless"].all() and np.isnan(result.table["mean_return"]).all()
    assert "there is no time limit" in caplog.text and "max_episode_steps" in caplog.text


def test_actions_that_are_not_finite_are_an_error():
    with ja.make(Counter, workers=0) as env, pytest.raises(FloatingPointError, match="action"):
        ja.evaluate(lambda obs, carry: (jnp.nan * obs[:, :1], carry), env, 1)


@pytest.mark.parametrize("field", ["obs", "final_obs", "reward", "terminated"])
def test_an_env_whose_step_has_the_wrong_shape_is_refused(field):
    class Misshapen(Forwarding):
        def step(self, state, action):
            state, step = self.env.step(state, action)
            return state, step._replace(**{field: getattr(step, field)[..., None]})

    with pytest.raises(ValueError, match=f"`{field}` must have shape"):
        ja.evaluate(half, Misshapen(ja.Batched(Lottery(), 2, 5)), 1)

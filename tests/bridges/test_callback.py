import chex
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_bridges import callback
from tests.faulty import Counter

ACTIONS = np.full((2, 1), 0.5, np.float32)
KEYS = jax.random.split(jax.random.key(0), 3)


def play(env, key, run):
    state, _ = env.reset(key, run)
    return jax.lax.scan(lambda state, _: env.step(state, ACTIONS), state, length=12)[1]


@pytest.mark.parametrize("route", [callback.call_in_place, callback.call_with_copies])
def test_vmap_makes_one_host_call_a_step_and_equals_separate_runs(route, monkeypatch):
    monkeypatch.setattr(callback, "call_in_place", route)
    with ja.make(Counter, num_envs=2, runs=3, workers=2) as env:
        sizes, send = [], env.pool.send
        env.pool.send = lambda actions, ids: (sizes.append(len(ids)), send(actions, ids))
        together = jax.jit(jax.vmap(lambda *args: play(env, *args)))(KEYS, np.arange(3))
        jax.block_until_ready(together)
        assert sizes == [6] * 12
        alone = jax.jit(lambda *args: play(env, *args))
        for run in range(3):
            chex.assert_trees_all_equal(
                alone(KEYS[run], 0), jax.tree.map(lambda x, run=run: x[run], together)
            )
    assert together.obs[0, :, 0, 1].tolist() == [1, 2, 3, 4, 0] * 2 + [1, 2]
    assert together.final_obs[0, :, 0, 1].tolist() == [1, 2, 3, 4, 5] * 2 + [1, 2]
    assert (together.terminated ^ together.truncated)[:, 4].all()


def test_a_step_whose_result_is_unused_still_happens():
    with ja.make(Counter, num_envs=2, workers=0) as env:
        state, _ = env.reset(KEYS[0])
        jax.block_until_ready(jax.jit(lambda state: (env.step(state, ACTIONS), 1)[1])(state))
        with pytest.raises(ValueError, match="stale"), env.own_errors():
            jax.block_until_ready(env.step(state, ACTIONS))


@pytest.mark.parametrize("runs", [[0, 0, 1], [0, 1, 3], [-1, 0, 1]])
def test_runs_never_share_simulators(runs):
    with (
        pytest.raises(ValueError, match="an id of its own"),
        ja.make(Counter, 2, 3, workers=0) as env,
    ):
        jax.block_until_ready(jax.vmap(env.reset)(KEYS, jnp.array(runs)))


def test_leaving_the_block_raises_the_simulators_own_error():
    with pytest.raises(ZeroDivisionError), ja.make(Counter, 2, workers=0, fault="raise") as env:
        jax.block_until_ready(play(env, KEYS[0], 0))


def test_tuple_observations_arrive_as_a_dictionary():
    with ja.make("gymnasium/Blackjack-v1", num_envs=2, workers=0) as env:
        _, obs = env.reset(KEYS[0])
        assert env.observation_space == dict(zip("012", map(ja.Discrete, (32, 11, 2)), strict=True))
        assert obs["0"].dtype == jnp.int32
        assert ((obs["0"] >= 4) & (obs["0"] <= 21)).all()


def test_float64_bounds_of_actions_are_rounded_inwards():
    def build():
        env = Counter()
        env.action_space = gym.spaces.Box(-0.1, 0.1, (1,), np.float64)
        return env

    with ja.make(build, workers=0) as env:
        low, high = env.action_space.low.item(), env.action_space.high.item()
    assert -0.1 <= low < -0.0999999 and 0.0999999 < high <= 0.1


def test_a_simulators_error_is_not_logged_on_an_accelerators_route(monkeypatch, caplog):
    monkeypatch.setattr(callback, "call_in_place", callback.call_with_copies)
    with pytest.raises(ZeroDivisionError), ja.make(Counter, 2, workers=0, fault="raise") as env:
        jax.block_until_ready(play(env, KEYS[0], 0))
    assert "io_callback failed" not in caplog.text

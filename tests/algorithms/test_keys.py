"""Users' environments may call anything in `jax.random`, though the library's keys are Philox."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_algorithms.tuning import keys, parallel

KEY = jax.random.key(0)
PPO = ja.PPOConfig(rollout_steps=16, epochs=1, minibatches=1, hidden=(4,))


class Drawing:
    """A task whose reward is `draw(key, the key that began the episode)`."""

    observation_space, action_space = ja.Box(0, 1, (1,)), ja.Discrete(2)

    def __init__(self, draw):
        self.draw = draw

    def reset(self, key):
        return key, jnp.zeros(1)

    def step(self, key, state, action):
        return state, jnp.zeros(1), self.draw(key, state), False, {}


class Arrivals:
    """A whole `Env`, which keeps the key that it is given."""

    num_envs, observation_space, action_space = 4, Drawing.observation_space, Drawing.action_space

    def reset(self, key, run=0):
        return key, jnp.zeros((4, 1))

    def step(self, key, action):
        key, own = jax.random.split(key)
        obs, no = jnp.zeros((4, 1)), jnp.zeros(4, bool)
        reward = jnp.float32(jax.random.poisson(own, 3.0, (4,)))
        return key, ja.Step(obs, obs, reward, no, no, ~no, {})


def trace(agent):
    return jax.eval_shape(lambda key: agent.step(agent.init(key)), KEY)


def test_a_task_can_draw_from_a_poisson_distribution():
    env = ja.Batched(Drawing(lambda key, _: jax.random.poisson(key, 3.0)), 64, time_limit=1)
    agent = ja.ppo(env, PPO)
    _, metrics = parallel.jit(lambda key: agent.step(agent.init(key)), once=True)(KEY)
    assert metrics["episode_return"] == pytest.approx(3, abs=0.2)


@pytest.mark.parametrize(
    "draw",
    [
        lambda _, kept: jax.random.poisson(kept, 3.0),
        lambda key, _: jax.random.uniform(jax.lax.cond(True, lambda: key, lambda: KEY)),
    ],
    ids=["from a kept key", "beside a key of its own"],
)
def test_a_task_that_needs_standard_keys_gets_them(draw):
    state, _ = trace(ja.ppo(ja.Batched(Drawing(draw), 4, time_limit=5), PPO))
    assert state.collector.env_state.task.dtype == KEY.dtype


def test_an_env_gets_a_standard_key():
    dqn = ja.DQNConfig(buffer_size=64, hidden=(4,))
    for agent in (ja.ppo(Arrivals(), PPO), ja.dqn(Arrivals(), dqn)):
        assert trace(agent)[0].collector.env_state.dtype == KEY.dtype


def test_a_fault_in_a_task_is_not_hidden():
    env = ja.Batched(Drawing(lambda key, _: jnp.ones(2) + np.ones(3)), 4, time_limit=5)
    with pytest.raises(TypeError, match="incompatible shapes"):
        trace(ja.ppo(env, PPO))


def test_the_generator_for_several_devices_draws_what_philox_does():
    def draw(impl):
        key = jax.random.wrap_key_data(np.uint32([0xFFFFFFFF, 12345]), impl=impl)
        many = jax.random.split(jax.random.fold_in(key, 2**31 + 7), (2, 3))
        bits = [jax.random.bits(many[1, 2], (5, 7), kind) for kind in (np.uint8, np.uint32)]
        return jax.random.key_data(many), bits, jax.random.uniform(key)

    both = parallel.jit(lambda: [draw(x) for x in ("philox4x32", keys.PORTABLE_PHILOX)], once=True)
    chex.assert_trees_all_equal(*both())

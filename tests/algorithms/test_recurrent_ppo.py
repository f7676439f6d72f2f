import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl_algorithms.env import Box, Discrete
from jaxrl_algorithms.networks import recurrent as memory
from jaxrl_algorithms.on_policy import recurrent_ppo
from jaxrl_algorithms.task import Batched
from jaxrl_algorithms.tuning import parallel


class Recall:
    """Shows a cue once, and two steps later rewards naming it. Some episodes end a step late."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def reset(self, key):
        cue, late = jax.random.bernoulli(key, shape=(2,))
        return (cue, late, 0), jnp.array([2.0 * cue - 1, 0.0])

    def step(self, key, state, action):
        cue, late, time = state
        obs = jnp.array([0.0, time == 1])
        return (cue, late, time + 1), obs, (time == 2) & (action == cue), time >= 2 + late, {}


@functools.cache
def trained(cell, refresh):
    config = recurrent_ppo.RecurrentPPOConfig(
        cell=cell,
        refresh_carries=refresh,
        memory_size=8,
        hidden=(),
        rollout_steps=15,
        sequence_length=5,
        epochs=3,
        minibatches=2,
        learning_rate=0.02,
        normalise_observations=False,
    )
    agent = recurrent_ppo.recurrent_ppo(Batched(Recall(), 16, time_limit=9), config)
    first, *branches = (
        parallel.jit(f, once=True) for f in (agent.stages.first, *agent.stages.branches)
    )
    stages = agent.stages._replace(first=first, branches=branches)
    state = parallel.jit(agent.init, once=True)(jax.random.key(0))
    for _ in range(25):
        state, metrics = stages.step(state)
    return agent, stages, state, metrics


BOTH = pytest.mark.parametrize(("cell", "refresh"), [("lstm", False), ("gru", True)])


@pytest.fixture(autouse=True)
def always_staged(monkeypatch):
    monkeypatch.setattr(recurrent_ppo.on_policy, "MIN_OVERLAPPED_ROWS", 0)


def replayed(agent, params, replay, starts):
    """The log-probabilities of a rollout's actions, computed as learning computes them."""
    network = agent.init.args[0].actor
    policy = jax.jit(network.output)(params, replay.lesson.inputs._replace(carry=starts))
    return policy.log_prob(replay.lesson.targets.action)


@BOTH
def test_it_learns_what_needs_memory(cell, refresh):
    assert trained(cell, refresh)[3]["episode_return"] > 0.9  # 0.5 with no memory


@BOTH
def test_replayed_log_probabilities_equal_the_rollouts(cell, refresh):
    agent, stages, state, _ = trained(cell, refresh)
    state, replay, _ = stages.first(state)
    recorded = replay.lesson.targets.log_prob
    assert replay.lesson.inputs.restarted[:, :-1].any()
    again = replayed(agent, state.actor.params, replay, replay.actor_starts)
    np.testing.assert_allclose(again, recorded, atol=1e-5)
    blank = jax.tree.map(np.zeros_like, replay.actor_starts)
    assert np.abs(replayed(agent, state.actor.params, replay, blank) - recorded).max() > 0.1


@BOTH
def test_memory_is_wiped_where_an_episode_starts(cell, refresh):
    state = trained(cell, refresh)[2]
    for carry in (*state.collector.carry, *state.critic_extra):
        np.testing.assert_array_equal(np.any(carry, axis=1), state.collector.episode_length > 0)


@BOTH
def test_a_refresh_leaves_the_memory_that_the_new_parameters_would_have(cell, refresh):
    agent, stages, state, _ = trained(cell, refresh)
    state, replay, _ = stages.first(state)
    changes, _ = stages.branches[0](state, replay)
    expected = state.collector.carry
    if refresh:
        act = jax.jit(agent.policy(state).behaviour.act)
        expected = tuple(np.asarray(x)[:16] for x in replay.actor_starts)
        for features, restarted in zip(*map(np.asarray, replay[1:3]), strict=True):
            _, expected = act(changes["actor"].params, features, expected)
            expected = tuple(np.where(restarted[:, None], 0, x) for x in expected)
        assert not np.allclose(expected, state.collector.carry, atol=1e-4)
    chex.assert_trees_all_close(changes["collector"].carry, expected, atol=1e-5)


@pytest.mark.parametrize("name", memory.CELLS)
def test_the_hand_written_gradient_is_that_of_the_loop(name):
    cell, rng = memory.CELLS[name], np.random.default_rng(0)
    recall, given = rng.normal(size=(3, 3 * cell.gates)), rng.normal(size=(6, 2, 3 * cell.gates))
    carry, restarted = tuple(rng.normal(size=(cell.parts, 2, 3))), rng.random((6, 2)) < 0.3

    def gradient(unroll):
        loss = lambda w, x, c: jnp.sin(unroll(cell, w, x, restarted, c)).sum()  # noqa: E731
        return parallel.jit(jax.grad(loss, (0, 1, 2)), once=True)(recall, given, carry)

    automatic = gradient(lambda *args: memory._forward(*args)[0])
    chex.assert_trees_all_close(gradient(memory._unroll), automatic, atol=1e-5)


def test_the_cells_are_those_of_flax():
    rng = np.random.default_rng(0)
    x, h, c = rng.normal(size=(3, 1, 2)).astype(np.float32)
    wx, wh = rng.normal(size=(2, 4, 2, 2)).astype(np.float32)

    def flax(cell, gates, carry, bias_on):
        params = {}
        for gate, *kernels in zip(gates, wx, wh, strict=False):
            for side, kernel in zip("ih", kernels, strict=True):
                bias = {"bias": np.full(2, float(gate == "f"))} if side + gate in bias_on else {}
                params[side + gate] = {"kernel": kernel} | bias
        return jax.jit(cell.apply)({"params": params}, carry, x)[0]

    def ours(name, *carry):
        cell = memory.CELLS[name]
        products = (a @ np.hstack(w[: cell.gates]) for a, w in ((x, wx), (h, wh)))
        return jax.jit(cell.update)(*products, carry)

    lstm = flax(nn.LSTMCell(2), "ifgo", (c, h), ("hi", "hf", "hg", "ho"))
    np.testing.assert_allclose(ours("lstm", h, c), lstm[::-1], atol=1e-6)
    gru = flax(nn.GRUCell(2), "rzn", h, ("ir", "iz", "in", "hn"))
    np.testing.assert_allclose(ours("gru", h)[0], gru, atol=1e-6)

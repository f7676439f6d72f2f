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
from jaxrl_algorithms.on_policy.ppo import PolicyBatch
from jaxrl_algorithms.task import Batched
from jaxrl_algorithms.tuning import parallel, recurrence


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
    algorithm = Probed(Batched(Recall(), 16, time_limit=9), config)
    state = parallel.jit(algorithm.init, once=True)(jax.random.key(0))
    step = parallel.jit(algorithm.step, once=True)
    for _ in range(25):
        state, metrics = step(state)
    return algorithm, state, metrics


class Probed(recurrent_ppo.RecurrentPPO):
    """Reports the rollout, and the log-probabilities that learning first computes of it."""

    def update_actor(self, state, rollout, advantage, minibatches):
        def error(carry):
            inputs = memory.Sequences(rollout.features, rollout.steps.restarted, carry)
            batch = self.rows(PolicyBatch(inputs, rollout.action, rollout.log_prob, None, None))
            policy = self.actor.apply(state.actor.params, batch.inputs)
            return jnp.abs(policy.log_prob(batch.action) - batch.log_prob).max()

        errors = error(rollout.carry), error(jax.tree.map(jnp.zeros_like, rollout.carry))
        seen = {"errors": errors, "rollout": rollout, "carry": state.collector.carry}
        state, metrics = super().update_actor(state, rollout, advantage, minibatches)
        return state, metrics | seen


BOTH = pytest.mark.parametrize(("cell", "refresh"), [("lstm", False), ("gru", True)])


@BOTH
def test_it_learns_what_needs_memory(cell, refresh):
    assert trained(cell, refresh)[2]["episode_return"] > 0.9  # 0.5 with no memory


@BOTH
def test_replayed_log_probabilities_equal_the_rollouts(cell, refresh):
    seen = trained(cell, refresh)[2]
    assert seen["rollout"].steps.restarted[:4].any()  # inside a sequence
    with_memory, with_none = seen["errors"]
    assert with_memory < 1e-5
    assert with_none > 0.1


@BOTH
def test_memory_is_wiped_where_an_episode_starts(cell, refresh):
    state = trained(cell, refresh)[1]
    for carry in (*state.collector.carry, *state.critic.carry):
        np.testing.assert_array_equal(np.any(carry, axis=1), state.collector.episode_length > 0)


@BOTH
def test_a_refresh_leaves_the_memory_that_the_new_parameters_would_have(cell, refresh):
    algorithm, state, seen = trained(cell, refresh)
    expected, rollout = seen["carry"], jax.device_get(seen["rollout"])
    if refresh:
        act = jax.jit(algorithm.policy(state).behaviour.act)
        expected = tuple(x[0] for x in rollout.carry)
        for features, restarted in zip(rollout.features, rollout.steps.restarted, strict=True):
            _, expected = act(state.actor.params, features, expected)
            expected = tuple(np.where(restarted[:, None], 0, x) for x in expected)
        assert not np.allclose(expected, seen["carry"], atol=1e-4)
    chex.assert_trees_all_close(state.collector.carry, expected, atol=1e-5)


@pytest.mark.parametrize("name", memory.CELLS)
def test_the_hand_written_gradient_is_that_of_the_loop(name):
    cell, rng = memory.CELLS[name], np.random.default_rng(0)
    recall, given = rng.normal(size=(3, 3 * cell.gates)), rng.normal(size=(6, 2, 3 * cell.gates))
    carry, restarted = tuple(rng.normal(size=(cell.parts, 2, 3))), rng.random((6, 2)) < 0.3

    def gradient(unroll):
        loss = lambda w, x, c: jnp.sin(unroll(cell.step, w, (x, 1.0 * restarted), c)[0]).sum()  # noqa: E731
        return parallel.jit(jax.grad(loss, (0, 1, 2)), once=True)(recall, given, carry)

    automatic = gradient(lambda *args: recurrence.scan_recurrence(*args)[1][2])
    chex.assert_trees_all_close(gradient(recurrence.unroll), automatic, atol=1e-5)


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

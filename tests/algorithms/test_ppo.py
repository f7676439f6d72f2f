import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from jaxrl_algorithms.networks import flatten
from jaxrl_algorithms.on_policy.ppg import PPGConfig, ppg
from jaxrl_algorithms.on_policy.ppo import PPOConfig, ppo
from jaxrl_algorithms.on_policy.recurrent_ppo import RecurrentPPOConfig, recurrent_ppo
from jaxrl_algorithms.task import Batched
from jaxrl_algorithms.tuning import dataflow, overlap, parallel
from tests.probes import Match

ENV = Batched(Match(discrete=True), 16, time_limit=10)


class CueOnly(nn.Module):
    @nn.compact
    def __call__(self, features):
        return nn.Dense(4, name="mine")(features["cue"])


def test_overlapped_stages_equal_plain_steps_with_a_custom_torso_and_optimiser(monkeypatch):
    def frozen_biases(rate):
        labels = lambda params: jax.tree.map(np.ndim, params)  # noqa: E731
        return optax.partition({1: optax.set_to_zero(), 2: optax.sgd(rate)}, labels)

    config = PPOConfig(
        epochs=2, hidden=(), learning_rate=0.1, schedule="linear", schedule_steps=8192.0
    )
    agent = ppo(ENV, config, actor=CueOnly(), optimizer=frozen_biases)
    init = parallel.jit(agent.init, once=True)

    def step(state):
        """With a metric that needs both networks' fitting, and one that needs nothing."""
        state, metrics = agent.step(state)
        return state, metrics | {"both": metrics["entropy"] + metrics["value_loss"], "one": 1.0}

    state, history = init(jax.random.key(0)), []
    monkeypatch.setattr(dataflow, "THREAD_COST", 1e5)
    traced, shapes = jax.make_jaxpr(step, return_shape=True)(state)
    assert overlap.can_overlap(traced)
    overlapped, metrics = overlap.overlapped(traced, shapes)(init(jax.random.key(0)), 4)
    np.testing.assert_array_equal(metrics["both"], metrics["entropy"] + metrics["value_loss"])
    for _ in range(4):
        state, last = agent.step(state)
        history.append(last["episode_return"])
    np.testing.assert_allclose(metrics["episode_return"], history, rtol=1e-5)
    assert history[-1] > history[0] + 0.3
    learners = overlapped.actor, overlapped.critic
    chex.assert_trees_all_close(learners, (state.actor, state.critic), atol=1e-5)
    np.testing.assert_array_equal(state.actor.params["params"]["torso"]["mine"]["bias"], 0)

    # The schedule has now run out.
    chex.assert_trees_all_equal(agent.step(state)[0].actor.params, state.actor.params)


def traced_step(agent):
    return jax.make_jaxpr(agent.step)(jax.eval_shape(agent.init, jax.random.key(0)))


def test_networks_are_fitted_at_once_only_when_that_takes_long():
    assert overlap.can_overlap(traced_step(ppo(ENV)))
    assert not overlap.can_overlap(traced_step(ppo(ENV, PPOConfig(rollout_steps=2, epochs=1))))


def test_compiler_options_follow_the_networks_given():
    wide, narrow = nn.Sequential([flatten, nn.Dense(512), nn.Dense(512)]), CueOnly()
    assert dataflow.grain(traced_step(ppo(ENV, actor=wide)).jaxpr) != "fine"
    agent = ppo(ENV, PPOConfig(hidden=(512, 512)), actor=narrow, critic=narrow)
    assert dataflow.grain(traced_step(agent).jaxpr) == "fine"


@pytest.mark.parametrize(
    ("factory", "config", "message"),
    [
        (ppo, PPOConfig(minibatches=7), r"minibatches \(7\) must divide .* \(2048\)"),
        (ppo, PPOConfig(epochs=0), "epochs must be a whole number, from 1"),
        (ppo, PPOConfig(gae_lambda=float("nan")), "gae_lambda must be a number"),
        (ppo, PPOConfig(epochs=10**9), "epochs x num_envs x rollout_steps must be at most"),
        (ppg, PPOConfig(), "needs a PPGConfig, got a PPOConfig"),
        (ppg, PPGConfig(auxiliary_minibatches=3), r"auxiliary_minibatches \(3\) must divide"),
        (ppg, PPGConfig(policy_iterations=10**7), "policy_iterations x num_envs"),
        (recurrent_ppo, RecurrentPPOConfig(cell="rnn"), "cell must be one of lstm, gru"),
        (recurrent_ppo, RecurrentPPOConfig(sequence_length=5), r"sequence_length \(5\) must"),
        (recurrent_ppo, RecurrentPPOConfig(minibatches=512), "/ sequence_length"),
    ],
)
def test_bad_configs_are_refused_by_name(factory, config, message):
    with pytest.raises(ValueError, match=message):
        factory(ENV, config)

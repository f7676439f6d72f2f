"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Any

import flax.linen as nn
import jax
from jax import Array

from jaxrl_algorithms import on_policy
from jaxrl_algorithms.advantage import gae, standardise
from jaxrl_algorithms.agent import Agent, Metrics
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Env
from jaxrl_algorithms.losses import Targets, clipped_loss, row_weights, value_loss
from jaxrl_algorithms.networks import MLP, Network, PolicyHead, ValueHead
from jaxrl_algorithms.on_policy import OnPolicyConfig, OnPolicyState, Rollout, Setup
from jaxrl_algorithms.optimise import Optimizer, adam, as_rows, check_divides, fit, shuffled


class PPOConfig(OnPolicyConfig, kw_only=True):
    epochs: int = setting(10, "passes over each rollout", low=1)
    minibatches: int = setting(8, "gradient steps in a pass", low=1)
    gae_lambda: float = setting(0.95, "decay of the advantage trace", high=1)
    clip: float = setting(0.2, "how far the probability ratio may move from 1")
    entropy_weight: float = setting(0.0, "weight of the entropy bonus")


def ppo(
    env: Env,
    config: PPOConfig | None = None,
    *,
    actor: nn.Module | None = None,
    critic: nn.Module | None = None,
    optimizer: Optimizer = adam,
) -> Agent:
    """PPO with separate policy and value networks.

    Args:
        actor, critic: torsos, from encoded observations (batch, ...) to features (batch, width).
        optimizer: a function of the learning rate.
    """
    setup = feedforward(env, config or PPOConfig(), actor, critic, optimizer)
    return on_policy.agent("ppo", setup, step)


def step(setup: Setup, state: OnPolicyState) -> tuple[OnPolicyState, Metrics]:
    """Act, estimate advantages, and take epochs of minibatch steps on both networks."""
    config = state.config
    key, noise_key, order_key = jax.random.split(state.key, 3)
    state, rollout, episodes = on_policy.gather(setup, state, noise_key)
    features, targets = rate(setup, state, rollout)
    order = shuffled(order_key, setup.rows, config.epochs, config.minibatches)
    state, policy_metrics = improve_policy(setup, state, features, targets, order)
    state, value_metrics = improve_value(setup, state, features, targets, order)
    state = state._replace(key=key, iteration=state.iteration + 1)
    return state, episodes | policy_metrics | value_metrics


def rate(setup: Setup, state: OnPolicyState, rollout: Rollout) -> tuple[Any, Targets]:
    """The features and targets of a rollout under a critic with no memory, as (rows, ...)."""
    value, final_value = (
        setup.critic.output(state.critic.params, as_rows(x)).reshape(rollout.log_prob.shape)
        for x in (rollout.features, rollout.final_features)
    )
    return as_rows((rollout.features, estimate(state.config, rollout, value, final_value)))


def estimate(config: PPOConfig, rollout: Rollout, value: Array, final_value: Array) -> Targets:
    """Targets from the critic's values of each observation and its successor, (time, num_envs)."""
    advantage = gae(rollout.steps, value, final_value, config.gamma, config.gae_lambda)
    weight = row_weights(rollout.steps.valid)
    standard = standardise(advantage, weight)
    return Targets(rollout.action, rollout.log_prob, standard, value + advantage, weight)


def improve_policy(
    setup: Setup, state: OnPolicyState, inputs: Any, targets: Targets, order: Array
) -> tuple[OnPolicyState, Metrics]:
    """Descend the clipped surrogate on the minibatches that `order` (steps, size) names."""
    config = state.config

    def loss(params: Any, batch: tuple[Any, Targets]) -> tuple[Array, Metrics]:
        policy = setup.actor.output(params, batch[0])
        return clipped_loss(policy, batch[1], config.clip, config.entropy_weight)

    descent = on_policy.descent(setup, config, config.learning_rate * on_policy.decay(setup, state))
    actor, metrics = fit(loss, descent, state.actor, (inputs, targets), order)
    return state._replace(actor=actor), metrics


def improve_value(
    setup: Setup, state: OnPolicyState, inputs: Any, targets: Targets, order: Array
) -> tuple[OnPolicyState, Metrics]:
    """Regress the critic on the returns, in the minibatches that `order` names."""
    config = state.config

    def loss(params: Any, batch: tuple[Any, Targets]) -> tuple[Array, Metrics]:
        return value_loss(setup.critic.output(params, batch[0]), batch[1].value, batch[1].weight)

    descent = on_policy.descent(setup, config, config.learning_rate * on_policy.decay(setup, state))
    critic, metrics = fit(loss, descent, state.critic, (inputs, targets), order)
    return state._replace(critic=critic), metrics


def feedforward(
    env: Env,
    config: PPOConfig,
    actor: nn.Module | None,
    critic: nn.Module | None,
    optimizer: Optimizer,
) -> Setup:
    """Check `config`, and put heads on the torsos."""
    config.check()
    check_divides(
        ("minibatches", config.minibatches),
        ("num_envs x rollout_steps", env.num_envs * config.rollout_steps),
    )
    default = MLP(config.hidden, config.activation)
    policy = Network(actor or default, PolicyHead(env.action_space))
    return Setup(env, config, policy, Network(critic or default, ValueHead()), optimizer)

"""Proximal policy optimisation (Schulman et al. 2017).

An iteration is `experience`, then `improve_policy` and `improve_value` on what it brought.
"""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
from jax import Array

from jaxrl_algorithms.agent import Agent, Metrics, checked
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Env
from jaxrl_algorithms.networks import MLP, Network, PolicyHead, ValueHead
from jaxrl_algorithms.on_policy import base as on_policy
from jaxrl_algorithms.on_policy.advantage import gae, standardise, successor_values
from jaxrl_algorithms.on_policy.base import OnPolicyConfig, OnPolicyState, Rollout, Setup
from jaxrl_algorithms.on_policy.losses import Targets, clipped_loss, row_weights, value_loss
from jaxrl_algorithms.optimise import Optimizer, adam, as_rows, check_divides, fit, shuffled
from jaxrl_algorithms.tuning.stages import Changes


class PPOConfig(OnPolicyConfig, kw_only=True):
    gae_lambda: float = setting(0.95, "decay of the advantage trace", high=1)
    clip: float = setting(0.2, "how far the probability ratio may move from 1")
    entropy_weight: float = setting(0.0, "weight of the entropy bonus")


class Lesson(NamedTuple):
    """What an iteration learns from. `inputs` and `targets` have a leading axis of rows."""

    inputs: Any
    targets: Targets
    order: Array  # (epochs x minibatches, size): the rows of each gradient step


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
    setup = feedforward(env, checked(env, config, PPOConfig), actor, critic, optimizer)
    return on_policy.agent("ppo", setup, experience, improve_policy, improve_value)


def experience(setup: Setup, state: OnPolicyState) -> tuple[OnPolicyState, Lesson, Metrics]:
    """Follow the policy, and work out what each step should teach."""
    state, rollout, key, metrics = on_policy.gather(setup, state)
    return state, lesson_of(setup, state, rollout, key, setup.config.epochs), metrics


def lesson_of(
    setup: Setup, state: OnPolicyState, rollout: Rollout, key: Array, epochs: int
) -> Lesson:
    """Rate a rollout with a critic that has no memory, and shuffle its steps into minibatches."""
    rate = partial(setup.critic.output, state.critic.params)
    value = rate(as_rows(rollout.features)).reshape(rollout.log_prob.shape)
    final_value = successor_values(rate, value, rollout.final_features, rollout.steps.truncated)
    targets = estimate(state.config, rollout, value, final_value)
    order = shuffled(key, setup.rows, epochs, setup.config.minibatches)
    return Lesson(as_rows(rollout.features), as_rows(targets), order)


def estimate(config: PPOConfig, rollout: Rollout, value: Array, final_value: Array) -> Targets:
    """Targets from the critic's values of each observation and its successor, (time, num_envs)."""
    advantage = gae(rollout.steps, value, final_value, config.gamma, config.gae_lambda)
    weight = row_weights(rollout.steps.valid)
    standard = standardise(advantage, weight)
    return Targets(rollout.action, rollout.log_prob, standard, value + advantage, weight)


def improve_policy(setup: Setup, state: OnPolicyState, lesson: Lesson) -> tuple[Changes, Metrics]:
    """Descend the clipped surrogate."""
    config = state.config

    def loss(params: Any, batch: tuple[Any, Targets]) -> tuple[Array, Metrics]:
        inputs, targets = batch
        policy = setup.actor.output(params, inputs)
        return clipped_loss(policy, targets, config.clip, config.entropy_weight)

    descent = on_policy.descent(setup, state, config.learning_rate)
    actor, metrics = fit(loss, descent, state.actor, (lesson.inputs, lesson.targets), lesson.order)
    return {"actor": actor}, metrics


def improve_value(setup: Setup, state: OnPolicyState, lesson: Lesson) -> tuple[Changes, Metrics]:
    """Regress the critic on the returns."""
    data = (lesson.inputs, lesson.targets.value, lesson.targets.weight)
    descent = on_policy.descent(setup, state, state.config.learning_rate)
    critic, metrics = fit(partial(critic_loss, setup), descent, state.critic, data, lesson.order)
    return {"critic": critic}, metrics


def critic_loss(
    setup: Setup, params: Any, batch: tuple[Any, Array, Array]
) -> tuple[Array, Metrics]:
    inputs, target, weight = batch
    return value_loss(setup.critic.output(params, inputs), target, weight)


def feedforward(
    env: Env,
    config: PPOConfig,
    actor: nn.Module | None,
    critic: nn.Module | None,
    optimizer: Optimizer,
) -> Setup:
    """Put heads on the torsos, which are the default if None."""
    check_divides(
        ("minibatches", config.minibatches),
        ("num_envs x rollout_steps", env.num_envs * config.rollout_steps),
    )
    default = MLP(config.hidden, config.activation)
    policy = Network(actor or default, PolicyHead(env.action_space))
    return Setup(env, config, policy, Network(critic or default, ValueHead()), optimizer)

"""Phasic policy gradient (Cobbe et al. 2020), for continuous and discrete actions.

Its policy phase is PPO. Every `policy_iterations`, an auxiliary phase goes over all that phase's
observations again: the critic fits their returns once more, and so does a value head on the
policy's torso, while a cloning term holds the policy where it was.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.agent import Agent, Metrics, checked
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Env, Obs, shaped_like
from jaxrl_algorithms.networks import ValueHead, example_features
from jaxrl_algorithms.on_policy import base as on_policy
from jaxrl_algorithms.on_policy import ppo
from jaxrl_algorithms.on_policy.base import OnPolicyState, Setup
from jaxrl_algorithms.on_policy.losses import cloning_loss, value_loss
from jaxrl_algorithms.on_policy.ppo import Lesson, PPOConfig
from jaxrl_algorithms.optimise import (
    Learner,
    Loss,
    Optimizer,
    adam,
    as_rows,
    check_divides,
    fit,
    shuffled,
)
from jaxrl_algorithms.tuning.stages import Changes


class PPGConfig(PPOConfig, kw_only=True):
    epochs: int = setting(1, "the policy's passes over each rollout", low=1)
    value_epochs: int = setting(1, "the critic's passes over each rollout", low=1)
    policy_iterations: int = setting(32, "iterations from one auxiliary phase to the next", low=1)
    auxiliary_epochs: int = setting(6, "passes over the stored rollouts in that phase", low=1)
    auxiliary_minibatches: int = setting(16, "its gradient steps for each stored rollout", low=1)
    auxiliary_learning_rate: float = setting(3e-4, "its step size; follows the schedule")
    clone_weight: float = setting(1.0, "weight of the KL divergence from the frozen policy")


class Store(NamedTuple):
    """The rollouts of the present policy phase. Leaves are (policy_iterations, rows, ...)."""

    obs: Obs  # not yet normalised, as the normaliser moves on
    value: Array
    weight: Array


class Auxiliary(NamedTuple):
    """What a network keeps from one auxiliary phase to the next."""

    head: Any  # parameters of the value head on the policy's torso; None for the critic
    optimizer_state: Any
    metrics: Metrics  # of the latest phase; 0 before the first


def ppg(
    env: Env,
    config: PPGConfig | None = None,
    *,
    actor: nn.Module | None = None,
    critic: nn.Module | None = None,
    optimizer: Optimizer = adam,
) -> Agent:
    """PPG. The arguments are those of `ppo`."""
    setup = ppo.feedforward(env, checked(env, config, PPGConfig), actor, critic, optimizer)
    check_divides(
        ("auxiliary_minibatches", setup.config.auxiliary_minibatches),
        ("num_envs x rollout_steps", setup.rows),
    )
    on_policy.check_rows("policy_iterations", setup.config.policy_iterations, setup.rows)
    on_policy.check_rows("value_epochs", setup.config.value_epochs, setup.rows)
    return on_policy.agent("ppg", setup, experience, improve_policy, improve_value, init)


def init(setup: Setup, key: Array, run: ArrayLike = 0, config: Any = None) -> OnPolicyState:
    state = on_policy.init(setup, key, run, config)
    key, head_key = jax.random.split(state.key)
    example = example_features(setup.env.observation_space)
    hidden, _ = _torso_and_policy(setup, state.actor.params, example)
    head = ValueHead().init(head_key, hidden)
    fresh, zero = on_policy.descent(setup, state, 0.0).init, jnp.zeros(())
    shape = (setup.config.policy_iterations, setup.rows)
    obs = jax.tree.map(jnp.zeros_like, shaped_like(setup.space, *shape))
    metrics = {"auxiliary_head_loss": zero, "clone_kl": zero}
    return state._replace(
        key=key,
        store=Store(obs, jnp.zeros(shape), jnp.zeros(shape)),
        actor_extra=Auxiliary(head, fresh((state.actor.params, head)), metrics),
        critic_extra=Auxiliary(None, fresh(state.critic.params), {"auxiliary_value_loss": zero}),
    )


def experience(setup: Setup, state: OnPolicyState) -> tuple[OnPolicyState, Any, Metrics]:
    """PPO's, stored for the auxiliary phase, whose key goes with the lesson."""
    config = setup.config
    slot = state.iteration % config.policy_iterations
    state, rollout, key, metrics = on_policy.gather(setup, state)
    key, phase_key = jax.random.split(key)
    lesson = ppo.lesson_of(setup, state, rollout, key, max(config.epochs, config.value_epochs))
    new = Store(as_rows(rollout.obs), lesson.targets.value, lesson.targets.weight)
    store = jax.tree.map(lambda old, x: old.at[slot].set(x.astype(old.dtype)), state.store, new)
    return state._replace(store=store), (lesson, phase_key), metrics


def improve_policy(
    setup: Setup, state: OnPolicyState, data: tuple[Lesson, Array]
) -> tuple[Changes, Metrics]:
    lesson, key = data
    changes, metrics = ppo.improve_policy(setup, state, _first(setup, lesson, setup.config.epochs))

    def joint_loss(params: Any, batch: Any) -> tuple[Array, Metrics]:
        features, target, weight, reference = batch
        hidden, policy = _torso_and_policy(setup, params[0], features)
        value: Any = ValueHead().apply(params[1], hidden)
        head, rows = value_loss(value, target, weight)
        clone, more = cloning_loss(reference, policy, weight)
        loss = head + state.config.clone_weight * clone
        return loss, {"auxiliary_head_loss": rows["value_loss"]} | more

    def phase(params: Any, kept: Auxiliary) -> tuple[Any, Auxiliary]:
        stored = _encoded(setup, state)
        reference = jax.lax.map(lambda x: setup.actor.output(params, x).broadcast(), stored.obs)
        learner = Learner((params, kept.head), kept.optimizer_state)
        learner, metrics = _fit_stored(setup, state, joint_loss, learner, (*stored, reference), key)
        params, head = learner.params
        return params, Auxiliary(head, learner.optimizer_state, metrics)

    actor, kept = _when_due(state, phase, changes["actor"], state.actor_extra)
    return {"actor": actor, "actor_extra": kept}, metrics | kept.metrics


def improve_value(
    setup: Setup, state: OnPolicyState, data: tuple[Lesson, Array]
) -> tuple[Changes, Metrics]:
    lesson, key = data
    lesson = _first(setup, lesson, setup.config.value_epochs)
    changes, metrics = ppo.improve_value(setup, state, lesson)

    def phase(params: Any, kept: Auxiliary) -> tuple[Any, Auxiliary]:
        loss, learner = partial(ppo.critic_loss, setup), Learner(params, kept.optimizer_state)
        learner, metrics = _fit_stored(setup, state, loss, learner, _encoded(setup, state), key)
        metrics = {"auxiliary_value_loss": metrics["value_loss"]}
        return learner.params, Auxiliary(None, learner.optimizer_state, metrics)

    critic, kept = _when_due(state, phase, changes["critic"], state.critic_extra)
    return {"critic": critic, "critic_extra": kept}, metrics | kept.metrics


def _when_due(
    state: OnPolicyState,
    phase: Callable[[Any, Auxiliary], tuple[Any, Auxiliary]],
    learner: Learner,
    kept: Auxiliary,
) -> tuple[Learner, Auxiliary]:
    """Run `phase` on the parameters of `learner` if the store has just filled."""
    due = state.iteration % state.config.policy_iterations == 0
    # A loop of one pass or none: under `vmap` a `cond` would run the phase in every iteration.
    params, kept = jax.lax.fori_loop(
        0, due.astype(jnp.int32), lambda _, carry: phase(*carry), (learner.params, kept)
    )
    return learner._replace(params=params), kept


def _fit_stored(
    setup: Setup, state: OnPolicyState, loss: Loss, learner: Learner, stored: Any, key: Array
) -> tuple[Learner, Metrics]:
    """The auxiliary epochs on `stored`, shaped like the store, and the last one's metrics."""
    config = state.config
    descent = on_policy.descent(setup, state, config.auxiliary_learning_rate)
    rollouts = config.policy_iterations

    def epoch(learner: Learner, key: Array) -> tuple[Learner, Metrics]:
        order = shuffled(key, rollouts * setup.rows, 1, rollouts * config.auxiliary_minibatches)
        return fit(loss, descent, learner, as_rows(stored), order)

    learner, metrics = jax.lax.scan(epoch, learner, jax.random.split(key, config.auxiliary_epochs))
    return learner, jax.tree.map(lambda x: x[-1], metrics)


def _first(setup: Setup, lesson: Lesson, epochs: int) -> Lesson:
    return lesson._replace(order=lesson.order[: epochs * setup.config.minibatches])


def _encoded(setup: Setup, state: OnPolicyState) -> Store:
    return state.store._replace(obs=on_policy.features_of(setup, state, state.store.obs))


def _torso_and_policy(setup: Setup, params: Any, features: Obs) -> Any:
    def both(network: Any) -> Any:
        hidden = network.perceive(features)
        return hidden, network.head(hidden)

    return setup.actor.apply(params, method=both)

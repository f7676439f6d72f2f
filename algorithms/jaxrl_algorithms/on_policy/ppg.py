"""Phasic policy gradient (Cobbe et al. 2020), for continuous and discrete actions.

Its policy phase is PPO. Every `policy_iterations`, an auxiliary phase goes over all that phase's
observations again: the critic fits their returns once more, and so does a value head on the
policy's torso, while a cloning term holds the policy where it was.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.agent import Metrics, factory
from jaxrl_algorithms.config import check_divides, check_rows, setting
from jaxrl_algorithms.env import Obs, shaped_like
from jaxrl_algorithms.networks import ValueHead, example_features
from jaxrl_algorithms.networks.torsos import Torso
from jaxrl_algorithms.on_policy.advantage import standardise
from jaxrl_algorithms.on_policy.ppo import PPO, PPOConfig, PPOState, ValueBatch, bind_loss
from jaxrl_algorithms.optimise import Learner, Params, as_rows, fit_minibatches
from jaxrl_algorithms.state import Struct, per_run
from jaxrl_algorithms.tuning.control import when
from jaxrl_algorithms.tuning.keys import shuffled


class PPGConfig(PPOConfig):
    """PPO's settings, and those of the auxiliary phase."""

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
    value: Array  # the target
    weight: Array


class Auxiliary(Struct):
    """What a network keeps from one auxiliary phase to the next."""

    head: Params  # of the value head on the policy's torso; None for the critic
    optimizer_state: Any
    metrics: Metrics = per_run()  # of the latest phase; 0 before the first


class PPGState(PPOState):
    """PPO's state, and that of the auxiliary phase."""

    store: Store = per_run()
    actor_auxiliary: Auxiliary
    critic_auxiliary: Auxiliary


class PPG(PPO):
    """PPG, for continuous and discrete actions.

    `ppg(...)` returns an agent for `train`, and `PPG` is the class to extend.

    Args:
        env, config, actor, critic, optimizer: as for `ppo`.
    """

    config_class = PPGConfig

    def check(self, *torsos: Torso | None) -> None:
        super().check(*torsos)
        config, rows = self.config, self.steps_per_iteration
        minibatches = ("auxiliary_minibatches", config.auxiliary_minibatches)
        check_divides(minibatches, ("num_envs x rollout_steps", rows))
        for name in ("policy_iterations", "value_epochs", "auxiliary_epochs"):
            check_rows(f"{name} x num_envs x rollout_steps", getattr(config, name) * rows)

    def init(self, key: Array, run: ArrayLike = 0, config: Any = None) -> Any:
        state = super().init(key, run, config)
        key, head_key = jax.random.split(state.key)
        example = example_features(self.env.observation_space)
        head = ValueHead().init(head_key, self._torso_and_policy(state.actor.params, example)[0])
        fresh, zero = self.make_optimizer(state, 0.0).init, jnp.zeros(())
        shape = (self.config.policy_iterations, self.steps_per_iteration)
        obs = jax.tree.map(jnp.zeros_like, shaped_like(self.space, *shape))
        metrics = {"auxiliary_head_loss": zero, "clone_kl": zero}
        return PPGState(
            **vars(state._replace(key=key)),
            store=Store(obs, jnp.zeros(shape), jnp.zeros(shape)),
            actor_auxiliary=Auxiliary(head, fresh((state.actor.params, head)), metrics),
            critic_auxiliary=Auxiliary(
                None, fresh(state.critic.params), {"auxiliary_value_loss": zero}
            ),
        )

    def step(self, state: Any) -> tuple[Any, Metrics]:
        """An iteration of the policy phase, and then the auxiliary phase if the store is full."""
        config = self.config
        slot = state.iteration % config.policy_iterations
        state, rollout, key, metrics = self.collect(state)
        key, phase_key = jax.random.split(key)
        estimate = self.estimate(state, state.critic, rollout, rollout.steps.reward)
        advantage = standardise(estimate.advantage, rollout.weight)
        rows = self.minibatches(key, max(config.epochs, config.value_epochs))
        actor_rows, critic_rows = (
            rows[: epochs * config.minibatches] for epochs in (config.epochs, config.value_epochs)
        )
        state, policy_metrics = self.update_actor(state, rollout, advantage, actor_rows)
        critic, value_metrics = self.fit_critic(state, state.critic, rollout, estimate, critic_rows)

        new = as_rows(Store(rollout.obs, estimate.target, rollout.weight))
        store = jax.tree.map(lambda old, x: old.at[slot].set(x.astype(old.dtype)), state.store, new)
        state = self.auxiliary_phase(state._replace(critic=critic, store=store), phase_key)
        metrics |= state.actor_auxiliary.metrics | state.critic_auxiliary.metrics
        return state, metrics | policy_metrics | value_metrics

    def joint_loss(self, params: Any, batch: Any, config: Any) -> tuple[Array, Metrics]:
        """L^joint = L^aux + clone_weight x KL(pi_old || pi), for the actor and its head."""
        (features, target, weight), old_policy = batch
        hidden, policy = self._torso_and_policy(params[0], features)
        value: Any = ValueHead().apply(params[1], hidden)
        auxiliary, kl = weight * (value - target) ** 2 / 2, weight * old_policy.kl(policy)
        loss = auxiliary.mean() + config.clone_weight * kl.mean()
        return loss, {"auxiliary_head_loss": auxiliary, "clone_kl": kl}

    def auxiliary_phase(self, state: Any, key: Array) -> Any:
        """Fit both networks to the store, if it has just filled."""

        def stored() -> ValueBatch:
            return ValueBatch(self.features(state, state.store.obs), *state.store[1:])

        def fit_actor(params: Any, kept: Auxiliary) -> tuple[Any, Auxiliary]:
            data = stored()
            old_policy = jax.lax.map(lambda x: self.actor.apply(params, x).broadcast(), data.inputs)
            both = Learner((params, kept.head), kept.optimizer_state)
            loss = partial(self.joint_loss, config=state.config)
            both, metrics = self._fit_store(state, loss, both, (data, old_policy), key)
            return both.params[0], Auxiliary(both.params[1], both.optimizer_state, metrics)

        def fit_critic(params: Any, kept: Auxiliary) -> tuple[Any, Auxiliary]:
            critic = Learner(params, kept.optimizer_state)
            loss = bind_loss(self.value_loss, self.critic, state.config)
            critic, metrics = self._fit_store(state, loss, critic, stored(), key)
            metrics = {f"auxiliary_{name}": x for name, x in metrics.items()}
            return critic.params, Auxiliary(None, critic.optimizer_state, metrics)

        def if_due(fit: Callable[..., Any], learner: Learner, kept: Auxiliary) -> Any:
            due = state.iteration % self.config.policy_iterations == 0
            params, kept = when(due, lambda x: fit(*x), (learner.params, kept))
            return learner._replace(params=params), kept

        actor, for_actor = if_due(fit_actor, state.actor, state.actor_auxiliary)
        critic, for_critic = if_due(fit_critic, state.critic, state.critic_auxiliary)
        return state._replace(
            actor=actor, critic=critic, actor_auxiliary=for_actor, critic_auxiliary=for_critic
        )

    def _fit_store(self, state: Any, loss: Any, learner: Learner, data: Any, key: Array) -> Any:
        """The auxiliary epochs on `data`, shaped like the store, and the last one's metrics."""
        config, rollouts = state.config, self.config.policy_iterations
        transform = self.make_optimizer(state, config.auxiliary_learning_rate)
        rows, steps = rollouts * self.steps_per_iteration, rollouts * config.auxiliary_minibatches

        def epoch(learner: Learner, key: Array) -> tuple[Learner, Metrics]:
            minibatches = shuffled(key, rows, 1, steps)
            return fit_minibatches(loss, transform, learner, as_rows(data), minibatches)

        keys = jax.random.split(key, config.auxiliary_epochs)
        learner, metrics = jax.lax.scan(epoch, learner, keys)
        return learner, jax.tree.map(lambda x: x[-1], metrics)

    def _torso_and_policy(self, params: Any, features: Obs) -> Any:
        def both(network: Any) -> Any:
            hidden = network.embed(features)
            return hidden, network.head(hidden)

        return self.actor.apply(params, method=both)


ppg = factory(PPG, "ppg")

"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrl_algorithms.agent import Metrics, factory
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.off_policy.actor_critic import (
    ActorCritic,
    ActorCriticConfig,
    ActorCriticNetworks,
)
from jaxrl_algorithms.off_policy.exploration import NOISES
from jaxrl_algorithms.off_policy.replay import ReplayBatch
from jaxrl_algorithms.optimise import Params, descend


class DDPGConfig(ActorCriticConfig):
    """DDPG's settings."""

    noise: str = setting("gaussian", "kind of exploration noise", choices=tuple(NOISES))
    noise_scale: float = setting(0.1, "its standard deviation, where actions span -1 to 1")
    noise_correlation: float = setting(0.85, "of ou noise, from one step to the next", high=1)


class DDPGNetworks(ActorCriticNetworks):
    """The actor and the critics, with a slowly moving target for each."""

    target_actor: Params


class DDPG(ActorCritic):
    """DDPG, for continuous actions with finite bounds.

    `ddpg(...)` returns an agent for `train`, and `DDPG` is the class to extend.

    Args:
        env: the environments to train in.
        config: the settings; by default `DDPGConfig()`.
        actor: a Flax torso, from encoded observations (batch, ...) to features (batch, width).
        critic: a torso that also takes the action: appended to the observation if that is a
            vector, and otherwise as the pair (observation, action).
        optimizer: a function from the learning rate to an Optax optimiser.
    """

    config_class = DDPGConfig
    critics = 1

    @property
    def initial_noise(self) -> np.ndarray:
        return np.zeros(self.action_size, np.float32)

    def new_member(self, key: Array, transform: optax.GradientTransformation) -> DDPGNetworks:
        networks = super().new_member(key, transform)
        target_actor = jax.tree.map(jnp.copy, networks.actor.params)
        return DDPGNetworks(**vars(networks), target_actor=target_actor)

    def best_action(self, params: Any, features: Obs) -> Array:
        return self.choose(params, features, jnp.tanh)

    def explore(self, state: Any, key: Array, features: Obs, noise: Any) -> tuple[Array, Array]:
        noise = NOISES[self.config.noise](key, noise, state.config.noise_correlation)
        action = self.best_action(self.policy_params(state.networks), features)
        return jnp.clip(action + state.config.noise_scale * noise, -1, 1), noise

    def learn_member(
        self, state: Any, networks: DDPGNetworks, batch: ReplayBatch, key: Array
    ) -> tuple[DDPGNetworks, Metrics]:
        """Fit the critic to y = r + gamma Q'(s', mu'(s')), and then update the other networks."""
        action = self.target_action(state, networks, batch.next_obs, key)
        next_value = self.q_values(networks.target_critics, batch.next_obs, action).min(0)
        critics, metrics = self.fit_critics(state, networks.critics, batch, next_value)
        actor, *targets = self.actor_and_targets(state, networks, critics.params, batch.obs)
        updated = {"actor": actor, "target_critics": targets[0], "target_actor": targets[1]}
        return networks._replace(critics=critics, **updated), metrics

    def target_action(self, state: Any, networks: DDPGNetworks, features: Obs, key: Array) -> Array:
        """mu'(s'), the target actor's action (batch, size)."""
        return jnp.tanh(self.actor.apply(networks.target_actor, features))

    def actor_and_targets(
        self, state: Any, networks: DDPGNetworks, new_critics: Params, features: Obs
    ) -> tuple[Any, ...]:
        """The actor after a step up Q(s, mu(s)), and the target critics and target actor moved."""

        # The critic is taken from before its step, so that a second core can work on the actor.
        def actor_loss(params: Any, features: Obs) -> tuple[Array, Metrics]:
            action = jnp.tanh(self.actor.apply(params, features))
            return -self.q_values(networks.critics.params[:1], features, action).mean(), {}

        actor, _ = descend(actor_loss, self.make_optimizer(state), networks.actor, features)
        online, targets = (
            (new_critics, actor.params),
            (networks.target_critics, networks.target_actor),
        )
        return actor, *optax.incremental_update(online, targets, state.config.tau)


ddpg = factory(DDPG, "ddpg")

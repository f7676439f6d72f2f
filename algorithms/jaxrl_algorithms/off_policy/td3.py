"""TD3 (Fujimoto et al. 2018): DDPG with twin critics, smoothed targets and a delayed actor."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.agent import factory
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.off_policy.ddpg import DDPG, DDPGConfig, DDPGNetworks
from jaxrl_algorithms.optimise import Params


class TD3Config(DDPGConfig):
    """DDPG's settings, and TD3's own."""

    policy_delay: int = setting(2, "critic updates for each of the actor and the targets", low=1)
    target_noise: float = setting(0.2, "standard deviation of the noise on target actions")
    target_noise_clip: float = setting(0.5, "limit on that noise")


class TD3(DDPG):
    """TD3, for continuous actions with finite bounds.

    `td3(...)` returns an agent for `train`, and `TD3` is the class to extend.

    Args:
        env, config, actor, critic, optimizer: as for `ddpg`.
    """

    config_class = TD3Config
    critics = 2  # clipped double Q-learning: the target takes the lower of their values

    def target_action(self, state: Any, networks: DDPGNetworks, features: Obs, key: Array) -> Array:
        """Target policy smoothing: mu'(s') plus clipped noise."""
        config, action = state.config, super().target_action(state, networks, features, key)
        noise = config.target_noise * jax.random.normal(key, action.shape, action.dtype)
        noise = jnp.clip(noise, -config.target_noise_clip, config.target_noise_clip)
        return jnp.clip(action + noise, -1, 1)

    def actor_and_targets(
        self, state: Any, networks: DDPGNetworks, new_critics: Params, features: Obs
    ) -> tuple[Any, ...]:
        """Delayed policy updates: these move only on every `policy_delay`-th update."""
        return jax.lax.cond(
            (state.updates + 1) % self.config.policy_delay == 0,
            partial(super().actor_and_targets, state, networks, new_critics, features),
            lambda: (networks.actor, networks.target_critics, networks.target_actor),
        )


td3 = factory(TD3, "td3")

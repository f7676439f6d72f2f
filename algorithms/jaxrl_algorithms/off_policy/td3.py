"""TD3 (Fujimoto et al. 2018): DDPG with twin critics, a delayed actor and smoothed targets."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_algorithms.agent import checked
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Env
from jaxrl_algorithms.off_policy.actor_critic import ActorCritic
from jaxrl_algorithms.off_policy.base import OffPolicyAgent, off_policy
from jaxrl_algorithms.off_policy.ddpg import DDPGConfig, deterministic_rule
from jaxrl_algorithms.optimise import Optimizer


class TD3Config(DDPGConfig, kw_only=True):
    policy_delay: int = setting(2, "critic updates for each of the actor and the targets", low=1)
    target_noise: float = setting(0.2, "standard deviation of the noise on target actions")
    target_noise_clip: float = setting(0.5, "limit on that noise")


def td3(
    env: Env,
    config: TD3Config | None = None,
    *,
    actor: nn.Module | None = None,
    critic: nn.Module | None = None,
    optimizer: Optimizer = optax.adam,
) -> OffPolicyAgent:
    """TD3, for continuous actions with finite bounds. The arguments are those of `ddpg`."""
    base = checked(env, config, TD3Config)
    networks = ActorCritic("td3", env, base, (actor, critic), outputs=1, critics=2)
    rule = deterministic_rule(networks, base, base.policy_delay, _smooth)
    return off_policy("td3", env, base, rule, optimizer)


def _smooth(config: TD3Config, key: Array, action: Array) -> Array:
    noise = config.target_noise * jax.random.normal(key, action.shape, action.dtype)
    noise = jnp.clip(noise, -config.target_noise_clip, config.target_noise_clip)
    return jnp.clip(action + noise, -1, 1)

"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_algorithms.agent import Metrics, checked
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Env, Obs
from jaxrl_algorithms.networks.distributions import Gaussian
from jaxrl_algorithms.off_policy.actor_critic import ActorCritic, ActorCriticConfig, Member
from jaxrl_algorithms.off_policy.base import OffPolicyAgent, OffPolicyState, Rule, off_policy
from jaxrl_algorithms.off_policy.replay import Batch
from jaxrl_algorithms.optimise import Learner, Optimizer, descend

LOG_STD_RANGE = (-20, 2)


class SACConfig(ActorCriticConfig, kw_only=True):
    temperature: float = setting(1.0, "weight of the entropy bonus at the start")
    learn_temperature: bool = setting(True, "move that weight so as to hold the target entropy")
    target_entropy: float = setting(-1.0, "for each dimension of the action", low=-math.inf)


def squashed(output: Array, noise: Array) -> tuple[Array, Array]:
    """An action in [-1, 1] and its log-density, from the actor's output (batch, 2 x size)."""
    mean, log_std = jnp.split(output, 2, axis=-1)
    normal = Gaussian(mean, jnp.clip(log_std, *LOG_STD_RANGE))
    x = normal.sample(noise)
    # From the noise, not from x: x - mean rounds to nothing when the spread is tiny.
    log_prob = Gaussian(jnp.zeros(()), jnp.zeros(())).log_prob(noise) - normal.log_std.sum(-1)
    # log(1 - tanh(x)^2), in a form that stays finite where tanh saturates.
    log_slope = 2 * (math.log(2) - x - jax.nn.softplus(-2 * x))
    return jnp.tanh(x), log_prob - log_slope.sum(-1)


def sac(
    env: Env,
    config: SACConfig | None = None,
    *,
    actor: nn.Module | None = None,
    critic: nn.Module | None = None,
    optimizer: Optimizer = optax.adam,
) -> OffPolicyAgent:
    """SAC, for continuous actions with finite bounds. The arguments are those of `ddpg`."""
    base = checked(env, config, SACConfig)
    networks = ActorCritic("sac", env, base, (actor, critic), outputs=2, critics=2)
    size = networks.action_size

    def init(config: SACConfig, descent: optax.GradientTransformation, key: Array) -> Member:
        log_factor = jnp.zeros((), jnp.float32)  # what learning has made of the temperature
        own = Learner(log_factor, descent.init(log_factor))
        return networks.new_member(descent, key)._replace(own=own)

    def greedy(params: Any, features: Obs) -> Array:
        return networks.choose(params, features, lambda output: jnp.tanh(output[:, :size]))

    def explore(
        state: OffPolicyState, key: Array, features: Obs, memory: None
    ) -> tuple[Array, None]:
        def propose(output: Array) -> Array:
            return squashed(output, jax.random.normal(key, (len(output), size), output.dtype))[0]

        return networks.choose(networks.policy_params(state.networks), features, propose), memory

    def learn(
        config: SACConfig,
        descent: optax.GradientTransformation,
        member: Member,
        batch: Batch,
        key: Array,
        updates: Array,
    ) -> tuple[Member, Metrics]:
        temperature = config.temperature * jnp.exp(member.own.params)
        noise, next_noise = jax.random.normal(key, (2, base.batch_size, size), jnp.float32)

        output = networks.actor.in_update(member.actor.params, batch.next_obs)
        action, log_prob = squashed(output, next_noise)
        ahead = networks.least_value(member.target_critics, batch.next_obs, action)
        ahead -= temperature * log_prob
        critics, metrics = networks.fit_critics(descent, member.critics, batch, ahead)

        # The critics are taken from before their step, as in `ddpg`.
        def actor_loss(params: Any, obs: Obs) -> tuple[Array, Metrics]:
            action, log_prob = squashed(networks.actor.in_update(params, obs), noise)
            value = networks.least_value(member.critics.params, obs, action)
            return (temperature * log_prob - value).mean(), {"entropy": -log_prob.mean()}

        def temperature_loss(log_factor: Array, entropy: Array) -> tuple[Array, Metrics]:
            return log_factor * (entropy - config.target_entropy * size), {}

        actor, actor_metrics = descend(actor_loss, descent, member.actor, batch.obs)
        own = member.own
        if base.learn_temperature:
            own, _ = descend(temperature_loss, descent, own, actor_metrics["entropy"])
        targets = optax.incremental_update(critics.params, member.target_critics, config.tau)
        metrics |= actor_metrics | {"temperature": temperature}
        return Member(actor, critics, targets, own), metrics

    names = ("loss", "value", "entropy", "temperature")
    rule = Rule(init, learn, names, networks.policy_params, greedy, explore)
    return off_policy("sac", env, base, networks.for_each_member(rule), optimizer)

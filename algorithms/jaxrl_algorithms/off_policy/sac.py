"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_algorithms.agent import Metrics, factory
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.networks.distributions import Gaussian
from jaxrl_algorithms.off_policy.actor_critic import (
    ActorCritic,
    ActorCriticConfig,
    ActorCriticNetworks,
)
from jaxrl_algorithms.off_policy.replay import ReplayBatch
from jaxrl_algorithms.optimise import Learner, descend, new_learner

LOG_STD_RANGE = (-20, 2)


class SACConfig(ActorCriticConfig):
    """SAC's settings. `temperature` is the paper's alpha."""

    temperature: float = setting(1.0, "weight of the entropy bonus at the start")
    learn_temperature: bool = setting(True, "move that weight so as to hold the target entropy")
    target_entropy: float = setting(-1.0, "for each dimension of the action", low=-math.inf)


class SACNetworks(ActorCriticNetworks):
    """The actor and the critics, with the log of the factor on the config's `temperature`."""

    temperature: Learner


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


class SAC(ActorCritic):
    """SAC, for continuous actions with finite bounds.

    `sac(...)` returns an agent for `train`, and `SAC` is the class to extend.

    Args:
        env, config, actor, critic, optimizer: as for `ddpg`.
    """

    config_class = SACConfig
    critics = 2
    outputs = 2  # a mean and a log standard deviation

    def new_member(self, key: Array, transform: optax.GradientTransformation) -> SACNetworks:
        temperature = new_learner(jnp.zeros((), jnp.float32), transform)
        return SACNetworks(**vars(super().new_member(key, transform)), temperature=temperature)

    def best_action(self, params: Any, features: Obs) -> Array:
        return self.choose(params, features, lambda output: jnp.tanh(output[:, : self.action_size]))

    def explore(self, state: Any, key: Array, features: Obs, noise: Any) -> tuple[Array, None]:
        def sample(output: Array) -> Array:
            normal = jax.random.normal(key, (len(output), self.action_size), output.dtype)
            return squashed(output, normal)[0]

        return self.choose(self.policy_params(state.networks), features, sample), None

    def learn_member(
        self, state: Any, networks: SACNetworks, batch: ReplayBatch, key: Array
    ) -> tuple[SACNetworks, Metrics]:
        """A step on each of the paper's J_Q, J_pi and J(alpha), and of the target critics."""
        config, size, transform = state.config, self.action_size, self.make_optimizer(state)
        alpha = config.temperature * jnp.exp(networks.temperature.params)
        noise, next_noise = jax.random.normal(key, (2, config.batch_size, size), jnp.float32)

        # The soft value of s' is min Q'(s', a') - alpha log pi(a' | s'), with a' drawn from pi.
        output = self.actor.apply(networks.actor.params, batch.next_obs)
        action, log_prob = squashed(output, next_noise)
        next_q = self.q_values(networks.target_critics, batch.next_obs, action).min(0)
        critics, metrics = self.fit_critics(
            state, networks.critics, batch, next_q - alpha * log_prob
        )

        # The critics are taken from before their step, as in DDPG.
        def actor_loss(params: Any, obs: Obs) -> tuple[Array, Metrics]:
            action, log_prob = squashed(self.actor.apply(params, obs), noise)
            q = self.q_values(networks.critics.params, obs, action).min(0)
            return (alpha * log_prob - q).mean(), {"entropy": -log_prob.mean()}

        def temperature_loss(log_factor: Array, entropy: Array) -> tuple[Array, Metrics]:
            return log_factor * (entropy - config.target_entropy * size), {}

        actor, more = descend(actor_loss, transform, networks.actor, batch.obs)
        temperature = networks.temperature
        if config.learn_temperature:
            temperature, _ = descend(temperature_loss, transform, temperature, more["entropy"])
        targets = optax.incremental_update(critics.params, networks.target_critics, config.tau)
        networks = networks._replace(
            actor=actor, critics=critics, target_critics=targets, temperature=temperature
        )
        return networks, metrics | more | {"temperature": alpha}


sac = factory(SAC, "sac")

"""Generalised advantage estimation (Schulman et al. 2016)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.env import Obs, Step


def gae(steps: Step, value: Array, final_value: Array, gamma: float, lam: float) -> Array:
    """Advantages of a rollout; every array has shape (time, num_envs).

    `value` rates the observation that was acted on and `final_value` its true successor. A time
    limit bootstraps and cuts the trace. An invalid row has advantage 0, so the trace before it
    ends there too.
    """
    error = steps.reward + gamma * jnp.where(steps.terminated, 0.0, final_value) - value
    error = jnp.where(steps.valid, error, 0.0)
    decay = jnp.where(steps.restarted, 0.0, gamma * lam)

    def back(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = row[0] + row[1] * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(error[0]), (error, decay), reverse=True)[1]


def successor_values(
    rate: Callable[[Obs], Array], value: Array, final_obs: Obs, truncated: Array
) -> Array:
    """The `final_value` of `gae`, in the rows that bootstrap; all shapes are (time, num_envs, ...).

    A successor is mostly the next row's observation, whose `value` is known. `rate` sees only the
    last time step, and those in which time ran out for an episode.
    """

    def rate_next(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        unknown, final_value = carry
        t = unknown.argmax()
        rated = rate(jax.tree.map(lambda x: x[t], final_obs))
        return unknown.at[t].set(False), final_value.at[t].set(rated)

    start = truncated.any(axis=1).at[-1].set(True), jnp.roll(value, -1, axis=0)
    return jax.lax.while_loop(lambda carry: carry[0].any(), rate_next, start)[1]


def standardise(advantage: Array, weight: Array) -> Array:
    """Shift and scale to mean 0 and variance 1 under `weight`, whose mean is 1."""
    centred = advantage - jnp.mean(weight * advantage)
    return centred * jax.lax.rsqrt(jnp.mean(weight * centred**2) + 1e-16)

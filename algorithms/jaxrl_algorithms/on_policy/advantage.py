"""Generalised advantage estimation (Schulman et al. 2016)."""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.env import Obs, Step
from jaxrl_algorithms.tuning.control import when


def gae(steps: Step, value: Array, next_value: Array, gamma: float, lam: float) -> Array:
    """The advantages of a rollout. Every array, and the result, has shape (time, num_envs).

    A time limit bootstraps and cuts the trace. An invalid row has advantage 0, so the trace
    before it ends there too.

    Args:
        steps: the rewards, and where episodes ended.
        value: the critic's value of each observation that was acted on.
        next_value: its value of that observation's true successor, `steps.final_obs`.
        gamma, lam: the discount, and the decay of the trace.
    """
    chex.assert_equal_shape([steps.reward, value, next_value], exception_type=ValueError)
    td_error = steps.reward + gamma * jnp.where(steps.terminated, 0.0, next_value) - value
    td_error = jnp.where(steps.valid, td_error, 0.0)
    decay = jnp.where(steps.restarted, 0.0, gamma * lam)

    def back(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = row[0] + row[1] * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(td_error[0]), (td_error, decay), reverse=True)[1]


def successor_values(
    value_fn: Callable[[Obs], Array], value: Array, final_obs: Obs, truncated: Array
) -> Array:
    """The `next_value` of `gae`, in the rows that bootstrap; all shapes are (time, num_envs, ...).

    Unless time ran out for an episode, a successor is the next row, whose `value` is known.
    """
    shifted = jnp.append(value[1:], value_fn(jax.tree.map(lambda x: x[-1:], final_obs)), axis=0)
    return when(truncated.any(), lambda _: value_fn(final_obs), shifted)


def standardise(advantage: Array, weight: Array) -> Array:
    """Shift and scale to mean 0 and variance 1 under `weight`, which has its shape and mean 1."""
    chex.assert_equal_shape([advantage, weight], exception_type=ValueError)
    centred = advantage - jnp.mean(weight * advantage)
    return centred * jax.lax.rsqrt(jnp.mean(weight * centred**2) + 1e-16)

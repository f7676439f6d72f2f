"""Generalised advantage estimation (Schulman et al. 2016)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.env import Obs, Step
from jaxrl_algorithms.optimise import as_rows
from jaxrl_algorithms.tuning.control import on_cpu, when


def gae(steps: Step, value: Array, final_value: Array, gamma: float, lam: float) -> Array:
    """The advantages of a rollout. Every array, and the result, has shape (time, num_envs).

    A time limit bootstraps and cuts the trace. An invalid row has advantage 0, so the trace
    before it ends there too.

    Args:
        steps: the rewards, and where episodes ended.
        value: the critic's value of each observation that was acted on.
        final_value: its value of that observation's true successor, `steps.final_obs`.
        gamma, lam: the discount, and the decay of the trace.
    """
    td_error = steps.reward + gamma * jnp.where(steps.terminated, 0.0, final_value) - value
    td_error = jnp.where(steps.valid, td_error, 0.0)
    decay = jnp.where(steps.restarted, 0.0, gamma * lam)

    def back(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        advantage = row[0] + row[1] * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros_like(td_error[0]), (td_error, decay), reverse=True)[1]


def successor_values(
    value_fn: Callable[[Obs], Array], value: Array, final_obs: Obs, truncated: Array
) -> Array:
    """The `final_value` of `gae`, in the rows that bootstrap; all shapes are (time, num_envs, ...).

    A successor is mostly the next row's observation, whose `value` is known. So on a CPU
    `value_fn` sees only the last time step, and those in which time ran out for an episode.
    """
    if not on_cpu():
        return value_fn(as_rows(final_obs)).reshape(value.shape)

    def at_time(row: tuple[Array, Array, Array]) -> Array:
        t, unknown, next_value = row
        return when(
            unknown, lambda _: value_fn(jax.tree.map(lambda x: x[t], final_obs)), next_value
        )

    unknown = truncated.any(axis=1).at[-1].set(True)
    return jax.lax.map(at_time, (jnp.arange(len(value)), unknown, jnp.roll(value, -1, axis=0)))


def standardise(advantage: Array, weight: Array) -> Array:
    """Shift and scale to mean 0 and variance 1 under `weight`, which has its shape and mean 1."""
    centred = advantage - jnp.mean(weight * advantage)
    return centred * jax.lax.rsqrt(jnp.mean(weight * centred**2) + 1e-16)

"""Running moments, and the scaling of observations, rewards and actions."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.env import ActionSpace, Box, Discrete, Obs, ObservationSpace, Step
from jaxrl_algorithms.state import Struct, per_run
from jaxrl_algorithms.task import where_rows

CLIP = 10.0
EPSILON = 1e-8


class Moments(NamedTuple):
    """The running mean and variance of `count` samples."""

    count: Array  # type: ignore[assignment]
    mean: Array
    variance: Array


# Shaped like an observation space: `Moments` for each Box that is normalised, and otherwise None.
Normaliser: TypeAlias = Any


def no_moments(shape: tuple[int, ...] = ()) -> Moments:
    """The moments before any sample of this shape."""
    return Moments(jnp.zeros(()), jnp.zeros(shape), jnp.ones(shape))


def masked_mean(x: Array, mask: Array) -> Array:
    """The mean over the leading axes that `mask` spans, of its true rows; 0 if there are none."""
    total = where_rows(mask, x, jnp.zeros_like(x)).sum(tuple(range(mask.ndim)))
    return total / jnp.maximum(mask.sum(), 1)


def update_moments(old: Moments, x: Array, valid: Array) -> Moments:
    """Merge the valid rows of `x`, shaped (*valid.shape, *mean.shape), by Chan's formula."""
    mean = masked_mean(x, valid)
    variance = masked_mean((x - mean) ** 2, valid)
    count = old.count + valid.sum()
    share, shift = valid.sum() / jnp.maximum(count, 1), mean - old.mean
    merged = (1 - share) * (old.variance + share * shift**2) + share * variance
    return Moments(count, old.mean + share * shift, merged)


def new_normaliser(space: ObservationSpace, enabled: bool = True) -> Normaliser:
    """Moments for each Box of `space`, and None for leaves that are not normalised."""
    return jax.tree.map(
        lambda s: no_moments(s.shape) if enabled and isinstance(s, Box) else None, space
    )


def update_normaliser(normaliser: Normaliser, obs: Obs, valid: Array) -> Normaliser:
    """Merge the observations where `valid` holds. Its shape is that of their batch axes."""
    return jax.tree.map(
        lambda x, moments: moments and update_moments(moments, x, valid), obs, normaliser
    )


def encode(space: ObservationSpace, normaliser: Normaliser, obs: Obs) -> Obs:
    """What networks see: Boxes normalised and clipped, Discretes one-hot. Any batch axes."""

    def leaf(space: ActionSpace, moments: Moments | None, x: Array) -> Array:
        if isinstance(space, Discrete):
            return jax.nn.one_hot(x - space.start, space.n)
        if moments is None:
            return jnp.asarray(x, jnp.float32)
        scale = jax.lax.rsqrt(moments.variance + EPSILON)
        return jnp.clip((x - moments.mean) * scale, -CLIP, CLIP)

    return jax.tree.map(leaf, space, normaliser, obs)


class RewardScaler(Struct):
    """The running moments of discounted returns."""

    discounted: Array = per_run()  # (num_envs,) discounted sum of the present episode's rewards
    moments: Moments


def new_reward_scaler(num_envs: int) -> RewardScaler:
    """A scaler that has seen no reward."""
    return RewardScaler(jnp.zeros(num_envs), no_moments())


def scale_rewards(scaler: RewardScaler, steps: Step, gamma: float) -> tuple[RewardScaler, Array]:
    """Divide rewards of shape (time, num_envs) by the running spread of discounted returns.

    Returns:
        The scaler after `steps`, and their scaled rewards.
    """

    def accumulate(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, restarted = row
        total = gamma * total + reward
        return jnp.where(restarted, 0.0, total), total

    last, returns = jax.lax.scan(accumulate, scaler.discounted, (steps.reward, steps.restarted))
    moments = update_moments(scaler.moments, returns, steps.valid)
    # The floor keeps returns that hardly vary from being blown up.
    variance = jnp.maximum(moments.variance, (moments.mean / CLIP) ** 2)
    return RewardScaler(last, moments), steps.reward * jax.lax.rsqrt(variance + EPSILON)


def to_bounds(space: ActionSpace, action: Array) -> Array:
    """Map actions from [-1, 1] onto the bounds and clip. Where a bound is infinite, only clip."""
    if isinstance(space, Discrete):
        return action + space.start
    bounded = np.isfinite(space.low) & np.isfinite(space.high)
    low, high = np.where(bounded, space.low, -1), np.where(bounded, space.high, 1)
    action = action.reshape(*action.shape[:-1], *space.shape)
    return jnp.clip(low / 2 + high / 2 + action * (high / 2 - low / 2), space.low, space.high)

"""Exploration noise for continuous actions, drawn apart for each environment."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array


def gaussian(key: Array, last: Array, correlation: float) -> Array:
    """Standard normal noise with the shape of `last` (batch, size), and independent of it."""
    return jax.random.normal(key, last.shape, last.dtype)


def ornstein_uhlenbeck(key: Array, last: Array, correlation: float) -> Array:
    """The process's exact step from `last` (batch, size), scaled to settle at unit variance."""
    return correlation * last + jnp.sqrt(1 - correlation**2) * gaussian(key, last, correlation)


NOISES: dict[str, Callable[[Array, Array, float], Array]] = {
    "gaussian": gaussian,
    "ou": ornstein_uhlenbeck,
}

"""Gradient descent: one step, and epochs of shuffled minibatches."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array

# An optimiser is a function of the learning rate, which travels in the state.
Optimizer: TypeAlias = Callable[[Any], optax.GradientTransformation]
Loss: TypeAlias = Callable[[Any, Any], tuple[Array, dict[str, Array]]]  # of (params, batch)


class Learner(NamedTuple):
    params: Any
    optimizer_state: optax.OptState


def adam(learning_rate: Any) -> optax.GradientTransformation:
    return optax.adam(learning_rate, eps=1e-5)


def with_norm_limit(
    optimizer: Optimizer, learning_rate: Any, limit: float
) -> optax.GradientTransformation:
    """`optimizer` on gradients that are scaled down to a global norm of at most `limit`."""
    transform = optax.chain(optax.clip_by_global_norm(limit), optimizer(learning_rate))
    # On one long vector Adam is a third of the kernels. Other optimisers may need the shapes.
    return optax.flatten(transform) if optimizer is adam else transform


def descend(
    loss: Loss, transform: optax.GradientTransformation, learner: Learner, batch: Any
) -> tuple[Learner, dict[str, Array]]:
    """One gradient step on `batch`."""
    gradient, metrics = jax.grad(loss, has_aux=True)(learner.params, batch)
    updates, optimizer_state = transform.update(gradient, learner.optimizer_state, learner.params)
    return Learner(optax.apply_updates(learner.params, updates), optimizer_state), metrics


def fit(
    loss: Loss,
    transform: optax.GradientTransformation,
    learner: Learner,
    data: Any,
    order: Array,
) -> tuple[Learner, dict[str, Array]]:
    """A gradient step on the rows of `data` that each row of `order` (steps, size) names."""

    def on_minibatch(learner: Learner, rows: Array) -> tuple[Learner, dict[str, Array]]:
        batch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), data)
        return descend(loss, transform, learner, batch)

    learner, metrics = jax.lax.scan(on_minibatch, learner, order)
    return learner, jax.tree.map(jnp.mean, metrics)


def as_rows(data: Any) -> Any:
    """Join the first two axes of each leaf."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), data)


def check_divides(part: tuple[str, int], whole: tuple[str, int]) -> None:
    """Raise a ValueError unless one (name, size) divides the other."""
    if whole[1] % part[1]:
        raise ValueError(f"{part[0]} ({part[1]}) must divide {whole[0]} ({whole[1]})")


def shuffled(key: Array, rows: int, epochs: int, minibatches: int) -> Array:
    """Indices (epochs * minibatches, rows / minibatches) that visit each row once an epoch.

    A Feistel network on (minibatch, place) is a permutation at any size, and costs far less
    than the sort in `jax.random.permutation`.
    """
    size = rows // minibatches
    shape = (epochs, minibatches, size)
    batch, place = (jax.lax.broadcasted_iota(jnp.uint32, shape, axis) for axis in (1, 2))
    for first, second in jax.random.bits(key, (3, 2, epochs, 1, 1)):
        batch = (batch + _hash(place ^ first)) % minibatches
        place = (place + _hash(batch ^ second)) % size
    return (batch * size + place).reshape(epochs * minibatches, size)


def _hash(x: Array) -> Array:
    """MurmurHash3's finaliser, cut to 31 bits so that adding an index cannot wrap."""
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * jnp.uint32(0xC2B2AE35)
    return (x ^ (x >> 16)) >> 1

"""Forms of plain operations that XLA turns into good CPU loops. They change no result.

A step is some hundred loops of about a microsecond each. Written in the usual way, it runs more
than ten times slower.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

Result = TypeVar("Result")


def materialise(x: Array) -> Array:
    """`x`, worked out once. XLA repeats cheap operations in every loop that uses their result.

    It does not repeat a division, and it cannot tell that this one is by 1.
    """
    return x / jnp.where(x == x, 1.0, 2.0)


def contract(a: Any, b: Any, axis: int = 0) -> Array:
    """`(a * b).sum(axis)` for a short axis. In that form XLA stores the whole product first."""
    rank = max(a.ndim, b.ndim)
    rows = (_rows(jnp.asarray(x, jnp.float32), axis % rank - rank) for x in (a, b))
    return materialise(functools.reduce(lax.add, (x * y for x, y in zip(*rows, strict=True))))


def reduce_unrolled(operation: Callable[[Array, Array], Array], x: Array, axis: int) -> Array:
    """A reduction over a short axis, unrolled so that it joins the loop around it."""
    return functools.reduce(operation, _rows(x, axis))


def on_one_thread(always: Array, function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)`, given a truth that is known only at run time.

    XLA shares loops among threads, at more cost than they take, unless they are in a branch.
    """
    function = jax.jit(function)  # so that it is traced once
    shapes = jax.eval_shape(function, *args)
    return lax.cond(always, function, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *args)


def _rows(x: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, i, axis % x.ndim, keepdims=False) for i in range(x.shape[axis])]

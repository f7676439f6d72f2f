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
    """`x`, computed once and kept in memory.

    XLA recomputes cheap operations in every loop that uses their result. It does not recompute a
    division, and it cannot tell that this one is by 1.
    """
    return x / jnp.where(x == x, 1.0, 2.0)


def contract(a: Any, b: Any, axis: int = 0) -> Array:
    """`(a * b).sum(axis)` for a short axis. Written so, XLA would store the product."""
    rank = max(a.ndim, b.ndim)
    rows = (_rows(jnp.asarray(x, jnp.float32), axis % rank - rank) for x in (a, b))
    return materialise(functools.reduce(lax.add, (x * y for x, y in zip(*rows, strict=True))))


def reduce_unrolled(operation: Callable[[Array, Array], Array], x: Array, axis: int) -> Array:
    """A reduction over a short axis, unrolled so that XLA fuses it with its neighbours."""
    return functools.reduce(operation, _rows(x, axis))


def on_one_thread(always: Array, function: Callable[..., Result], *args: Any) -> Result:
    """`function(*args)`, run on one CPU thread. `always` is true, but XLA must not know that.

    XLA splits loops among threads, which costs more than loops this small take. It leaves those in
    the branch of a `cond` alone.
    """
    function = jax.jit(function)  # so that it is traced once
    shapes = jax.eval_shape(function, *args)
    return lax.cond(always, function, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *args)


def _rows(x: Array, axis: int) -> list[Array]:
    return [lax.index_in_dim(x, i, axis % x.ndim, keepdims=False) for i in range(x.shape[axis])]

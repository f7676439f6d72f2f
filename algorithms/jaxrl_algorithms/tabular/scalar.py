"""What a long loop over scalars needs to be fast under XLA on a CPU.

XLA compiles a loop whose body touches under a kilobyte into one piece of machine code. Any other
loop dispatches each operation of each iteration, at a hundred times the cost.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap

Stream: TypeAlias = tuple[Array, ...]  # four uint32 scalars


def in_turn(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which under `vmap` takes its runs one by one on a CPU, to keep its loop scalar."""
    return sequential_vmap(function) if jax.default_backend() == "cpu" else function


def open_stream(key: Array) -> Stream:
    """A random stream, seeded by `key`, whose draws cost a few instructions each."""
    return tuple(jax.random.bits(key, (4,), jnp.uint32))


def uniform(stream: Stream) -> tuple[Stream, Array]:
    """The next float32 in [0, 1), by Blackman and Vigna's xoshiro128++."""
    a, b, c, d = stream
    bits = _rotate(a + d, 7) + a
    c, d = c ^ a, d ^ b
    stream = (a ^ d, b ^ c, c ^ (b << 9), _rotate(d, 11))
    return stream, (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24


def _rotate(x: Array, places: int) -> Array:
    return (x << places) | (x >> (32 - places))

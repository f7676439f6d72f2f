"""Control over what XLA merges and what it skips."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.flatten_util import ravel_pytree


def on_cpu() -> bool:
    """Whether JAX computes on a CPU."""
    return jax.default_backend() == "cpu"


def inlined(function: Callable[..., Any]) -> Any:
    """`jax.jit`, but whoever traces it sees its equations and no call. It is traced only once."""
    early: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True  # jax 0.10 has a flag
    return jax.jit(function, inline=early)


def unfused(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)` in a call that XLA does not merge with its neighbours, on a CPU."""
    if not on_cpu():
        return function(x)
    return set_xla_metadata(jax.jit(lambda x: function(x))(x), inlineable="false")


def scan_packed(body: Callable[[Any], tuple[Any, Any]], carry: Any, length: int) -> tuple[Any, Any]:
    """A `scan` with no inputs, whose outputs pass through one array of floats.

    A loop has a kernel for each array that it fills. Given many at once, XLA's CPU runtime wakes
    another thread, which takes longer than they do.
    """
    unpack = []

    def packed(carry: Any, _: None) -> tuple[Any, Array]:
        carry, output = body(carry)
        flat, unravel = ravel_pytree(output)
        unpack.append(unravel)
        return carry, flat

    carry, rows = jax.lax.scan(packed, carry, length=length)
    return carry, jax.vmap(unpack[-1])(rows)


def when(condition: Array, function: Callable[[Any], Any], x: Any) -> Any:
    """`function(x)` if the scalar `condition` holds, and otherwise the pytree `x`.

    Under `vmap` a plain `cond` always computes `function`. This skips it unless some run needs it.
    """

    def chosen(x: Any) -> Any:
        return jax.tree.map(lambda new, old: jnp.where(condition, new, old), function(x), x)

    return jax.lax.cond(_in_any_run(condition), chosen, lambda x: x, x)


@custom_vmap
def _in_any_run(condition: Array) -> Array:
    return condition


_in_any_run.def_vmap(lambda size, batched, condition: (_in_any_run(condition.any()), False))

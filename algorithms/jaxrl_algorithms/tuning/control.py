"""Control over what XLA merges and what it skips."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata


def on_cpu() -> bool:
    """Whether JAX computes on a CPU."""
    return jax.default_backend() == "cpu"


def unfused(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)` in a call that XLA does not merge with its neighbours, on a CPU."""
    if not on_cpu():
        return function(x)
    return set_xla_metadata(jax.jit(lambda x: function(x))(x), inlineable="false")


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

"""A recurrent layer over whole sequences, with the gradient of its weights as one product."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

Carry = tuple[Array, ...]  # each (batch, size); the first is the layer's output
# (a step's inputs, the last output times the weights, carry) to (next carry, output)
Update = Callable[[Any, Array, Carry], tuple[Carry, Any]]


def scan_recurrence(update: Update, weights: Array, inputs: Any, carry: Carry) -> Any:
    """Run `update` over the leading axis of `inputs`, a pytree of floats.

    Returns:
        The last carry, and for each step (the carry before it, its product, its output).
    """

    def step(before: Carry, x: Any) -> tuple[Carry, Any]:
        product = before[0] @ weights
        after, output = update(x, product, before)
        return after, (before, product, output)

    return jax.lax.scan(step, carry, inputs)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def unroll(update: Update, weights: Array, inputs: Any, carry: Carry) -> Any:
    """The outputs of `scan_recurrence`, for differentiating.

    Automatic differentiation would add to the gradient of `weights` at every step. The rule
    below keeps their tangent out of the loop, which makes that gradient one large product.
    """
    return scan_recurrence(update, weights, inputs, carry)[1][2]


@unroll.defjvp
def _unroll_jvp(update: Update, primals: Any, tangents: Any) -> tuple[Any, Any]:
    (weights, inputs, _), (d_weights, d_inputs, d_carry) = primals, tangents
    _, (before, products, outputs) = scan_recurrence(update, *primals)
    rows = before[0].reshape(-1, len(weights))
    from_weights = (rows @ d_weights).reshape(products.shape)
    transposed = weights.T  # once, as the backward pass needs it at each step

    @partial(jax.checkpoint, prevent_cse=False)  # recomputing the gates beats storing them
    def step(d_before: Carry, row: Any) -> tuple[Carry, Any]:
        arguments, d_x, d_product = row
        d_product += jnp.tensordot(d_before[0], transposed, (1, 1))
        return jax.jvp(update, arguments, (d_x, d_product, d_before))[1]

    steps = ((inputs, products, before), d_inputs, from_weights)
    return outputs, jax.lax.scan(step, d_carry, steps)[1]

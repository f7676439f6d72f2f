"""Matrix products for updates, arranged so that XLA's fastest CPU kernels take them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.custom_batching
import jax.numpy as jnp
import numpy as np
from jax import Array

PRECISIONS = ("auto", "float32", "bfloat16")
SMALL_BATCH = 64  # up to which a transposed copy costs less than the faster kernel saves


def dot_general(precision: str, batch: int, inputs: int, outputs: int) -> Callable[..., Any] | None:
    """What a `Dense` of these sizes should multiply with; None leaves it to Flax."""
    on_cpu = jax.default_backend() == "cpu"
    if precision == "auto":
        # Rounding costs by the matrices' areas and saves by their volume: sides of 180 break even.
        pays = 1 / batch + 1 / inputs + 1 / outputs < 3 / 180
        precision = "bfloat16" if pays and on_cpu and _cpu_has_bfloat16() else "float32"
    if precision == "bfloat16" or (on_cpu and batch <= SMALL_BATCH):
        return lambda x, w, *_, **__: product(precision, x, w)
    return None


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def product(dtype: str, x: Array, w: Array) -> Array:
    """`x @ w`. It and its gradients round their factors to `dtype` and sum in float32."""
    return _contract(dtype, x, w, 1, 0)


def _gradients(dtype: str, factors: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, w = factors
    return _contract(dtype, slope, w, 1, 1), _contract(dtype, x, slope, 0, 0)


product.defvjp(lambda dtype, x, w: (product(dtype, x, w), (x, w)), _gradients)


def _contract(dtype: str, x: Array, y: Array, x_axis: int, y_axis: int) -> Array:
    """The product of two matrices, rounded to `dtype`, along an axis of each."""

    def plain(x: Array, y: Array) -> Array:
        return jnp.tensordot(jnp.float32(x), jnp.float32(y), (x_axis, y_axis))

    @jax.custom_batching.custom_vmap
    def fast(x: Array, y: Array) -> Array:
        if x_axis == 1:
            return jnp.tensordot(x, y, (1, y_axis), preferred_element_type=jnp.float32)
        # The fast kernels take no transposed left factor, so XLA must see no transpose that it
        # could fold into the product: neither this one, nor one in the user's optimiser.
        x = jax.lax.optimization_barrier(x.T.ravel()).reshape(x.shape[::-1])
        result = jnp.tensordot(x, y, (1, y_axis), preferred_element_type=jnp.float32)
        return jax.lax.optimization_barrier(result)

    @fast.def_vmap
    def batched(size: int, mapped: list[bool], x: Array, y: Array) -> tuple[Array, bool]:
        """`vmap` brings transposes of its own, on which jax 0.10's compiler can abort."""
        return jax.vmap(plain, [0 if axis else None for axis in mapped])(x, y), True

    return fast(x.astype(dtype), y.astype(dtype))


def _cpu_has_bfloat16() -> bool:
    numpy: Any = np  # its public list of CPU features leaves this one out
    return getattr(numpy._core._multiarray_umath, "__cpu_features__", {}).get("AVX512BF16", False)

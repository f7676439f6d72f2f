"""Matrix products for training, arranged so that XLA's fastest CPU kernels take them."""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxrl_algorithms.tuning.control import on_cpu, unfused

THIN = 8  # a side up to which calling the matrix library costs more than the product
SMALL_BATCH = 64  # up to which a thin product is faster a column at a time
ROUNDED_SIDE = 110  # of matrices, above which "mixed" precision rounds them


def fastest_precision(hidden: tuple[int, ...]) -> str:
    """What "auto" stands for on this machine, for hidden layers of these widths."""
    wide = any(_rounding_pays(math.inf, *widths) for widths in pairwise(hidden))
    return "mixed" if wide and on_cpu() and _cpu_has_bfloat16() else "float32"


def arranged(precision: str, batch: int, may_round: Callable[[nn.Dense], bool]) -> Any:
    """A context in which each plain float32 `Dense` layer multiplies with `product`.

    Args:
        precision: "float32", "bfloat16", or "mixed" for bfloat16 only where that is faster.
        batch: the rows of a gradient step, which decide that.
        may_round: whether `precision` applies to a layer. The others stay in float32.
    """

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if not (context.method_name == "__call__" and len(args) == 1 and _is_plain_dense(layer)):
            return call(*args, **kwargs)
        x, params = args[0], nn.unbox(layer.variables["params"])
        w = params["kernel"]
        wanted = _rounding_pays(batch, *w.shape) if precision == "mixed" else precision != "float32"
        rounds = wanted and may_round(layer)
        if not (rounds or (on_cpu() and x.dtype == w.dtype == jnp.float32)):
            return call(*args)
        rows = jnp.float32(x).reshape(-1, len(w))
        y = product("bfloat16" if rounds else "float32", rows, jnp.float32(w))
        return y.reshape(*x.shape[:-1], w.shape[1]) + params["bias"]

    return nn.intercept_methods(intercept)


def _is_plain_dense(layer: Any) -> bool:
    options = ("dtype", "precision", "dot_general", "dot_general_cls")
    plain = type(layer) is nn.Dense and all(getattr(layer, name) is None for name in options)
    return plain and layer.use_bias


def _rounding_pays(batch: float, inputs: int, outputs: int) -> bool:
    """Rounding costs by the matrices' areas and saves by their volume."""
    return batch > SMALL_BATCH and 3 / (1 / batch + 1 / inputs + 1 / outputs) > ROUNDED_SIDE


def product(dtype: str, x: Array, y: Array, axes: tuple[int, int] = (1, 0)) -> Array:
    """The float32 product of two matrices along an axis of each, by default `x @ y`.

    It and its derivatives of every order round their factors to `dtype`.
    """
    return _product.bind(x, y, dtype=dtype, axes=axes)


def _contract(x: Array, y: Array, dtype: str, axes: tuple[int, int]) -> Array:
    if dtype == "bfloat16":
        x, y = _rounded(x), _rounded(y)
    return (_arranged if on_cpu() else _plain)(x, y, *axes)


def _result(x: Any, y: Any, dtype: str, axes: tuple[int, int]) -> Any:
    return x.update(shape=(x.shape[1 - axes[0]], y.shape[1 - axes[1]]), weak_type=False)


def _x_gradient(slope: Array, x: Any, y: Array, dtype: str, axes: tuple[int, int]) -> Array:
    free = 1 - axes[1]
    return product(dtype, slope, y, (1, free)) if axes[0] else product(dtype, y, slope, (free, 1))


def _y_gradient(slope: Array, x: Array, y: Any, dtype: str, axes: tuple[int, int]) -> Array:
    free = 1 - axes[0]
    return product(dtype, slope, x, (0, free)) if axes[1] else product(dtype, x, slope, (free, 0))


def _batched(factors: Any, mapped: Any, dtype: str, axes: tuple[int, int]) -> tuple[Array, int]:
    """Plain products: `vmap` brings transposes of its own, on which jax 0.10's XLA can abort."""
    if dtype == "bfloat16":
        factors = [jax.lax.reduce_precision(x, 8, 7) for x in factors]
        factors = factors if on_cpu() else [x.astype(jnp.bfloat16) for x in factors]
    return jax.vmap(partial(_plain, x_axis=axes[0], y_axis=axes[1]), tuple(mapped))(*factors), 0


# A primitive, as a `custom_vjp` would rule out forward-mode derivatives.
_product = Primitive("arranged_product")
_product.def_impl(_contract)
_product.def_abstract_eval(_result)
ad.defbilinear(_product, _x_gradient, _y_gradient)
batching.primitive_batchers[_product] = _batched
mlir.register_lowering(_product, mlir.lower_fun(_contract, multiple_results=False))


def _plain(x: Array, y: Array, x_axis: int, y_axis: int) -> Array:
    return jnp.tensordot(x, y, (x_axis, y_axis), preferred_element_type=jnp.float32)


def _arranged(x: Array, y: Array, x_axis: int, y_axis: int) -> Array:
    """`_plain`, in the form that is fastest on a CPU at these sizes."""
    left, right = x if x_axis else x.T, y.T if y_axis else y
    (rows, terms), columns = left.shape, right.shape[1]
    if min(rows, columns) == 1:
        return _plain(jnp.float32(x), jnp.float32(y), x_axis, y_axis)
    if x.dtype == jnp.float32:
        if terms <= THIN:  # these sums fuse with the bias and the activation
            return reduce(jnp.add, [left[:, k, None] * right[k] for k in range(terms)])
        small = len(x) <= SMALL_BATCH
        if small and columns <= THIN // 2:
            return jnp.stack([_plain(x, column, x_axis, 0) for column in right.T], axis=1)
        if small and rows <= THIN and x_axis == 0:
            return jnp.stack([_plain(row, y, 0, y_axis) for row in left])
        if x_axis == 0 and rows <= 2 * THIN:
            return _plain(x, y, 0, y_axis)
        if x_axis == 0 and columns <= 2 * THIN:  # the library fills its vectors along the columns
            return jax.lax.optimization_barrier(_plain(y, x, y_axis, 0)).T
    if x_axis == 1:
        return _plain(x, y, x_axis, y_axis)
    # The fast kernels take no transposed left factor, so XLA must see no transpose that it could
    # fold into the product: neither this one, nor one in the user's optimiser.
    return jax.lax.optimization_barrier(_plain(_transposed(x), y, 1, y_axis))


def _transposed(x: Array) -> Array:
    """A copy. Fused with what comes before or after it, it would not be vectorised."""
    return unfused(jnp.ravel, unfused(jnp.transpose, x)).reshape(x.shape[::-1])


def _rounded(x: Array) -> Array:
    """To the nearest bfloat16. On a CPU, `astype`'s care for ties makes it thrice as slow."""
    if not on_cpu():
        return x.astype(jnp.bfloat16)
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
    # The NaN that `log` gives has every bit set, and would carry over into 0.
    bits = jnp.where(jnp.isnan(x), bits, bits + 0x8000)
    return jax.lax.bitcast_convert_type(jnp.uint16(bits >> 16), jnp.bfloat16)


def _cpu_has_bfloat16() -> bool:
    numpy: Any = np  # its public list of CPU features leaves this one out
    return getattr(numpy._core._multiarray_umath, "__cpu_features__", {}).get("AVX512BF16", False)

"""Matrix products for training, arranged so that XLA's fastest CPU kernels take them."""

import statistics
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.custom_batching
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from jaxrl_algorithms.config import setting

THIN = 8  # a side up to which calling the matrix library costs more than the product
SMALL_BATCH = 64  # up to which a thin product is faster a column at a time
ROUNDED_SIDE = 110  # of matrices, above which "auto" rounds them


def precision_setting() -> Any:
    return setting(
        "auto",
        "of products between hidden layers in training; auto takes bfloat16 for wide ones",
        choices=("auto", "float32", "bfloat16"),
    )


class Products(NamedTuple):
    """Stand-ins for the `dot_general` of a `Dense`, in a network that learns on `batch` rows."""

    precision: str
    batch: int

    def outer(self, x: Array, w: Array, *_: Any, **__: Any) -> Array:
        """For the first and last layers, so that observations and outputs keep their digits."""
        return _dense("float32", x, w)

    def inner(self, x: Array, w: Array, *_: Any, **__: Any) -> Array:
        """For those between."""
        if self.precision != "auto":
            return _dense(self.precision, x, w)
        # Rounding costs by the matrices' areas and saves by their volume.
        side = statistics.harmonic_mean([self.batch, *w.shape])
        pays = side > ROUNDED_SIDE and self.batch > SMALL_BATCH
        return _dense("bfloat16" if pays and _on_cpu() and _cpu_has_bfloat16() else "float32", x, w)


class Layers(nn.Module, kw_only=True):
    """A module whose `Dense` layers can be given `Products`."""

    products: Products | None = None

    @nn.nowrap
    def dot(self, inner: bool = False) -> Any:
        return self.products and (self.products.inner if inner else self.products.outer)


def with_products(network: nn.Module, products: Products) -> Any:
    """`network` for training. Only the parts that are `Layers` change, and no parameter does."""
    parts: dict[str, Any] = {
        k: x.clone(products=products) for k, x in vars(network).items() if isinstance(x, Layers)
    }
    return network.clone(**parts)


def _dense(dtype: str, x: Array, w: Array) -> Array:
    if dtype == "float32" and not (_on_cpu() and x.dtype == w.dtype == jnp.float32):
        return x @ w
    rows = jnp.float32(x).reshape(-1, len(w))
    return product(dtype, rows, jnp.float32(w)).reshape(*x.shape[:-1], w.shape[1])


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def product(dtype: str, x: Array, w: Array) -> Array:
    """`x @ w` in float32, but for the factors: it and its gradients round them to `dtype`."""
    return _contract(dtype, x, w, 1, 0)


def _gradients(dtype: str, factors: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, w = factors
    return _contract(dtype, slope, w, 1, 1), _contract(dtype, x, slope, 0, 0)


product.defvjp(lambda dtype, x, w: (product(dtype, x, w), (x, w)), _gradients)


@partial(jax.jit, static_argnums=(0, 3, 4), inline=True)  # so that each size is traced once
def _contract(dtype: str, x: Array, y: Array, x_axis: int, y_axis: int) -> Array:
    """The product of two matrices, rounded to `dtype`, along an axis of each."""
    if dtype == "bfloat16":
        x, y = _rounded(x), _rounded(y)
    if not _on_cpu():
        return _plain(x, y, x_axis, y_axis)
    fast = jax.custom_batching.custom_vmap(lambda x, y: _arranged(x, y, x_axis, y_axis))

    @fast.def_vmap
    def batched(size: int, mapped: list[bool], x: Array, y: Array) -> tuple[Array, bool]:
        """`vmap` brings transposes of its own, on which jax 0.10's compiler can abort."""
        plain = partial(_plain, x_axis=x_axis, y_axis=y_axis)
        axes = [0 if axis else None for axis in mapped]
        return jax.vmap(plain, axes)(jnp.float32(x), jnp.float32(y)), True

    return fast(x, y)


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


def unfused(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)` in a call that XLA does not merge with its neighbours, on a CPU."""
    if not _on_cpu():
        return function(x)
    return set_xla_metadata(jax.jit(lambda x: function(x))(x), inlineable="false")


def _rounded(x: Array) -> Array:
    """To the nearest bfloat16. On a CPU, `astype`'s care for ties makes it thrice as slow."""
    if not _on_cpu():
        return x.astype(jnp.bfloat16)
    bits = jax.lax.bitcast_convert_type(x, jnp.uint32)
    # The NaN that `log` gives has every bit set, and would carry over into 0.
    bits = jnp.where(jnp.isnan(x), bits, bits + 0x8000)
    return jax.lax.bitcast_convert_type(jnp.uint16(bits >> 16), jnp.bfloat16)


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _cpu_has_bfloat16() -> bool:
    numpy: Any = np  # its public list of CPU features leaves this one out
    return getattr(numpy._core._multiarray_umath, "__cpu_features__", {}).get("AVX512BF16", False)

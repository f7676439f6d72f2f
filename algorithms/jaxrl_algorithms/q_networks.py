"""The default networks of the off-policy algorithms, and their products in bfloat16."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.networks import ACTIVATIONS, Network, flatten

PRECISIONS = ("auto", "float32", "bfloat16")


class Net(NamedTuple):
    """A network as pure functions. Inputs and outputs have one batch axis."""

    init: Callable[[Array, Any], Any]  # of (key, inputs)
    apply: Callable[[Any, Any], Any]  # of (params, inputs), in float32: for acting
    in_update: Callable[[Any, Any], Any]  # the same at the config's `precision`


def network(config: Any, torso: nn.Module | None, outputs: int) -> Net:
    """The user's `torso`, or else the one that `config` describes, under a linear head."""

    def at(precision: str) -> nn.Module:
        default = Torso(config.hidden, config.activation, config.layer_norm, precision)
        return Network(torso or default, _dense(outputs))

    exact = at("float32")
    return Net(exact.init, exact.apply, at(config.precision).apply)


class Torso(nn.Module):
    """An MLP. Its first layer is always in float32, so observations keep their digits."""

    hidden: tuple[int, ...]
    activation: str
    layer_norm: bool
    precision: str

    @nn.compact
    def __call__(self, features: Obs) -> Array:
        x = flatten(features)
        for depth, size in enumerate(self.hidden):
            rounded = depth > 0 and _in_bfloat16(self.precision, *x.shape, size)
            x = _dense(size, (lambda x, w, *_, **__: rounded_product(x, w)) if rounded else None)(x)
            x = ACTIVATIONS[self.activation](nn.LayerNorm()(x) if self.layer_norm else x)
        return x


@jax.custom_vjp
def rounded_product(x: Array, w: Array) -> Array:
    """`x @ w`. It and its gradients take bfloat16 factors and sum in float32, as TPUs do."""
    return _product(x, w)


def _product(x: Array, w: Array, w_axis: int = 0) -> Array:
    factors = x.astype(jnp.bfloat16), w.astype(jnp.bfloat16)
    return jnp.tensordot(*factors, ((1,), (w_axis,)), preferred_element_type=jnp.float32)


def _gradients(factors: tuple[Array, Array], slope: Array) -> tuple[Array, Array]:
    x, w = factors
    # XLA widens a product to float32 if it sees that the left factor is a transpose.
    turned = jax.lax.optimization_barrier(x.astype(jnp.bfloat16).T.ravel()).reshape(x.shape[::-1])
    return _product(slope, w, w_axis=1), _product(turned, slope)


rounded_product.defvjp(lambda x, w: (_product(x, w), (x, w)), _gradients)


def _in_bfloat16(precision: str, *sizes: int) -> bool:
    if precision != "auto":
        return precision == "bfloat16"
    # Rounding costs by the matrices' areas and saves by their volume: sides of 180 break even.
    pays = sum(1 / size for size in sizes) < 3 / 180
    features = getattr(np._core._multiarray_umath, "__cpu_features__", {})  # type: ignore[attr-defined]
    return pays and jax.default_backend() == "cpu" and features.get("AVX512BF16", False)


def _dense(size: int, dot_general: Any = None) -> nn.Dense:
    """Weights uniform within 1 / sqrt(inputs), as in the DDPG paper."""
    spread = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
    return nn.Dense(size, kernel_init=spread, dot_general=dot_general)

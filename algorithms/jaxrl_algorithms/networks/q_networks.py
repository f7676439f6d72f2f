"""The default networks of the off-policy algorithms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
from jax import Array

from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.networks import ACTIVATIONS, Network, flatten
from jaxrl_algorithms.tuning.products import Layers, Products, with_products


class Net(NamedTuple):
    """A network as pure functions. Inputs and outputs have one batch axis."""

    init: Callable[[Array, Any], Any]  # of (key, inputs)
    apply: Callable[[Any, Any], Any]  # of (params, inputs), in plain float32: for acting
    in_update: Callable[[Any, Any], Any]  # the same at the config's `precision`


def network(config: Any, torso: nn.Module | None, outputs: int) -> Net:
    """The user's `torso`, or else the one that `config` describes, under a linear head."""
    default = Torso(config.hidden, config.activation, config.layer_norm)
    plain = Network(torso or default, Head(outputs))
    in_update = with_products(plain, Products(config.precision, config.batch_size))
    return Net(plain.init, plain.apply, in_update.apply)


def _linear(size: int, dot: Any) -> nn.Dense:
    """Weights start uniform within 1 / sqrt(inputs), as in the DDPG paper."""
    spread = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
    return nn.Dense(size, kernel_init=spread, dot_general=dot)


class Head(Layers):
    size: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        dense = _linear(self.size, self.dot())
        nn.share_scope(self, dense)
        return dense(x)


class Torso(Layers):
    hidden: tuple[int, ...]
    activation: str
    layer_norm: bool

    @nn.compact
    def __call__(self, features: Obs) -> Array:
        x = flatten(features)
        for depth, size in enumerate(self.hidden):
            x = _linear(size, self.dot(inner=depth > 0))(x)
            x = ACTIVATIONS[self.activation](nn.LayerNorm()(x) if self.layer_norm else x)
        return x

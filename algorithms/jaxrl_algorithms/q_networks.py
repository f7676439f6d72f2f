"""The default networks of the off-policy algorithms."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
from jax import Array

from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.networks import ACTIVATIONS, Network, flatten
from jaxrl_algorithms.products import dot_general


class Net(NamedTuple):
    """A network as pure functions. Inputs and outputs have one batch axis."""

    init: Callable[[Array, Any], Any]  # of (key, inputs)
    apply: Callable[[Any, Any], Any]  # of (params, inputs), in plain float32: for acting
    in_update: Callable[[Any, Any], Any]  # the same at the config's `precision`


def network(config: Any, torso: nn.Module | None, outputs: int) -> Net:
    """The user's `torso`, or else the one that `config` describes, under a linear head."""

    def at(precision: str | None) -> nn.Module:
        default = Torso(config.hidden, config.activation, config.layer_norm, precision)
        return Network(torso or default, Linear(outputs, precision and "float32"))

    plain = at(None)
    return Net(plain.init, plain.apply, at(config.precision).apply)


class Linear(nn.Module):
    """Weights start uniform within 1 / sqrt(inputs), as in the DDPG paper."""

    size: int
    precision: str | None  # None outside updates

    @nn.compact
    def __call__(self, x: Array) -> Array:
        spread = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        dot = dot_general(self.precision, len(x), x.shape[1], self.size) if self.precision else None
        dense = nn.Dense(self.size, kernel_init=spread, dot_general=dot)
        nn.share_scope(self, dense)
        return dense(x)


class Torso(nn.Module):
    """An MLP. Its first layer is always in float32, so observations keep their digits."""

    hidden: tuple[int, ...]
    activation: str
    layer_norm: bool
    precision: str | None

    @nn.compact
    def __call__(self, features: Obs) -> Array:
        x = flatten(features)
        for depth, size in enumerate(self.hidden):
            precision = self.precision if depth else self.precision and "float32"
            x = Linear(size, precision, name=f"Dense_{depth}")(x)
            x = ACTIVATIONS[self.activation](nn.LayerNorm()(x) if self.layer_norm else x)
        return x

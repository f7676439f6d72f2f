"""The default networks of the off-policy algorithms."""

from typing import Any

import flax.linen as nn
from jax import Array

from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.networks import ACTIVATIONS, flatten


def dense(size: int) -> nn.Dense:
    """Weights uniform within 1 / sqrt(inputs), as in the DDPG paper."""
    return nn.Dense(size, kernel_init=nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform"))


class Torso(nn.Module):
    hidden: tuple[int, ...]
    activation: str
    layer_norm: bool

    @nn.compact
    def __call__(self, features: Obs) -> Array:
        x = flatten(features)
        for size in self.hidden:
            x = dense(size)(x)
            x = ACTIVATIONS[self.activation](nn.LayerNorm()(x) if self.layer_norm else x)
        return x


def network(config: Any, torso: nn.Module | None, outputs: int) -> nn.Module:
    """The user's `torso`, or else the one that `config` describes, under a linear head."""
    default = Torso(config.hidden, config.activation, config.layer_norm)
    return nn.Sequential([torso or default, dense(outputs)])

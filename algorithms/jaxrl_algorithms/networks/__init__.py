"""Flax networks. A torso maps encoded observations (batch, ...) to features (batch, width).

Users bring their own torsos; the heads here fit them to an algorithm.
"""

import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.env import ActionSpace, Discrete, Obs, ObservationSpace, shaped_like
from jaxrl_algorithms.networks.distributions import Categorical, Distribution, Gaussian, action_size
from jaxrl_algorithms.normalise import encode, new_normaliser
from jaxrl_algorithms.tuning.products import Layers

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": nn.relu,
    "silu": nn.silu,
}


def flatten(features: Any) -> Array:
    """Join the leaves of a pytree, each (batch, ...), into one array (batch, size)."""
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(features)], axis=1)


def example_features(space: ObservationSpace) -> Obs:
    """A batch of one encoded observation, to initialise a network with."""
    obs = jax.tree.map(jnp.zeros_like, shaped_like(space, 1))
    return encode(space, new_normaliser(space, enabled=False), obs)


def layer_widths(space: ObservationSpace, hidden: tuple[int, ...]) -> tuple[int, ...]:
    """Of a default torso, its input included."""
    return sum(action_size(leaf) for leaf in jax.tree.leaves(space)), *hidden


def scaled_uniform(gain: float) -> nn.initializers.Initializer:
    """Weights as large as those of an orthogonal matrix times `gain`, without compiling its QR."""

    def draw(key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
        limit = gain * math.sqrt(3 / max(shape))
        return jax.random.uniform(key, shape, dtype, -limit, limit)

    return draw


def linear(size: int, gain: float, dot: Any = None) -> nn.Dense:
    return nn.Dense(size, kernel_init=scaled_uniform(gain), dot_general=dot)


class MLP(Layers):
    """The default torso."""

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"

    @nn.compact
    def __call__(self, features: Obs) -> Array:
        x = flatten(features)
        for depth, size in enumerate(self.hidden):
            x = linear(size, math.sqrt(2), self.dot(inner=depth > 0))(x)
            x = ACTIVATIONS[self.activation](x)
        return x


class PolicyHead(Layers):
    """Features to an action distribution. A Gaussian's spread does not depend on the state."""

    space: ActionSpace
    initial_log_std: Any = 0.0

    @nn.compact
    def __call__(self, x: Array) -> Distribution:
        out = linear(action_size(self.space), 0.01, self.dot())(x)
        if isinstance(self.space, Discrete):
            return Categorical(out)
        fill = nn.initializers.constant(self.initial_log_std)
        return Gaussian(out, self.param("log_std", fill, out.shape[-1:], jnp.float32))


class ValueHead(Layers):
    """Features (..., width) to values (...)."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return linear(1, 1.0, self.dot())(x)[..., 0]


class Network(nn.Module):
    """A torso and a head. It has no memory, but takes the calls of a network that has."""

    torso: nn.Module
    head: nn.Module
    inputs: int | None = None  # how many of the features it takes, if not all

    def __call__(self, features: Obs) -> Any:
        return self.head(self.perceive(features))

    def perceive(self, features: Obs) -> Array:
        return self.torso(features if self.inputs is None else features[:, : self.inputs])

    def step(self, features: Obs, carry: Any) -> tuple[Any, Any]:
        return self(features), carry

    @nn.nowrap
    def blank(self, *batch: int) -> Any:
        """The memory at an episode's start, with leaves of shape (*batch, ...)."""
        return None

    @nn.nowrap
    def output(self, params: Any, inputs: Any) -> Any:
        """What the head makes of a minibatch."""
        return self.apply(params, inputs)

    @nn.nowrap
    def advance(self, params: Any, features: Obs, carry: Any) -> Any:
        """(output, carry) for one step of each of a batch of episodes."""
        return self.apply(params, features, carry, method="step")

"""Flax networks. A torso maps encoded observations (batch, ...) to features (batch, width).

Users bring their own torsos; the heads here fit them to an algorithm.
"""

import contextlib
import logging
import math
from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.config import Config, setting
from jaxrl_algorithms.env import ActionSpace, Discrete, Obs, ObservationSpace, shaped_like
from jaxrl_algorithms.networks.distributions import Categorical, Distribution, Gaussian, action_size
from jaxrl_algorithms.normalise import encode, new_normaliser
from jaxrl_algorithms.tuning import products

log = logging.getLogger(__name__)

MAX_WIDTH = 2**20
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": nn.relu,
    "silu": nn.silu,
}


class NetworkConfig(Config):
    """The settings of an algorithm's default torsos."""

    hidden: tuple[int, ...] = setting(
        (64, 64), "widths of the default networks' layers", low=1, high=MAX_WIDTH
    )
    activation: str = setting("tanh", "of the default networks", choices=tuple(ACTIVATIONS))
    precision: str = setting(
        "auto",
        "of products between hidden layers in training; mixed takes bfloat16 for wide ones, and "
        "auto is mixed on a CPU that has bfloat16",
        choices=("auto", "float32", "mixed", "bfloat16"),
    )
    normalise_observations: bool = setting(True, "by their running mean and spread")

    def resolved(self) -> Self:
        """This config with `precision="auto"` replaced by "mixed" or "float32".

        Runs store the result, so they resume with the arithmetic that they began with. A run that
        stored "auto" did not record what it used: it resumes with either.
        """
        if self.precision != "auto":
            return self
        return self.replace(precision=products.fastest_precision(self.hidden))

    def warn_if_unused(self, *torsos: Any) -> None:
        """Name the settings of the default torsos that were changed, if `torsos` replace all."""
        names = ("hidden", "activation", "layer_norm")  # the class holds their defaults
        changed = [x for x in names if getattr(self, x, None) != getattr(type(self), x, None)]
        changed += ["precision"] * (self.precision == "bfloat16")
        if changed and all(torso is not None for torso in torsos):
            log.warning(
                "only the default torsos use %s, and yours replace them", ", ".join(changed)
            )


def flatten(features: Any) -> Array:
    """Join the leaves of a pytree, each (batch, ...), into one array (batch, size)."""
    return jnp.concatenate([x.reshape(len(x), -1) for x in jax.tree.leaves(features)], axis=1)


def example_features(space: ObservationSpace) -> Obs:
    """A batch of one encoded observation, to initialise a network with."""
    obs = jax.tree.map(jnp.zeros_like, shaped_like(space, 1))
    return encode(space, new_normaliser(space, enabled=False), obs)


def scaled_uniform(gain: float) -> nn.initializers.Initializer:
    """Weights as large as those of an orthogonal matrix times `gain`, without compiling its QR."""

    def draw(key: Array, shape: Any, dtype: Any = jnp.float32, out_sharding: Any = None) -> Array:
        limit = gain * math.sqrt(3 / max(shape))
        return jax.random.uniform(key, shape, dtype, -limit, limit)

    return draw


class MLP(nn.Module):
    """The default torso: dense layers of the widths `hidden`, each with its activation."""

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    layer_norm: bool = False
    kernel_init: nn.initializers.Initializer | None = None

    @nn.compact
    def __call__(self, features: Obs) -> Array:
        x = flatten(features)
        for size in self.hidden:
            x = nn.Dense(size, kernel_init=self.kernel_init or scaled_uniform(math.sqrt(2)))(x)
            x = ACTIVATIONS[self.activation](nn.LayerNorm()(x) if self.layer_norm else x)
        return x


class PolicyHead(nn.Module):
    """Features to an action distribution. A Gaussian's spread does not depend on the state."""

    space: ActionSpace
    initial_log_std: Any = 0.0

    @nn.compact
    def __call__(self, x: Array) -> Distribution:
        out = nn.Dense(action_size(self.space), kernel_init=scaled_uniform(0.01))(x)
        if isinstance(self.space, Discrete):
            return Categorical(out)
        fill = nn.initializers.constant(self.initial_log_std)
        return Gaussian(out, self.param("log_std", fill, out.shape[-1:], jnp.float32))


class ValueHead(nn.Module):
    """Features (..., width) to values (...)."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return nn.Dense(1, kernel_init=scaled_uniform(1.0))(x)[..., 0]


class Network(nn.Module):
    """A torso and a head. `apply(params, features)` gives what the head makes of a batch.

    It has no memory, but takes the calls of a network that has.

    Attributes:
        inputs: how many columns of the features it takes, if not all.
        training: the config's precision and the rows of a gradient step, for which `apply` then
            tunes its matrix products. None leaves them plain, as an exported policy needs.
    """

    torso: nn.Module
    head: nn.Module
    inputs: int | None = None
    training: tuple[str, int] | None = None

    def __call__(self, features: Obs) -> Any:
        return self.head(self.embed(features))

    def embed(self, features: Obs) -> Array:
        """The torso's output, (batch, width)."""
        return self.torso(features if self.inputs is None else features[:, : self.inputs])

    def step(self, features: Obs, carry: Any) -> tuple[Any, Any]:
        """(output, carry) for one step of each of a batch of episodes."""
        return self(features), carry

    @nn.nowrap
    def initial_carry(self, *batch: int) -> Any:
        """The memory at an episode's start, with leaves of shape (*batch, ...)."""
        return None

    @nn.nowrap
    def new_params(self, key: Array, features: Obs) -> Any:
        """Fresh parameters, for inputs shaped like the batch of one `features`."""
        return self.init(key, features, self.initial_carry(1), method="step")

    @nn.nowrap
    def plain(self) -> Self:
        """The same network with plain float32 products."""
        return self.clone(training=None)

    @nn.nowrap
    def apply(self, *args: Any, **kwargs: Any) -> Any:
        tuned = self.training and products.arranged(*self.training, _is_between_hidden_layers)
        with tuned or contextlib.nullcontext():
            return super().apply(*args, **kwargs)


def _is_between_hidden_layers(layer: nn.Dense) -> bool:
    """Only these are rounded, so that observations and outputs keep their digits."""
    return isinstance(layer.parent, MLP) and layer.name != "Dense_0"

"""Action distributions. Noise is drawn apart from sampling, so a rollout draws its own at once."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.env import ActionSpace, Discrete

HALF_LOG_TAU = math.log(math.tau) / 2


class Gaussian(NamedTuple):
    """Independent normals over the last axis, of shape (..., size).

    `log_prob`, `entropy` and `kl` sum over that axis. `sample` takes the noise of `draw_noise`.
    """

    mean: Array
    log_std: Array  # broadcasts against `mean`

    def mode(self) -> Array:
        return self.mean

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, action: Array) -> Array:
        z = (action - self.mean) * jnp.exp(-self.log_std)
        return -(z**2 / 2 + self.log_std + HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Array:
        return jnp.broadcast_to((self.log_std + HALF_LOG_TAU + 0.5).sum(-1), self.mean.shape[:-1])

    def kl(self, other: "Gaussian") -> Array:
        """The Kullback-Leibler divergence KL(self || other)."""
        gap = self.log_std - other.log_std
        z = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return ((jnp.expm1(2 * gap) + z**2) / 2 - gap).sum(-1)

    def broadcast(self) -> "Gaussian":
        """The same, with the batch axes on every leaf."""
        return Gaussian(self.mean, jnp.broadcast_to(self.log_std, self.mean.shape))


class Categorical(NamedTuple):
    """A choice among the last axis of `logits`, with the methods of a `Gaussian`."""

    logits: Array

    def mode(self) -> Array:
        return self.logits.argmax(-1)

    def sample(self, noise: Array) -> Array:
        return (self.logits + noise).argmax(-1)

    def log_prob(self, action: Array) -> Array:
        chosen = jax.nn.one_hot(action, self.logits.shape[-1])
        return (chosen * jax.nn.log_softmax(self.logits)).sum(-1)

    def entropy(self) -> Array:
        log_p = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_p) * log_p).sum(-1)

    def kl(self, other: "Categorical") -> Array:
        log_p = jax.nn.log_softmax(self.logits)
        return (jnp.exp(log_p) * (log_p - jax.nn.log_softmax(other.logits))).sum(-1)

    def broadcast(self) -> "Categorical":
        return self


Distribution = Gaussian | Categorical


def action_size(space: ActionSpace) -> int:
    """How many numbers a network puts out to choose an action."""
    return space.n if isinstance(space, Discrete) else math.prod(space.shape)


def draw_noise(key: Array, space: ActionSpace, batch: tuple[int, ...]) -> Array:
    """What `sample` takes, of shape (*batch, action_size(space))."""
    draw = jax.random.gumbel if isinstance(space, Discrete) else jax.random.normal
    return draw(key, (*batch, action_size(space)))

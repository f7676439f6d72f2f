"""The losses of the PPO family, on batches of any shape.

Each returns a scalar and its metrics. Those are left row by row, for `fit` to average once.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.networks.distributions import Distribution


class Targets(NamedTuple):
    """What a rollout says of each of its rows."""

    action: Array
    log_prob: Array  # under the policy that acted
    advantage: Array
    value: Array  # the return that the critic should predict
    weight: Array  # from `row_weights`


def row_weights(valid: Array) -> Array:
    """0 for invalid rows, and for the rest what makes `mean(weight * x)` their mean of `x`."""
    weight = valid.astype(jnp.float32)
    return weight * (valid.size / jnp.maximum(weight.sum(), 1))


def clipped_loss(
    policy: Distribution, targets: Targets, clip: float, entropy_weight: float
) -> tuple[Array, dict[str, Array]]:
    """PPO's clipped surrogate, less an entropy bonus."""
    weight, advantage = targets.weight, targets.advantage
    log_ratio = jnp.where(weight > 0, policy.log_prob(targets.action) - targets.log_prob, 0.0)
    ratio = jnp.exp(log_ratio)
    # The smaller of the two terms. The clipped one is smaller only where it has no gradient.
    clipped = jax.lax.stop_gradient(jnp.clip(ratio, 1 - clip, 1 + clip)) * advantage
    surrogate = jnp.where(clipped < ratio * advantage, clipped, ratio * advantage)
    metrics = {
        "policy_loss": weight * -surrogate,
        "entropy": weight * policy.entropy(),
        "approx_kl": weight * (ratio - 1 - log_ratio),
    }
    return jnp.mean(metrics["policy_loss"] - entropy_weight * metrics["entropy"]), metrics


def value_loss(value: Array, target: Array, weight: Array) -> tuple[Array, dict[str, Array]]:
    """Half the squared error."""
    error = value - target
    loss = weight * error * error / 2
    return loss.mean(), {"value_loss": loss}


def cloning_loss(reference: Any, policy: Any, weight: Array) -> tuple[Array, dict[str, Array]]:
    """KL(reference || policy), for two distributions of one kind."""
    loss = weight * reference.kl(policy)
    return loss.mean(), {"clone_kl": loss}

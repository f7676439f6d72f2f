"""The losses of the PPO family. Each averages over the valid rows of a batch of any shape."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.distributions import Distribution
from jaxrl_algorithms.normalise import masked_mean


class Targets(NamedTuple):
    """What a rollout says of each of its rows."""

    action: Array
    log_prob: Array  # under the policy that acted
    advantage: Array
    value: Array  # the return that the critic should predict
    valid: Array


def clipped_loss(
    policy: Distribution, targets: Targets, clip: float, entropy_weight: float
) -> tuple[Array, dict[str, Array]]:
    """PPO's clipped surrogate on standardised advantages, less an entropy bonus."""
    valid = targets.valid
    centred = targets.advantage - masked_mean(targets.advantage, valid)
    advantage = centred / (jnp.sqrt(masked_mean(centred**2, valid)) + 1e-8)
    log_ratio = jnp.where(valid, policy.log_prob(targets.action) - targets.log_prob, 0.0)
    ratio = jnp.exp(log_ratio)
    surrogate = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)
    metrics = {
        "policy_loss": -masked_mean(surrogate, valid),
        "entropy": masked_mean(policy.entropy(), valid),
        "approx_kl": masked_mean(ratio - 1 - log_ratio, valid),
    }
    return metrics["policy_loss"] - entropy_weight * metrics["entropy"], metrics


def value_loss(value: Array, targets: Targets) -> tuple[Array, dict[str, Array]]:
    loss = masked_mean((value - targets.value) ** 2, targets.valid) / 2
    return loss, {"value_loss": loss}

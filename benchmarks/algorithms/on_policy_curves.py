"""Whether PPO's speed-ups cost any learning: each is undone in turn, and rejax runs beside them.

Adam on one vector and the overlapped stages are left out, as they change no arithmetic.
"""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import flax.linen as nn
import jax
import numpy as np
from jax import Array
from jaxrl_algorithms.on_policy.losses import Targets, clipped_loss

from benchmarks.algorithms.curves import curve_row, rejax_returns, training_returns
from benchmarks.algorithms.on_policy import B, our_agent, rejax_agent
from jaxrl_algorithms.on_policy.advantage import standardise

STEPS = 100 * B.rows
FIELDS: dict[str, Any] = {"learning_rate": 1e-3, "gamma": 0.95}


def _sorted_shuffle(key: Array, rows: int, epochs: int, minibatches: int) -> Array:
    order = jax.vmap(lambda key: jax.random.permutation(key, rows))(jax.random.split(key, epochs))
    return order.reshape(epochs * minibatches, -1)


def _split_keys(key: Array, size: int) -> tuple[Array, Array, Array]:
    keys = jax.random.split(key, 1 + 2 * size)
    return keys[0], keys[1 : 1 + size], keys[1 + size :]


def _loss_standardising(policy: Any, targets: Targets, *floats: float) -> Any:
    advantage = standardise(targets.advantage, targets.weight)
    return clipped_loss(policy, targets._replace(advantage=advantage), *floats)


# What replaces which name in jaxrl_algorithms.
UNDONE: dict[str, dict[str, Callable[..., Any]]] = {
    "shuffle by sorting": {"ppo.shuffled": _sorted_shuffle},
    "threefry keys, split": {
        "on_policy.fast_key": lambda key: key,
        "task.fast_key": lambda key: key,
        "task.tick": _split_keys,
    },
    "orthogonal weights": {"networks.scaled_uniform": nn.initializers.orthogonal},
    "advantages by minibatch": {"ppo.clipped_loss": _loss_standardising},
}


def compare(seeds: int, with_rejax: bool) -> list[dict[str, Any]]:
    """Rows of the exploring policy's return on Pendulum: over the whole run, and at its end."""
    curves = {"ours": _ours(seeds, {})} | {name: _ours(seeds, x) for name, x in UNDONE.items()}
    if with_rejax:
        curves["rejax"] = rejax_returns(
            rejax_agent(B, STEPS, eval_freq=4 * B.rows, **FIELDS), seeds
        )
    return [curve_row(name, curve) for name, curve in curves.items()]


def _ours(seeds: int, replacements: dict[str, Callable[..., Any]]) -> np.ndarray:
    with contextlib.ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(mock.patch(f"jaxrl_algorithms.{name}", replacement))
        return training_returns(our_agent(B, **FIELDS), STEPS, seeds)

"""Whether PPO's speed-ups cost any learning: each is undone in turn, and rejax runs beside them.

Adam on one vector and the overlapped stages are left out, as they change no arithmetic.
"""

from typing import Any

import flax.linen as nn
import numpy as np

from benchmarks.algorithms.curves import curve_row, rejax_returns, training_returns
from benchmarks.algorithms.on_policy import B, our_agent, rejax_agent
from benchmarks.algorithms.untuned import PIECES, replaced
from jaxrl_algorithms.parts import PPO, standardise

STEPS = 100 * B.rows
FIELDS: dict[str, Any] = {"learning_rate": 1e-3, "gamma": 0.95}
POLICY_LOSS = PPO.policy_loss


def _loss_standardising(self: PPO, params: Any, policy: Any, batch: Any, config: Any) -> Any:
    advantage = standardise(batch.advantage, batch.weight)
    return POLICY_LOSS(self, params, policy, batch._replace(advantage=advantage), config)


# What replaces which name in jaxrl_algorithms.
UNDONE: dict[str, dict[str, Any]] = {
    "shuffle by sorting": PIECES["shuffle"],
    "threefry keys, split": PIECES["keys"],
    "orthogonal weights": {"networks.scaled_uniform": nn.initializers.orthogonal},
    "advantages by minibatch": {"on_policy.ppo.PPO.policy_loss": _loss_standardising},
}


def compare(seeds: int, with_rejax: bool) -> list[dict[str, Any]]:
    """Rows of the exploring policy's return on Pendulum: over the whole run, and at its end."""
    curves = {"ours": _ours(seeds, {})} | {name: _ours(seeds, x) for name, x in UNDONE.items()}
    if with_rejax:
        curves["rejax"] = rejax_returns(
            rejax_agent(B, STEPS, eval_freq=4 * B.rows, **FIELDS), seeds
        )
    return [curve_row(name, curve) for name, curve in curves.items()]


def _ours(seeds: int, replacements: dict[str, Any]) -> np.ndarray:
    with replaced(replacements):
        return training_returns(our_agent(B, **FIELDS), STEPS, seeds)

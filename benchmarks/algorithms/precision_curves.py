"""Whether bfloat16 products cost any learning, on Pendulum with layers of 256."""

from typing import Any

from benchmarks.algorithms import off_policy, on_policy
from benchmarks.algorithms.curves import curve_row, training_returns

PPO, PPO_STEPS = on_policy.B._replace(width=256), 80 * on_policy.B.rows
STEPS = 5000  # of TD3 and SAC
FIELDS = {"learning_rate": 1e-3, "gamma": 0.98, "learning_starts": 400, "tau": 0.02, "n_steps": 3}


def compare(seeds: int, with_rejax: bool) -> list[dict[str, Any]]:
    """Rows of the exploring policy's return: over the whole run, and at its end."""
    rows = []
    for name in ("ppo", "td3", "sac"):
        for precision in ("float32", "bfloat16"):
            returns = training_returns(*_agent_and_steps(name, precision), seeds)
            rows.append(curve_row(f"{name}, {precision}", returns))
    return rows


def _agent_and_steps(name: str, precision: str) -> tuple[Any, int]:
    if name == "ppo":
        return on_policy.our_agent(PPO, precision=precision, gamma=0.95), PPO_STEPS
    settings = off_policy.Settings(name, batch_size=128, buffer_size=STEPS)
    # An iteration, and so a point of the curve, is five episodes.
    return off_policy.our_agent(settings, precision=precision, rollout_steps=1000, **FIELDS), STEPS

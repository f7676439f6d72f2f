"""Whether the off-policy speed-ups cost any learning, with rejax beside us.

rejax has none of them: it draws batches without replacement, from split threefry keys, and
its TD3 steps the critics before the actor.
"""

from typing import Any

import jax
import numpy as np

from benchmarks.algorithms.curves import curve_row, rejax_returns
from benchmarks.algorithms.off_policy import Settings, our_agent, rejax_agent
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist.analysis.evaluation import evaluate
from jaxrl_assist.environments.registry import make

STEPS, POINTS, WARM_UP, EPISODES = 10_000, 10, 500, 128
FIELDS = {"learning_rate": 1e-3, "gamma": 0.98}
CASES = [
    Settings("dqn", "CartPole-v1", (64, 64), 64, STEPS),
    Settings("td3", "Pendulum-v1", (64, 64), 128, STEPS),
    Settings("sac", "Pendulum-v1", (64, 64), 128, STEPS),
]


def compare(seeds: int, with_rejax: bool) -> list[dict[str, Any]]:
    """Rows of the evaluated return: its mean over the whole curve, and its last point."""
    rows = []
    for case in CASES:
        curves = {"ours": _ours(case, seeds)}
        if with_rejax:
            curves["rejax"] = _rejax(case, seeds)
        rows += [curve_row(f"{case.algorithm}, {name}", x) for name, x in curves.items()]
    return rows


def _ours(settings: Settings, seeds: int) -> np.ndarray:
    """Returns (seeds, POINTS)."""
    agent = our_agent(settings, learning_starts=WARM_UP, rollout_steps=STEPS // POINTS, **FIELDS)
    init, step = parallel.jit(agent.init, once=True), parallel.jit(agent.step)
    env, returns = make(f"gymnax/{settings.env}", EPISODES), np.zeros((seeds, POINTS))
    for seed in range(seeds):
        state = init(jax.random.key(seed))
        for point in range(POINTS):
            state, _ = step(state)
            returns[seed, point] = evaluate(agent.policy(state), env, EPISODES, seed).mean_return
    return returns


def _rejax(settings: Settings, seeds: int) -> np.ndarray:
    schedule = {"total_timesteps": STEPS, "eval_freq": STEPS // POINTS, "fill_buffer": WARM_UP}
    algorithm = rejax_agent(settings, skip_initial_evaluation=True, **schedule, **FIELDS)
    return rejax_returns(algorithm, seeds)

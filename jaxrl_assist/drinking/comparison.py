"""The paper's Table 2, over many seeds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.tabular import PLANNERS, score_policy
from jaxrl_assist.drinking import rules
from jaxrl_assist.drinking.model import DrinkingModel
from jaxrl_assist.drinking.presets import SETTINGS
from jaxrl_assist.drinking.solvers import Runs, check_request, run_solver
from jaxrl_assist.stats import half_interval

log = logging.getLogger(__name__)

MODELS = ("non-terminating", "terminating")
# Mean episodes to convergence on each model, as Table 2 prints them.
PAPER_EPISODES = {
    "value-iteration": (2, 2),
    "policy-iteration": (5, 6),
    "q-learning": (12.8, 40.2),
    "sarsa": (49.2, 31.1),
    "dqn": (49.7, 31),
}


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`: a row of statistics for each case, and the runs behind it."""

    rows: list[dict[str, Any]]
    runs: dict[tuple[str, str, str], Runs]  # by solver, model and settings


def compare(
    model: DrinkingModel | None = None,
    *,
    seeds: int = 100,
    seed: int = 0,
    solvers: Sequence[str] = rules.SOLVERS,
) -> Comparison:
    """Run each solver on both variants of a model, with our settings and with the paper's.

    Args:
        model: the paper's by default. It is solved with `terminating` both false and true.
        seeds: how many runs each learner makes. A planner is deterministic, and runs once.
        seed: the first run's seed.
        solvers: the names of those to run.

    Returns:
        The `rows` of the table, one for each solver, variant and settings, and their `runs`.
    """
    model = model or DrinkingModel()
    if isinstance(solvers, str) or not (solvers := list(solvers)):
        raise ValueError(f"solvers must be a list of some of {', '.join(rules.SOLVERS)}")
    for solver in solvers:
        check_request(model, solver, seeds, seed)
    comparison = Comparison([], {})
    for settings in SETTINGS:
        for solver in dict.fromkeys(solvers):
            if solver in PLANNERS and settings == "paper":
                continue  # a planner's default settings are already the paper's
            log.info("%s, %s settings", solver, settings)
            for name in MODELS:
                variant = model.replace(terminating=name == "terminating")
                runs = run_solver(variant, solver, seeds=seeds, seed=seed, settings=settings)
                comparison.runs[solver, name, settings] = runs
                labels = {"solver": solver, "model": name, "settings": settings}
                comparison.rows.append(labels | _summary(variant, solver, runs))
    return comparison


def _summary(model: DrinkingModel, solver: str, runs: Runs) -> dict[str, Any]:
    policies, counts = np.unique(runs.policy, axis=0, return_counts=True)
    mdp = jax.device_put(model.mdp())
    optimal = [bool(score_policy(mdp, policy).optimal) for policy in policies]
    commonest = policies[counts.argmax()]
    follows_intent = np.array_equal(commonest, rules.intent_policy(model.levels))
    as_published = model.intent is None and model == DrinkingModel(terminating=model.terminating)
    return {
        "episodes_mean": float(runs.episodes.mean()),
        "episodes_ci95": 0.0 if solver in PLANNERS else float(half_interval(runs.episodes)),
        "paper_episodes": PAPER_EPISODES[solver][model.terminating] if as_published else None,
        "stopped_fraction": float(runs.converged.mean()),
        "optimal_fraction": float(np.average(optimal, weights=counts)),
        "policy": commonest.tolist() if follows_intent else None,
    }

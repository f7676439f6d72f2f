"""Learning curves of shape (seeds, points), ours and rejax's, and the row that sums one up."""

import sys
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.tuning import parallel
from jaxrl_assist.stats import standard_error
from jaxrl_assist.training.run import train


def training_returns(agent: Any, steps: int, seeds: int) -> np.ndarray:
    """Of our training episodes, which must all end together."""
    run = train(agent, steps, seeds=seeds, progress=sys.stderr.isatty())
    returns = [[row["episode_return"] for row in rows] for rows in run.metrics.values()]
    return np.array([[x for x in curve if not np.isnan(x)] for curve in returns])


def rejax_returns(algorithm: Any, seeds: int) -> np.ndarray:
    """Of its own evaluations, in which its PPO and SAC sample actions."""
    returns = jax.jit(lambda key: algorithm.train(key)[1][1].mean(axis=1))
    return np.array(parallel.run_blocks(returns, jax.random.split(jax.random.PRNGKey(0), seeds)))


def curve_row(variant: str, returns: np.ndarray) -> dict[str, Any]:
    """The mean over the whole curve, and its last point."""
    return {
        "variant": variant,
        "mean_return": returns.mean(),
        "standard_error": standard_error(returns.mean(axis=1)),
        "final_return": returns[:, -1].mean(),
        "final_standard_error": standard_error(returns[:, -1]),
    }

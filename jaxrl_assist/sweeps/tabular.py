"""Sweeps of Q-learning and SARSA. Each run's greedy policy is scored exactly, on the model."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.resources import cores
from jaxrl_algorithms.tabular import LEARNERS, FiniteMDP, TabularConfig, score_policy
from jaxrl_algorithms.tabular.learning import BATCH, faster_together
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist import blocks
from jaxrl_assist.environments.registry import find
from jaxrl_assist.environments.tables import TabularProblem
from jaxrl_assist.sweeps.progress import RecordScores
from jaxrl_assist.sweeps.space import Columns, by_shape

MAX_BLOCK = 4096
MAX_BLOCK_STEPS = 10**9  # Ctrl-C waits for the blocks under way


def problem(env: Any, options: Mapping[str, Any]) -> TabularProblem:
    """The tables of `env`, which is a name or a `FiniteMDP`, and the settings that suit them."""
    if isinstance(env, FiniteMDP):
        return TabularProblem(env, TabularConfig())
    if isinstance(env, str) and (entry := find(env)).family.tables:
        return entry.family.tables(entry.member, dict(options))
    raise ValueError(
        f"tabular learners take the drinking tasks, gymnasium/ID or a FiniteMDP, not {env!r}"
    )


def run_all(
    name: str,
    mdp: FiniteMDP,
    config: TabularConfig,
    runs: Columns,
    memory: int,
    record: RecordScores,
) -> None:
    """Score `runs`, and `record` each block as it ends."""
    discount = runs.get("discount", np.full(len(runs["seed"]), mdp.discount)).astype(np.float32)
    if not ((discount >= 0) & (discount <= 1)).all():
        raise ValueError("discount must be from 0 to 1")
    endless = mdp.ends is None or not np.any(mdp.ends)
    tables = jax.device_put(mdp._replace(ends=None) if endless else mdp)
    for shaped, indices, configs in by_shape(config, runs):
        # A batch holds all its runs' tables, curves and noise at once, and copies of them.
        need = 16 * (mdp.probabilities.size + shaped.episodes + shaped.episode_length)
        brief = MAX_BLOCK_STEPS // (shaped.episodes * shaped.episode_length)
        most = max(1, min(memory // (need * cores()), brief, MAX_BLOCK))
        # Runs that may stop early would wait for each other in a batch.
        batch = blocks.plan(len(indices), min(most, 2 * BATCH), per_core=1)
        together = (
            parallel.on_one_cpu() and faster_together(tables, batch) and not configs.threshold.any()
        )
        size = batch if together else blocks.plan(len(indices), most)
        compiled = blocks.over_runs(_run, LEARNERS[name], lockstep=together)
        rows = runs["seed"][indices], configs, discount[indices]
        done = partial(lambda indices, rows, scores: record(indices[rows], scores), indices)
        blocks.in_blocks(partial(compiled, tables), rows, size, done=done)


def _run(learner: Callable[..., Any], mdp: FiniteMDP, row: tuple[Any, ...]) -> dict[str, Array]:
    seed, config, discount = row
    mdp = mdp._replace(discount=discount)
    learned = learner(mdp, jax.random.key(seed), config)
    return {
        **score_policy(mdp, learned.policy)._asdict(),
        "training_return": jnp.nanmean(learned.returns),
        "episodes_run": learned.episodes,
        "steps": learned.steps,
        "stopped": learned.converged,
    }

"""Sweeps of Q-learning and SARSA. Each run's greedy policy is scored exactly, on the model."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.tabular import (
    LEARNERS,
    FiniteMDP,
    TabularConfig,
    from_gymnasium,
    score_policy,
)
from jaxrl_algorithms.tabular.learning import BATCH, faster_together
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist import blocks
from jaxrl_assist.environments.registry import DRINKING
from jaxrl_assist.sweeps.ledger import Record
from jaxrl_assist.sweeps.space import Columns, by_shape

MAX_BLOCK = 4096
MAX_BLOCK_STEPS = 10**9  # Ctrl-C waits for the blocks under way


class Problem(NamedTuple):
    mdp: FiniteMDP
    config: TabularConfig
    # The config's `initial_value` at other discounts, where it depends on them.
    initial_value: Callable[[np.ndarray], np.ndarray] | None = None


def problem(env: Any, options: Mapping[str, Any]) -> Problem:
    """The tables of `env`, and the settings that suit them."""
    if isinstance(env, FiniteMDP):
        if options:
            raise ValueError("env_options are for an environment that is given by name")
        return Problem(env, TabularConfig())
    if isinstance(env, str) and env in DRINKING:
        from jaxrl_assist.drinking import model, presets

        drinking = model.named_model(**{"terminating": DRINKING[env], **options})
        optimistic = partial(presets.optimistic_value, drinking)
        return Problem(presets.training_mdp(drinking), presets.tabular_preset(drinking), optimistic)
    if not (isinstance(env, str) and env.startswith("gymnasium/")):
        names = ", ".join(DRINKING)
        raise ValueError(f"tabular learners take {names}, gymnasium/ID or a FiniteMDP, not {env!r}")
    options = dict(options)
    discount = options.pop("discount", 0.99)
    try:
        made = gymnasium.make(env.removeprefix("gymnasium/"), **options)
    except (gymnasium.error.Error, TypeError) as error:
        raise ValueError(f"{env}: {error}") from None
    with made:
        mdp = from_gymnasium(made, discount)
    length = made.spec and made.spec.max_episode_steps
    return Problem(mdp, TabularConfig(episode_length=length) if length else TabularConfig())


def run_all(
    name: str, mdp: FiniteMDP, config: TabularConfig, runs: Columns, memory: int, record: Record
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
        most = max(1, min(memory // (need * parallel.cores()), brief, MAX_BLOCK))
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

"""Sweeps of the deep algorithms. Each run is trained as `train` would, then evaluated."""

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.agent import Agent
from jaxrl_algorithms.env import Env
from jaxrl_algorithms.resources import cores
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist import blocks
from jaxrl_assist.analysis.evaluation import MAX_EPISODES, EndlessEpisodeError, evaluate
from jaxrl_assist.environments.records import (
    WrapperRecord,
    check_shaping,
    describe,
    task_wrappers,
    wrap,
)
from jaxrl_assist.environments.registry import bridge_of, find, make, opened, own_errors
from jaxrl_assist.sweeps.progress import RecordScores
from jaxrl_assist.sweeps.space import Columns, by_shape
from jaxrl_assist.training.loop import LockStepLoop
from jaxrl_assist.training.program import program, state_bytes
from jaxrl_assist.training.seed import Seed

log = logging.getLogger(__name__)

STATE_COPIES = 3  # a run's state, its successor, and room for the work between them
EVALUATION_SEED = 0  # the same episodes for every run, so that their differences are paired


@dataclass(frozen=True)
class Budget:
    """How many environment steps each run trains for, and how many episodes score it."""

    steps: int
    eval_episodes: int

    def __post_init__(self) -> None:
        if not 1 <= self.steps < 2**53:
            raise ValueError(f"steps must be from 1 to 2^53, got {self.steps}")
        if not 1 <= self.eval_episodes <= MAX_EPISODES:
            raise ValueError(f"eval_episodes must be from 1 to {MAX_EPISODES:,}")


class _SweptSeed(Seed):
    """A run that ends at its next chunk once the sweep has stopped."""

    def __init__(self, stop: threading.Event, *args: Any) -> None:
        super().__init__(*args)
        self._stop = stop

    def report(self) -> None:
        if self._stop.is_set():
            raise InterruptedError("the sweep was stopped")


@contextlib.contextmanager
def environments(
    env: Any, options: Mapping[str, Any], wrappers: Sequence[WrapperRecord], runs: int
) -> Iterator[tuple[Env, Env]]:
    """Open the environment that runs train in, and the one that they are scored in.

    `env` is an `Env`, or a name. A bridge that is given by name gets runs to fill the cores.
    """
    with contextlib.ExitStack() as stack:
        scored = env
        if isinstance(name := env, str):
            family = find(name).family
            if family.bridged:
                together = math.ceil(cores() / max(options["num_envs"], 1))
                options = {"runs": min(runs, together), **options}
            env = scored = stack.enter_context(opened(name, **options))
            if not family.bridged and family.training_options & options.keys():
                kept = options.keys() - family.training_options
                scored = make(name, **{key: options[key] for key in kept})
        env = wrap(env, wrappers)
        # A wrapper's class says if it only serves training, whatever its record leaves out.
        built = describe(env)["wrappers"][::-1][: len(wrappers)][::-1]
        yield env, wrap(scored, task_wrappers({"wrappers": built}))


def run_all(
    factory: Callable[..., Agent],
    envs: tuple[Env, Env],
    config: Any,
    runs: Columns,
    budget: Budget,
    memory: int,
    record: RecordScores,
) -> None:
    """Train `runs` in the first of `envs`, score them in the second, and `record` each block."""
    env, scored = envs
    # All are built first, so that a bad combination is refused before any training.
    groups = [(factory(env, shaped), ids, floats) for shaped, ids, floats in by_shape(config, runs)]
    for agent, _, floats in groups:
        for gamma in np.unique(floats.gamma):
            check_shaping(env, gamma, getattr(agent.config, "episodic", False))
    for agent, indices, floats in groups:
        _run_group(agent, scored, indices, (runs["seed"][indices], floats), budget, memory, record)


def _run_group(
    agent: Agent,
    scored: Env,
    indices: np.ndarray,
    rows: tuple[np.ndarray, Any],
    budget: Budget,
    memory: int,
    record: RecordScores,
) -> None:
    bridge, stop = bridge_of(agent.env), threading.Event()
    count, like = len(indices), jax.eval_shape(agent.init, jax.random.key(0))
    fit = max(1, memory // (STATE_COPIES * state_bytes(like)))
    size = min(count, fit, bridge.runs) if bridge else parallel.block_size(blocks.plan(count, fit))
    threads = not bridge and fit >= size * cores()
    iterations = math.ceil(budget.steps / agent.steps_per_iteration)
    program(agent, size, False)  # compiled once, before the threads all ask for it

    def score(seed: Seed, state: Any) -> dict[str, float]:
        result = {"diverged": seed.diverged, "endless": False}
        try:
            if not seed.diverged:
                policy, episodes = agent.policy(state), budget.eval_episodes
                played = evaluate(policy, scored, episodes, EVALUATION_SEED, progress=False)
                return played.summary() | result
        except FloatingPointError:
            result["diverged"] = True
        except EndlessEpisodeError as error:
            log.warning("seed %d has no score: %s", seed.seed, error)
            result["endless"] = True
        return {"mean_return": math.nan, **result}

    def run_block(block: tuple[np.ndarray, Any]) -> np.ndarray:
        numbers, floats = block
        seeds: list[Seed] = [
            _SweptSeed(stop, agent, number, iterations, jax.tree.map(itemgetter(i), floats))
            for i, number in enumerate(numbers.tolist())
        ]
        loop = LockStepLoop(agent, seeds, bridge, alone=False)
        loop.start([])
        loop.run(math.inf, progress=False)
        return np.array([score(seed, loop.final.get(seed)) for seed in seeds])

    def done(block: slice, scores: np.ndarray) -> None:
        names = max(scores, key=len)
        columns = {name: np.array([row.get(name, math.nan) for row in scores]) for name in names}
        steps = np.full(len(scores), iterations * agent.steps_per_iteration)
        record(indices[block], columns | {"steps": steps})

    try:
        with own_errors(agent.env):
            blocks.in_blocks(run_block, rows, size, threads=threads, done=done)
    except BaseException:
        stop.set()
        raise

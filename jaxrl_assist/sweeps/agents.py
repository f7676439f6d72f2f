"""Sweeps of the deep algorithms. Each run is trained as `train` would, then evaluated."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.agent import Agent
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist import blocks
from jaxrl_assist.analysis.evaluation import MAX_EPISODES, evaluate
from jaxrl_assist.environments.registry import check_discount, is_bridge, names_a_bridge, opened
from jaxrl_assist.sweeps.ledger import Record
from jaxrl_assist.sweeps.space import Columns, by_shape
from jaxrl_assist.training.program import (
    Program,
    check_memory,
    next_chunk,
    pick,
    program,
    state_bytes,
)

STATE_COPIES = 3  # a run's state, its successor, and room for the work between them
DIVERGED = {"mean_return": math.nan}
EVALUATION_SEED = 0  # the same episodes for every run, so that their differences are paired


@dataclass(frozen=True)
class Budget:
    """What each run gets."""

    steps: int
    eval_episodes: int

    def __post_init__(self) -> None:
        if not 1 <= self.steps < 2**53:
            raise ValueError(f"steps must be from 1 to 2^53, got {self.steps}")
        if not 1 <= self.eval_episodes <= MAX_EPISODES:
            raise ValueError(f"eval_episodes must be from 1 to {MAX_EPISODES:,}")


@contextlib.contextmanager
def environment(env: Any, options: Mapping[str, Any], runs: int) -> Iterator[Any]:
    """`env` itself, or else the environment of that name. A bridge gets runs to fill the cores."""
    if not isinstance(env, str):
        yield env
        return
    if names_a_bridge(env):
        together = math.ceil(parallel.cores() / max(options["num_envs"], 1))
        options = {"runs": min(runs, together), **options}
    with opened(env, **options) as made:
        yield made


def run_all(
    factory: Callable[..., Agent],
    env: Any,
    config: Any,
    runs: Columns,
    budget: Budget,
    memory: int,
    record: Record,
) -> None:
    """Score `runs`, and `record` each block as it ends."""
    # All are built first, so that a bad combination is refused before any training.
    groups = [(factory(env, shaped), ids, floats) for shaped, ids, floats in by_shape(config, runs)]
    for gamma in np.unique(runs.get("gamma", config.gamma)):
        check_discount(env, gamma)
    for agent, indices, configs in groups:
        _run_group(agent, indices, (runs["seed"][indices], configs), budget, memory, record)


def _run_group(
    agent: Agent,
    indices: np.ndarray,
    rows: tuple[np.ndarray, Any],
    budget: Budget,
    memory: int,
    record: Record,
) -> None:
    bridge: Any = agent.env if is_bridge(agent.env) else None
    count, like = len(indices), jax.eval_shape(agent.init, jax.random.key(0))
    check_memory(like, 1)
    fit = max(1, memory // (STATE_COPIES * state_bytes(like)))
    size = min(count, fit, bridge.runs) if bridge else parallel.block_size(blocks.plan(count, fit))
    threads = not bridge and fit >= size * parallel.cores()
    compiled, stop = program(agent, size), threading.Event()
    iterations = math.ceil(budget.steps / agent.steps_per_iteration)
    steps = iterations * agent.steps_per_iteration

    def score(state: Any) -> dict[str, float]:
        played = evaluate(agent.policy(state), agent.env, budget.eval_episodes, EVALUATION_SEED)
        return played.summary()

    def run_block(block: tuple[np.ndarray, Any]) -> Columns:
        seeds, configs = block
        length = np.where(configs.schedule_steps > 0, configs.schedule_steps, np.float32(steps))
        ids = np.arange(size, dtype=np.int32)
        states = compiled.init(seeds, ids, configs.replace(schedule_steps=length))
        states, finite = _train(compiled, states, iterations, stop)
        scores = [score(pick(states, i)) if ok else DIVERGED for i, ok in enumerate(finite)]
        return {"scores": np.array(scores), "diverged": ~finite}

    def done(block: slice, result: Columns) -> None:
        scores, names = result["scores"], max(result["scores"], key=len)
        columns = {name: np.array([row.get(name, math.nan) for row in scores]) for name in names}
        rest = {"diverged": result["diverged"], "steps": np.full(len(scores), steps)}
        record(indices[block], columns | rest)

    try:
        with bridge.own_errors() if bridge else contextlib.nullcontext():
            blocks.in_blocks(run_block, rows, size, threads=threads, done=done)
    except BaseException:
        stop.set()
        if bridge:
            bridge.interrupt()
        raise


def _train(
    compiled: Program, states: Any, iterations: int, stop: threading.Event
) -> tuple[Any, np.ndarray]:
    """The final states, and which stayed finite. Chunks are short so that `stop` is prompt."""
    finite, chunk = np.array(True), 1
    while iterations and finite.any():
        if stop.is_set():
            raise InterruptedError("the sweep was stopped")
        chunk, began = min(chunk, iterations), time.perf_counter()
        states, _, healthy = compiled.chunk(states, np.int32(chunk))
        finite, iterations = finite & np.asarray(healthy), iterations - chunk
        chunk = next_chunk(chunk, time.perf_counter() - began)
    return states, finite

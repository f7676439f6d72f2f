"""An iteration as a first stage and then independent branches, which can each have a core.

XLA on a CPU runs the loops of one program in turn even when they are independent, as they share
its scratch memory. Separate programs, called from threads, do overlap.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_algorithms.agent import Agent, Metrics, State
from jaxrl_algorithms.tuning import parallel

Changes = dict[str, Any]  # new values for fields of a state


class Stages(NamedTuple):
    """`first` hands each of `branches` the state and some data. They change different fields."""

    first: Callable[[State], tuple[State, Any, Metrics]]
    branches: Sequence[Callable[[State, Any], tuple[Changes, Metrics]]]

    def step(self, state: State) -> tuple[State, Metrics]:
        state, data, metrics = self.first(state)
        return _join(state, metrics, [branch(state, data) for branch in self.branches])


@dataclass(frozen=True, eq=False)
class StagedAgent(Agent):
    """An agent whose `step` is that of its `stages`, and long enough to be worth overlapping."""

    stages: Stages


def can_overlap(agent: Agent, runs: int) -> bool:
    """Whether `runs` runs of `agent` leave a core free for each branch."""
    if not isinstance(agent, StagedAgent) or not parallel.on_one_cpu():
        return False
    return runs * len(agent.stages.branches) <= parallel.cores()


def overlapped(agent: Any, like: State) -> Callable[[State, int], tuple[State, Any]]:
    """Compile a `StagedAgent` for blocks of runs shaped as `like`, with a leading axis of runs.

    Returns a host function of (states, iterations). It leaves `states` intact, and gives the new
    ones and NumPy metrics of shape (runs, iterations).
    """
    stages = agent.stages
    opening = parallel.jit(parallel.map_runs(stages.first), grain=agent.grain, donate_argnums=0)
    traced = opening.trace(like)
    data = traced.out_info[1]
    # With no core to spare, a branch would only wait for the kernels that it shared out.
    grain = agent.grain if parallel.cores() > len(stages.branches) else "fine"
    lowerings = [
        partial(parallel.jit(parallel.map_runs(f), grain=grain).lower, like, data)
        for f in stages.branches
    ]
    first, *branches = parallel.run_blocks(lambda f: f().compile(), [traced.lower, *lowerings])

    def run(branch: Callable[..., Any], states: State, data: Any) -> tuple[Changes, Any]:
        changes, metrics = branch(states, data)
        return changes, jax.tree.map(np.asarray, metrics)

    def iterate(states: State, iterations: int) -> tuple[State, Any]:
        states, history = jax.device_put(states, may_alias=False), []
        with ThreadPoolExecutor(len(branches) - 1) as threads:
            for _ in range(iterations):
                states, data, metrics = first(states)
                # Calls whose arguments are not ready yet would all start on one thread.
                jax.block_until_ready(states.iteration)
                others = [threads.submit(run, branch, states, data) for branch in branches[1:]]
                mine = branches[0](states, data)
                metrics = jax.tree.map(np.asarray, metrics)  # while the branches work
                jax.block_until_ready(mine[1])
                states, metrics = _join(states, metrics, [mine, *(f.result() for f in others)])
                history.append(metrics)
        return states, jax.tree.map(lambda *column: np.stack(column, axis=1), *history)

    return iterate


def _join(state: State, metrics: Metrics, results: list[Any]) -> tuple[State, Metrics]:
    for changes, more in results:
        state, metrics = state._replace(**changes), metrics | more
    return state, metrics

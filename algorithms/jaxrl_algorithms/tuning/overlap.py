"""Runs the independent parts of a training step, such as fitting each network, on a core each.

XLA on a CPU runs the loops of one program in turn even when they are independent, as they share
its scratch memory. Separate programs, called from threads, do overlap. So the traced step is cut
into programs along `dataflow.stage_numbers`, and an algorithm needs to do nothing for it.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, jaxpr_as_fun

from jaxrl_algorithms.resources import cores
from jaxrl_algorithms.tuning import dataflow, parallel


class _Stage(NamedTuple):
    """A program, and the places of its arguments and results in a table of arrays."""

    call: Callable[..., Any]
    reads: list[int]
    writes: list[int]

    def start(self, table: dict[int, Any]) -> dict[int, Any]:
        return dict(zip(self.writes, self.call(*[table[i] for i in self.reads]), strict=True))

    def finish(self, table: dict[int, Any]) -> dict[int, Any]:
        return _ready(self.start(table))


def has_spare_cores(runs: int) -> bool:
    """Whether each of `runs` runs can have two cores or more."""
    return parallel.on_one_cpu() and 2 * runs <= cores()


def can_overlap(step: Any) -> bool:
    """Whether a traced step has parts that are long enough to overlap, and no side effects."""
    return not step.effects and dataflow.stage_numbers(step.jaxpr)[1] > 1


def overlapped(step: Any, shapes: Any) -> Callable[[Any, int], tuple[Any, Any]]:
    """Compile a step that `can_overlap`.

    Args:
        step, shapes: what `jax.make_jaxpr(agent.step, return_shape=True)` returns.

    Returns:
        A host function of (state, iterations), which destroys `state`. It gives the new state,
        and NumPy metrics of shape (iterations,).
    """
    first, *branches, last = _compile_stages(step)
    state_structure, metrics_structure = map(jax.tree.structure, shapes)
    size = len(step.jaxpr.invars)
    metrics = range(size, len(step.jaxpr.outvars))  # their places in the table

    def iterate(state: Any, iterations: int) -> tuple[Any, Any]:
        table, history = dict(enumerate(jax.tree.leaves(state))), []
        with ThreadPoolExecutor(len(branches) - 1) as threads:
            for _ in range(iterations):
                # Calls whose arguments are not ready yet would all start on one thread.
                table = first.finish(table)
                others = [threads.submit(branch.finish, table) for branch in branches[1:]]
                mine = branches[0].start(table)
                early = {i: np.asarray(table[i]) for i in metrics if i in table}  # while they work
                for values in (_ready(mine), *(f.result() for f in others)):
                    table |= values
                if last.writes:
                    table |= last.start(table)
                history.append([early[i] if i in early else np.asarray(table[i]) for i in metrics])
        columns = [np.stack(column) for column in zip(*history, strict=True)]
        state = jax.tree.unflatten(state_structure, [table[i] for i in range(size)])
        return state, jax.tree.unflatten(metrics_structure, columns)

    return iterate


def _ready(values: dict[int, Any]) -> dict[int, Any]:
    jax.block_until_ready(next(iter(values.values()), None))  # a program's results come together
    return values


def _compile_stages(step: Any) -> list[_Stage]:
    """The first stage reads a state from the table's first places. The step's results go there."""
    jaxpr = step.jaxpr
    numbers, branches = dataflow.stage_numbers(jaxpr)
    stages = range(branches + 2)
    equations = [[e for e, n in zip(jaxpr.eqns, numbers, strict=True) if n == s] for s in stages]
    maker = dict.fromkeys(jaxpr.invars, 0)
    maker |= {x: stage for stage in stages for e in equations[stage] for x in e.outvars}

    def made_in(x: Any) -> int:
        return 0 if isinstance(x, Literal) else maker.get(x, 0)

    def arguments(stage: int) -> list[Any]:
        used = dataflow.variables(x for e in equations[stage] for x in e.invars)
        return [x for x in dict.fromkeys(used) if maker.get(x, stage) != stage]

    # The first stage updates the state in place, so it hands on the leaves that it leaves alone.
    left = [old for old, new in zip(jaxpr.invars, jaxpr.outvars, strict=False) if made_in(new)]
    passed = dict.fromkeys([*left, *(x for stage in stages[1:] for x in arguments(stage))])
    results = set(dataflow.variables(jaxpr.outvars))
    contents = [*jaxpr.outvars, *(x for x in passed if x not in results)]
    place = {id(x): i for i, x in enumerate(contents)}
    grain = dataflow.grain(jaxpr)

    def compile_stage(stage: int) -> _Stage:
        inputs = arguments(stage) if stage else jaxpr.invars
        reads = [place[id(x)] if stage else i for i, x in enumerate(inputs)]
        writes = [i for i, x in enumerate(contents) if made_in(x) == stage]
        part = jaxpr.replace(
            invars=inputs, outvars=[contents[i] for i in writes], eqns=equations[stage]
        )
        function = parallel.jit(
            jaxpr_as_fun(step.replace(jaxpr=part)),
            # With no core to spare, a branch would only wait for the kernels that it shared out.
            grain="fine" if stage and cores() <= branches else grain,
            donate_argnums=() if stage else reads,
        )
        shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in inputs]
        return _Stage(function.lower(*shapes).compile() if writes else lambda *_: (), reads, writes)

    return parallel.run_blocks(compile_stage, stages)

"""Runs a recorded computation in JAX.

Numbers are laid out as rows, (numbers, batch), so that each operation is one loop over the batch.
On a CPU this module also decides which results are stored, and which loops are compiled together.
Those choices change the speed, and no result beyond its rounding.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.experimental.xla_metadata import set_xla_metadata

from jaxrl_algorithms.tuning.control import on_cpu
from jaxrl_assist.physics import elementary
from jaxrl_assist.physics.symbolic import CONDITIONS, Computation

# These were chosen with `python -m benchmarks musculoskeletal`.
MAX_BLOCK = 352  # environments whose intermediate results fit a core's cache together
BLOCK_MULTIPLE = 32  # LLVM does not vectorise shorter loops, and is slow to compile them
LOOPS_IN_A_PIECE = 300  # the time to compile a function grows faster than its length
STORE_COST, LOAD_COST = 10, 2  # in additions; a result that is stored also needs a loop of its own

NEVER_REPEATED = frozenset({"divide", "sqrt", "exp", "stack"})  # by XLA
LOADS = ("input", "row")
COSTS = {"constant": 0.5, "sin": 12, "cos": 12, "arcsin": 30, "arctan2": 30}
COSTS |= dict.fromkeys(LOADS, LOAD_COST)
TRANSLATIONS: dict[str, Callable[..., Array]] = {
    "add": lax.add,
    "subtract": lax.sub,
    "multiply": lax.mul,
    "divide": lax.div,
    "negative": lax.neg,
    "absolute": lax.abs,
    # These two pass on a NaN in their first argument only, which makes each one instruction.
    "minimum": lambda a, b: lax.select(lax.lt(b, a), b, a),
    "maximum": lambda a, b: lax.select(lax.gt(b, a), b, a),
    "sqrt": lax.sqrt,
    "exp": lax.exp,
    "sin": elementary.sin,
    "cos": elementary.cos,
    "arcsin": elementary.arcsin,
    "arctan2": elementary.arctan2,
    "less": lax.lt,
    "less_equal": lax.le,
    "logical_and": lax.bitwise_and,
    "logical_or": lax.bitwise_or,
    "logical_not": lax.bitwise_not,
    "where": lax.select,
}


def run_rows(computation: Computation, *rows: Array, repeat: int = 1) -> Array:
    """Run a computation on a batch, inside a function that `over_blocks` maps.

    Args:
        rows: (numbers, batch) for each of its arguments, all of one float type.
        repeat: how many times. Each result is the first argument of the next time.

    Returns:
        (numbers of the result, batch).
    """
    (_, batch), dtype = rows[0].shape, rows[0].dtype
    if not computation.results:
        return jnp.zeros((0, batch), dtype)
    stored = _worth_storing(computation) if on_cpu() else set()

    def once(_: Any, first: Array) -> Array:
        arguments = first, *rows[1:]
        values: dict[int, Array] = {}
        for piece in _pieces(computation, stored):
            run = functools.partial(_translate, computation, stored, piece, batch, dtype)
            # XLA cannot compile a piece as one function if it is given an array that it ignores.
            given = {x: values[x] for x in piece.takes}, {x: arguments[x] for x in piece.reads}
            values |= _as_one_function(run, *given) if on_cpu() else run(*given)
        return lax.concatenate([values[place] for place in computation.results], 0)

    return once(0, rows[0]) if repeat == 1 else lax.fori_loop(0, repeat, once, rows[0])


def over_blocks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of rows take and return matrices, whose first axis is the batch.

    A CPU takes a block of environments at a time. An axis that `vmap` adds joins the batch.

    Args:
        function: maps arrays (numbers, batch) to a pytree of such arrays.
    """

    def on_block(block: Any) -> Any:
        return jax.tree.map(jnp.transpose, function(*map(jnp.transpose, block)))

    @custom_vmap
    def mapped(*matrices: Array) -> Any:
        if not on_cpu():
            return on_block(matrices)
        batch = len(matrices[0])
        count = math.ceil(batch / MAX_BLOCK)
        size = math.ceil(batch / count / BLOCK_MULTIPLE) * BLOCK_MULTIPLE
        padded = (jnp.pad(x, ((0, count * size - batch), (0, 0))) for x in matrices)
        results = lax.map(on_block, [x.reshape(count, size, x.shape[1]) for x in padded])
        return jax.tree.map(lambda x: lax.collapse(x, 0, 2)[:batch], results)

    @mapped.def_vmap
    def merge_axes(size: int, batched: Any, *matrices: Array) -> Any:
        full = [
            x if b else lax.broadcast(x, (size,)) for x, b in zip(matrices, batched, strict=True)
        ]
        results = mapped(*(lax.collapse(x, 0, 2) for x in full))
        results = jax.tree.map(lambda x: x.reshape(*full[0].shape[:2], x.shape[1]), results)
        return results, jax.tree.map(lambda _: True, results)

    return mapped


class _Piece(NamedTuple):
    """Part of a computation. Values are named by the places of their instructions."""

    reads: list[int]  # which of the computation's arguments
    takes: list[int]  # from earlier pieces
    computes: list[int]
    gives: list[int]  # to later pieces, or as results


def _pieces(computation: Computation, stored: set[int]) -> list[_Piece]:
    ends, wanted, pieces = sorted(stored), set(computation.results), []
    # A stack is a piece by itself, or XLA would join it to its neighbours in a loop of branches.
    stacks = [i for i, x in enumerate(ends) if computation.instructions[x].operation == "stack"]
    cuts = sorted({0, len(ends), *stacks, *(index + 1 for index in stacks)})
    starts = [x for a, b in itertools.pairwise(cuts) for x in range(a, b, LOOPS_IN_A_PIECE)]
    for start in reversed(starts or [0]):
        earlier = set(ends[:start])
        gives, reads, takes, computes = wanted - earlier, set(), set(), set()
        waiting = list(gives)
        while waiting:
            if (place := waiting.pop()) in earlier:
                takes.add(place)
            elif place not in computes:
                operation, args, detail = computation.instructions[place]
                computes.add(place)
                reads |= {detail[0]} if operation == "input" else set()
                waiting += args
        pieces.append(_Piece(*map(sorted, (reads, takes, computes, gives))))
        wanted = wanted - gives | takes
    return pieces[::-1]


def _as_one_function(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, with a hint that XLA compile all its loops as one function.

    Otherwise the runtime launches each loop apart, which takes longer than the loop. The hint is
    undocumented, and the benchmark shows whether it still works.
    """

    @jax.jit
    def piece(*args: Any) -> Any:
        with set_xla_metadata(inlineable=None, xla_cpu_small_call=None):
            return function(*args)

    with set_xla_metadata(inlineable="false", xla_cpu_small_call="true"):
        return piece(*args)


def _translate(
    computation: Computation,
    stored: set[int],
    piece: _Piece,
    batch: int,
    dtype: Any,
    taken: dict[int, Array],
    arguments: dict[int, Array],
) -> dict[int, Array]:
    """Compute one piece. Every value is (1, batch), or (stacked scalars, batch)."""
    values = dict(taken)
    for place in piece.computes:
        operation, places, detail = computation.instructions[place]
        args = [values[x] for x in places]
        if operation == "input":
            value = lax.slice_in_dim(arguments[detail[0]], *detail[1:])
        elif operation == "constant":
            column = np.array(detail, dtype)
            value = lax.broadcast_in_dim(column, (column.size, batch), range(column.ndim))
        elif operation == "stack":
            value = lax.concatenate(args, 0)
        elif operation == "row":
            value = lax.slice_in_dim(args[0], detail, detail + 1)
        else:
            shape = max(x.shape for x in args)
            value = TRANSLATIONS[operation](*(lax.broadcast_in_dim(x, shape, (0, 1)) for x in args))
        if place in stored and operation not in NEVER_REPEATED:
            # XLA repeats cheap operations in every loop that needs them, but never a division.
            # Only LLVM, which comes after it, sees that this one is by 1.
            one = lax.select(lax.lt(value, value), lax.full_like(value, 2), lax.full_like(value, 1))
            value = lax.div(value, one)
        values[place] = value
    return {place: values[place] for place in piece.gives}


def _worth_storing(computation: Computation) -> set[int]:
    """The instructions that get a loop of their own. The rest join each loop that needs them."""
    instructions, joined = computation.instructions, set(computation.results)
    joined.update(x for op, args, _ in instructions if op in ("stack", "row") for x in args)
    # Begin with a loop for each result that several loops need. A loop is named by its result.
    needed_by: list[set[int]] = [set() for _ in instructions]
    contents: dict[int, set[int]] = {}
    readers: dict[int, set[int]] = {}
    for place, (operation, args, _) in reversed(list(enumerate(instructions))):
        loops = needed_by[place]
        cheap = operation in CONDITIONS or operation in (*LOADS, "constant", "negative")
        if (len(loops) > 1 or place in joined or operation in NEVER_REPEATED) and not cheap:
            readers[place], contents[place] = loops, set()
        for loop in loops:
            contents[loop].add(place)
        for arg in args if operation != "row" else ():
            needed_by[arg] |= {place} if place in contents else loops

    def cost(places: set[int]) -> float:
        names = ("input" if x in contents else instructions[x].operation for x in places)
        return sum(COSTS.get(name, 1) for name in names)

    # Then dissolve each loop whose work costs less to repeat in its readers than to store and load.
    for place in 2 * sorted(contents.keys() - joined):
        if place not in contents or instructions[place].operation in NEVER_REPEATED:
            continue
        own, itself = contents[place], COSTS.get(instructions[place].operation, 1)
        repeated = sum(cost(own - contents[loop]) + itself - LOAD_COST for loop in readers[place])
        if repeated < cost(own) + itself + STORE_COST:
            for loop in readers[place]:
                contents[loop] |= own
            for source in own & contents.keys():
                readers[source] = readers[source] - {place} | readers[place]
            del contents[place]
    return set(contents)

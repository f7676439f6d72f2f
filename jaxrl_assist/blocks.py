"""One function over many runs, in equal blocks that fit memory and keep every core busy."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.resources import cores
from jaxrl_algorithms.tuning import parallel

MAX_SEEDS = 1_000_000
BLOCKS_PER_CORE = 8  # so that runs of unequal length even out, and Ctrl-C is prompt


def plan(runs: int, most: int, per_core: int = BLOCKS_PER_CORE) -> int:
    """A block size of at most `most` that shares `runs` evenly among the cores or devices."""
    if parallel.on_one_cpu():
        return math.ceil(runs / (cores() * max(per_core, math.ceil(runs / (cores() * most)))))
    size, devices = math.ceil(runs / math.ceil(runs / most)), jax.local_device_count()
    return size if most < devices else min(math.ceil(size / devices), most // devices) * devices


def in_blocks(
    call: Callable[[Any], Any],
    rows: Any,
    size: int,
    *,
    threads: bool = True,
    done: Callable[[slice, Any], Any] = lambda rows, result: None,
) -> Any:
    """`call` on each `size` rows of the pytree `rows`, with its results joined as NumPy arrays.

    The last block is filled up with copies of the last row, so that one shape serves them all.

    Args:
        call: from leaves (size, ...) to leaves (size, ...).
        threads: run the blocks on a thread for each core, and not in turn.
        done: is given each block's place among the rows, and its result.
    """
    runs = len(jax.tree.leaves(rows)[0])

    def one(start: int) -> Any:
        index = np.minimum(np.arange(start, start + size), runs - 1)
        result = jax.device_get(call(jax.tree.map(lambda x: x[index], rows)))
        result = jax.tree.map(lambda x: x[: runs - start], result)
        done(slice(start, start + size), result)
        return result

    starts = range(0, runs, size)
    results = parallel.run_blocks(one, starts) if threads else [one(start) for start in starts]
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


@functools.lru_cache(maxsize=32)
def over_runs(function: Callable[..., Any], *static: Any, lockstep: bool = False) -> Any:
    """Compile `function(*static, shared, row)` as a function of `shared` and a block of rows."""

    def block(shared: Any, rows: Any) -> Any:
        return parallel.map_runs(lambda row: function(*static, shared, row), lockstep)(rows)

    return parallel.jit(block)


def seed_numbers(first: int, count: int) -> np.ndarray:
    """`count` seeds from `first` on. Run i draws from `jax.random.key(first + i)`."""
    if not 1 <= count <= MAX_SEEDS:
        raise ValueError(f"seeds must be from 1 to {MAX_SEEDS:,}, got {count:,}")
    if not 0 <= first <= 2**31 - count:
        raise ValueError(f"seeds must lie from 0 to 2^31 - 1, got {first} to {first + count - 1}")
    return np.arange(first, first + count, dtype=np.int32)

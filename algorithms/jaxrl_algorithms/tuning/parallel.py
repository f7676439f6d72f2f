"""Compiling for speed, and many runs at once over cores and devices.

Runs are cut into equal blocks. One compiled function serves every block, and threads keep the
cores busy with them: a compiled call releases the interpreter lock.
"""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import jax
from jax.sharding import Mesh, PartitionSpec

from jaxrl_algorithms.resources import cores
from jaxrl_algorithms.tuning.control import on_cpu

Block = TypeVar("Block")
Result = TypeVar("Result")

QUICK_TO_RUN = {
    "xla_cpu_prefer_vector_width": 512,
    # The default order hands kernels of a microsecond to other threads, which takes far longer.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
QUICK_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0}
# What changes in QUICK_TO_RUN with a program's `dataflow.grain`; None restores the default.
GRAINS: dict[str | None, dict[str, Any]] = {
    None: {},
    # XLA misjudges a few kernels of a microsecond as worth sharing among threads.
    "fine": {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"},
    # The default order interleaves independent networks, so each core can be given one.
    "coarse": {"xla_cpu_scheduler_type": None},
}


def jit(
    function: Callable[..., Any], *, once: bool = False, grain: str | None = None, **options: Any
) -> Any:
    """`jax.jit` with the compiler options that suit training. For the outermost call only.

    Args:
        once: compile sooner to slower code, for what runs once, such as `init`.
        grain: the size of the function's kernels, from `dataflow.grain`.
        options: those of `jax.jit`.
    """
    wanted: dict[str, Any] = QUICK_TO_COMPILE if once else QUICK_TO_RUN | GRAINS[grain]
    tuning = {name: x for name, x in wanted.items() if x is not None and _offered(name, x)}
    return jax.jit(function, compiler_options=tuning, **options)


@functools.cache
def _offered(name: str, value: Any) -> bool:
    """Whether this is a CPU whose compiler has the option: they come and go between versions."""
    if not on_cpu():
        return False

    def probe() -> tuple[()]:
        return ()

    probe.__name__ = name  # so that a log of compilations tells the probes apart
    try:
        jax.jit(probe, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def on_one_cpu() -> bool:
    """Whether the only device is a CPU, whose cores threads must fill."""
    return on_cpu() and jax.local_device_count() == 1


def block_size(runs: int, lockstep: bool = False) -> int:
    """How many of `runs` go in a block. Runs on one bridge step in `lockstep`."""
    return 1 if on_one_cpu() and not lockstep else runs


def map_runs(function: Callable[..., Any], lockstep: bool = False) -> Callable[..., Any]:
    """`function` over the leading axis of all its arguments, sharded over the devices.

    An accelerator takes its share of the runs together, under `vmap`, as do runs in `lockstep`.
    A CPU is faster taking them in turn.

    Returns:
        A function whose arguments and results have leaves of shape (runs, ...).
    """

    def on_one_device(*args: Any) -> Any:
        if _runs(args) == 1:
            result = function(*jax.tree.map(lambda x: x[0], args))
            return jax.tree.map(lambda x: x[None], result)
        if lockstep or not on_cpu():
            return jax.vmap(function)(*args)
        return jax.lax.map(lambda row: function(*row), args)

    def mapped(*args: Any) -> Any:
        devices = jax.local_devices()
        count = max(n for n in range(1, len(devices) + 1) if _runs(args) % n == 0)
        if lockstep or count == 1:
            return on_one_device(*args)
        mesh, split = Mesh(devices[:count], ("runs",)), PartitionSpec("runs")
        return jax.shard_map(
            on_one_device, mesh=mesh, in_specs=split, out_specs=split, check_vma=False
        )(*args)

    return mapped


def run_blocks(function: Callable[[Block], Result], blocks: Iterable[Block]) -> list[Result]:
    """Call `function` on each block, a thread a core, and wait for the results."""
    threads, config = ThreadPoolExecutor(cores()), cast(Any, jax.config)
    x64, precision = config.jax_enable_x64, config.jax_default_matmul_precision

    def call(block: Block) -> Result:
        # JAX keeps the settings of a `with` block for each thread apart.
        with (
            jax.enable_x64(x64),
            jax.default_matmul_precision(precision),
        ):
            return jax.block_until_ready(function(block))

    try:
        return list(threads.map(call, blocks))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _runs(args: Any) -> int:
    return len(jax.tree.leaves(args)[0])

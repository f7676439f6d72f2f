"""An agent compiled for the host loop. This is the one place where training applies its tuning."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.agent import Agent, Metrics, State
from jaxrl_algorithms.resources import free_device_bytes
from jaxrl_algorithms.tuning import dataflow, overlap, parallel
from jaxrl_algorithms.tuning.control import inlined
from jaxrl_assist.environments.registry import bridge_of

MAX_CHUNK = 1024  # iterations in one call
CHUNK_SECONDS = 0.5  # of work between two looks at the results
COPY_LIMIT = 8 << 20  # bytes of a state beyond which a chunk updates it in place


class Initialiser(NamedTuple):
    """The functions that begin a block of runs. Arguments and results have a leading axis of runs.

    Attributes:
        init: (seeds, run ids, configs) to states.
        restart: (states, run ids) to states.
        like: the shapes of one run's state.
        traced: `init`, traced; its `out_info` has the shapes of the block.
    """

    init: Callable[..., State]
    restart: Callable[..., State]
    like: State
    traced: Any


class Program(NamedTuple):
    """An agent compiled for blocks of runs.

    Attributes:
        chunk: (states, iterations) to the states after them, their metrics (runs, at least
            iterations), and whether each run is still finite.
        donates: whether `chunk` destroys the states that it is given.
    """

    start: Initialiser
    chunk: Callable[..., tuple[State, Metrics, Any]]
    donates: bool


def initialiser(agent: Agent, block: int) -> Initialiser:
    """Trace `agent`'s `init` for blocks of `block` runs, which must fit in memory."""

    def init(seed: Array, run: Array, config: Any) -> State:
        return agent.init(jax.random.key(seed), run, config)

    lockstep, ids = bool(bridge_of(agent.env)), np.arange(block, dtype=np.int32)
    inits = parallel.jit(parallel.map_runs(init, lockstep), once=True)
    configs = jax.tree.map(lambda x: np.full(block, x, np.float32), agent.config)
    traced = inits.trace(ids, ids, configs)
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), traced.out_info)
    check_memory(like, block)
    restart = parallel.jit(parallel.map_runs(agent.restart, lockstep), once=True)
    return Initialiser(inits, restart, like, traced)


@lru_cache(maxsize=4)
def program(agent: Agent, block: int, spare_cores: bool = False) -> Program:
    """Compile `agent.step` for blocks of `block` runs. One chunk serves any number of iterations.

    With `spare_cores`, which needs a block of one, the independent parts of a step overlap.
    """
    parts = [name for name in ("act", "observe", "update") if agent.was_replaced(name)]
    if parts and not agent.was_replaced("step"):
        raise ValueError(f"this agent's step does not run its replaced {parts[0]}: replace both")
    start, lockstep = initialiser(agent, block), bool(bridge_of(agent.env))
    step = inlined(lambda state: agent.step(state))
    traced, shapes = jax.make_jaxpr(step, return_shape=True)(start.like)
    if spare_cores and overlap.can_overlap(traced):
        return Program(start, _overlapped_chunk(agent, start, traced, shapes), False)

    def chunk(state: State, iterations: Array) -> tuple[State, Metrics, Array]:
        def iterate(i: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            state, metrics = step(carry[0])
            return state, jax.tree.map(lambda column, x: column.at[i].set(x), carry[1], metrics)

        empty = {name: jnp.zeros(MAX_CHUNK, x.dtype) for name, x in shapes[1].items()}
        state, metrics = jax.lax.fori_loop(0, iterations, iterate, (state, empty))
        numbers = jnp.concatenate([x.ravel() for x in watched(agent, state, metrics)])
        return state, metrics, jnp.isfinite(numbers).all()

    def chunks(states: State, iterations: Array) -> Any:
        return parallel.map_runs(lambda state: chunk(state, iterations), lockstep)(states)

    # A bridge can fail in mid-chunk, so there the state before it must survive.
    donates = not lockstep and state_bytes(start.like) > COPY_LIMIT
    grain = dataflow.grain(traced.jaxpr)
    compiled = parallel.jit(chunks, grain=grain, donate_argnums=0 if donates else ())
    compile_with(start.traced, compiled, np.int32(0))
    return Program(start, compiled, donates)


def _overlapped_chunk(agent: Agent, start: Initialiser, step: Any, shapes: Any) -> Any:
    jobs = [
        lambda: overlap.overlapped(step, shapes),
        lambda: start.traced.lower().compile(),
        lambda: pick.lower(start.traced.out_info, 0).compile(),
        lambda: stack.lower([start.like]).compile(),
    ]
    iterate, *_ = parallel.run_blocks(lambda job: job(), jobs)

    def chunk(states: State, iterations: Array) -> Any:
        state, metrics = iterate(pick(states, 0), int(iterations))
        finite = all(np.isfinite(x).all() for x in watched(agent, state, metrics))
        return stack([state]), {name: x[None] for name, x in metrics.items()}, np.array([finite])

    return chunk


def compile_with(init: Any, function: Any, *args: Any) -> None:
    """Compile a traced `init`, and beside it a jitted `function` of its states and `args`."""
    if jax.local_device_count() == 1:
        lowerings = [lambda: function.lower(init.out_info, *args), init.lower]
        parallel.run_blocks(lambda lower: lower().compile(), lowerings)
    else:  # only the compiled `init` knows how the states are sharded
        states = init.lower().compile().out_info
        spread = any(x.sharding.num_devices > 1 for x in jax.tree.leaves(states))
        function.lower(states if spread else init.out_info, *args).compile()


def watched(agent: Agent, state: State, metrics: Metrics) -> list[Array]:
    """The numbers that stay finite unless a run has diverged."""
    losses = [x for name, x in metrics.items() if not name.startswith("episode_")]
    return losses + jax.tree.leaves(agent.policy(state))


def next_chunk(iterations: int, took: float, seconds: float = CHUNK_SECONDS) -> int:
    """The iterations that fill `seconds`, if the last chunk's `iterations` `took` so many."""
    return int(np.clip(iterations * seconds / took, 1, min(16 * iterations, MAX_CHUNK)))


def check_memory(like: State, runs: int) -> None:
    """Raise a MemoryError unless `runs` states with the shapes of `like` fit on the devices."""
    accelerators = 1 if jax.default_backend() == "cpu" else math.gcd(runs, jax.local_device_count())
    need, free = runs * state_bytes(like), accelerators * free_device_bytes()
    if need > free:
        who = "one run needs" if runs == 1 else f"{runs} seeds need"
        raise MemoryError(f"{who} {need / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free")


def state_bytes(state: State) -> int:
    """The size of a state's arrays, or of those whose shapes it holds."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))


@jax.jit
def pick(states: State, index: int) -> State:
    """One run of a block."""
    return jax.tree.map(lambda x: x[index], states)


@jax.jit
def stack(states: list[State]) -> State:
    """A block of runs."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)

"""The compiled functions that the host loop calls, each on a block of runs."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jax import Array

from jaxrl_algorithms.agent import Agent, Metrics, State
from jaxrl_algorithms.tuning import parallel, stages
from jaxrl_assist.environments.registry import bridge_of

MAX_CHUNK = 1024  # iterations in one call
CHUNK_SECONDS = 0.5  # of work between two looks at the results
COPY_LIMIT = 8 << 20  # bytes of a state beyond which a chunk updates it in place


class Start(NamedTuple):
    """What begins a block of runs, however they go on."""

    init: Callable[..., State]
    restart: Callable[..., State]
    like: State
    traced: Any  # `init`; its `out_info` has the shapes of the block


class Program(NamedTuple):
    """Arguments and results have a leading axis of runs, apart from the number of iterations."""

    init: Callable[..., State]  # of (seeds, run ids, configs)
    restart: Callable[..., State]  # of (states, run ids)
    chunk: Callable[
        ..., tuple[State, Metrics, Array]
    ]  # of (states, iterations); last: is it finite
    like: State  # the shapes of one run's state
    donates: bool  # `chunk` destroys the state that it is given


def start(agent: Agent, block: int) -> Start:
    def init(seed: Array, run: Array, config: Any) -> State:
        return agent.init(jax.random.key(seed), run, config)

    lockstep, ids = bool(bridge_of(agent.env)), np.arange(block, dtype=np.int32)
    inits = parallel.jit(parallel.map_runs(init, lockstep), once=True)
    traced = inits.trace(ids, ids, configs(agent.config, block))
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), traced.out_info)
    restart = parallel.jit(parallel.map_runs(agent.restart, lockstep), once=True)
    return Start(inits, restart, like, traced)


@lru_cache(maxsize=4)
def program(agent: Agent, block: int, overlap: bool = False) -> Program:
    """Compile `agent` for blocks of `block` runs. One chunk serves any number of iterations.

    With `overlap`, which needs `stages.can_overlap`, a run takes a core for each of its branches.
    """
    lockstep = bool(bridge_of(agent.env))

    def chunk(state: State, iterations: Array) -> tuple[State, Metrics, Array]:
        def iterate(i: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            state, metrics = agent.step(carry[0])
            return state, jax.tree.map(lambda column, x: column.at[i].set(x), carry[1], metrics)

        _, shapes = jax.eval_shape(agent.step, state)
        empty = {name: jnp.zeros(MAX_CHUNK, x.dtype) for name, x in shapes.items()}
        state, metrics = jax.lax.fori_loop(0, iterations, iterate, (state, empty))
        numbers = jnp.concatenate([x.ravel() for x in watched(agent, state, metrics)])
        return state, metrics, jnp.isfinite(numbers).all()

    def chunks(states: State, iterations: Array) -> Any:
        return parallel.map_runs(lambda state: chunk(state, iterations), lockstep)(states)

    inits, restart, like, traced = start(agent, block)
    if overlap:
        jobs = [lambda: stages.overlapped(agent, traced.out_info), lambda: traced.lower().compile()]
        iterate, _ = parallel.run_blocks(lambda job: job(), jobs)

        def overlapped(states: State, iterations: Array) -> Any:
            states, metrics = iterate(states, int(iterations))
            finite = all(np.isfinite(x).all() for x in watched(agent, states, metrics))
            return states, metrics, np.array([finite])

        return Program(inits, restart, overlapped, like, False)
    # A bridge can fail in mid-chunk, so there the state before it must survive.
    donates = not lockstep and state_bytes(like) > COPY_LIMIT
    compiled = parallel.jit(chunks, grain=agent.grain, donate_argnums=0 if donates else ())
    compile_with(traced, compiled, np.int32(0))
    return Program(inits, restart, compiled, like, donates)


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
    """Raise a MemoryError unless `runs` states with the shapes of `like` fit in free memory."""
    need, free = runs * state_bytes(like), psutil.virtual_memory().available
    if need > free:
        who = "one run needs" if runs == 1 else f"{runs} seeds need"
        raise MemoryError(f"{who} {need / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free")


def configs(config: Any, block: int) -> Any:
    return jax.tree.map(lambda x: np.full(block, x, np.float32), config)


def state_bytes(state: State) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(state))


@jax.jit
def pick(states: State, index: int) -> State:
    """One run of a block."""
    return jax.tree.map(lambda x: x[index], states)


@jax.jit
def stack(states: list[State]) -> State:
    """A block of runs."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)

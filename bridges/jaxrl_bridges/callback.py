"""A worker pool as an `Env`: the one place where compiled code calls the host."""

import contextlib
import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jax.typing import ArrayLike

from jaxrl_algorithms.env import Box, Discrete, Obs, Step, in_evaluation, renumbered
from jaxrl_bridges.pool import Pool
from jaxrl_bridges.recipe import Source
from jaxrl_bridges.spaces import Plain

# A run's episodes take consecutive seeds from a random start below SEED_SPAN. Training adds
# 2 * SEED_SPAN, so evaluation never meets its seeds, and all of them fit an int32.
SEED_SPAN = 2**29


class BridgeState(NamedTuple):
    """A handle on one run's simulators, whose real state is in the workers."""

    run: Array  # whose simulators these are
    ticket: Array  # numbers the call that made this state; only a run's newest state may step

    def only(self, active: Array) -> "PartialState":
        """The same state, from which a step moves only the `active` (num_envs,) simulators."""
        return PartialState(*self, active)


class PartialState(NamedTuple):
    """A `BridgeState` whose next step moves only some of the simulators."""

    run: Array
    ticket: Array
    active: Array  # the rows of the other simulators come back invalid


class Bridge:
    """`runs` x `num_envs` simulators; `reset(key, run)` claims those of one run.

    Under `vmap` all runs share one host call a step. As a context manager it stops the workers,
    and raises a simulator's own error in place of JAX's report of it. `options` are the Pool's.
    """

    has_effects = True

    def __init__(self, source: Source, num_envs: int, runs: int = 1, **options: Any) -> None:
        if min(num_envs, runs) < 1:
            raise ValueError(f"num_envs and runs must be at least 1, got {num_envs} and {runs}")
        self.num_envs, self.runs = num_envs, runs
        self.pool = Pool(source, runs * num_envs, **options)
        self.observation_space = _space(self.pool.layout.observation_space)
        self.action_space = _within(self.pool.layout.action_space)
        self.time_limit = self.pool.time_limit
        self._host = _Host(self.pool, runs)

    def reset(self, key: Array, run: ArrayLike = 0) -> tuple[BridgeState, Obs]:
        first = 0 if in_evaluation() else 2 * SEED_SPAN
        seed = first + jax.random.randint(key, (), 0, SEED_SPAN, jnp.int32)
        state, step = self._call(self._host.reset, jnp.asarray(run, jnp.int32), seed)
        return state, step.obs

    def step(self, state: BridgeState | PartialState, action: Array) -> tuple[BridgeState, Step]:
        wanted = (self.num_envs, *self.action_space.shape)
        if jnp.shape(action) != wanted:
            raise ValueError(f"actions must have shape {wanted}, got {jnp.shape(action)}")
        action = jnp.asarray(renumbered(self.action_space, action, -1), jnp.float32)
        state, step = self._call(self._host.step, *state[:2], action, *state[2:])
        return state, step.as_scored()

    def read(self, rows: Any) -> Step:
        """The `Step` that the pool's `rows` hold, in the numbering of the simulator's spaces."""
        step = Step(**self.pool.layout.read(rows))
        obs, final_obs = (renumbered(self.observation_space, x, +1) for x in step[:2])
        return step._replace(obs=obs, final_obs=final_obs)

    def render(self, state: Any) -> np.ndarray:
        """A picture of the first simulator. It needs `workers=0` and `render_mode="rgb_array"`."""
        jax.block_until_ready(state)
        return self.pool.render()

    @property
    def frame_rate(self) -> float | None:
        """The simulator's `render_fps`, which is known only if it runs in this process."""
        with contextlib.suppress(ValueError):
            return self.pool.metadata.get("render_fps")
        return None

    def interrupt(self) -> None:
        """Make compiled code that is stepping the simulators fail soon. Safe from any thread."""
        self.pool.interrupted = True
        with self._host.lock:
            self._host.tickets[:] = 0
            self.pool.interrupted = False

    @contextlib.contextmanager
    def own_errors(self) -> Iterator[None]:
        """JAX turns an exception in a callback into text; this raises the exception itself."""
        self._host.error = None
        try:
            yield
        except Exception as error:
            self._raise_original(error)
            raise

    def close(self) -> None:
        self.interrupt()
        with self._host.lock:
            self.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            self._raise_original(error)
        finally:
            self.close()

    def _raise_original(self, error: BaseException | None) -> None:
        original = self._host.error
        if original and original is not error and type(original).__name__ in str(error):
            raise original from None

    def _call(self, host: Callable[..., Any], run: Array, *args: Array) -> tuple[BridgeState, Step]:
        layout = self.pool.layout
        shapes = (
            jax.ShapeDtypeStruct((), jnp.uint32),
            jax.ShapeDtypeStruct((self.num_envs, layout.info.stop), jnp.float32),
        )
        call = call_in_place if jax.default_backend() == "cpu" else call_with_copies
        ticket, rows = call(self._host.guarded(host), shapes, run, *args)
        return BridgeState(run, ticket), self.read(rows)


class _Host:
    """The NumPy side. Arguments carry whatever leading axes `vmap` gave them. It calls no JAX."""

    def __init__(self, pool: Pool, runs: int) -> None:
        self.pool = pool
        self.lock = threading.RLock()
        self.error: BaseException | None = None
        self.tickets = np.zeros(runs, np.uint32)  # 0: nobody may step this run
        self._issued = 0
        self._ids = np.arange(pool.num_envs).reshape(runs, -1)

    def guarded(self, method: Callable[..., np.ndarray]) -> Callable[..., Any]:
        def call(run: np.ndarray, *args: np.ndarray) -> tuple[int, np.ndarray]:
            with self.lock:
                try:
                    runs = self._checked(run.ravel())
                    rows = method(runs, *args)
                except BaseException as error:
                    self.error = error
                    raise
                self.tickets[runs] = self._issued = self._issued % (2**32 - 1) + 1
                return self._issued, rows.reshape(*run.shape, -1, rows.shape[-1])

        return call

    def reset(self, runs: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        self.tickets[runs] = 0
        for run, seed in zip(runs, seeds.ravel().tolist(), strict=True):
            self.pool.send_reset(seed, self._ids[run])
        return self.pool.recv(self._ids[runs].ravel())

    def step(
        self,
        runs: np.ndarray,
        tickets: np.ndarray,
        actions: np.ndarray,
        active: np.ndarray | None = None,
    ) -> np.ndarray:
        if self.tickets[runs].tolist() != tickets.ravel().tolist():
            raise ValueError(
                "this state is stale: its simulators have since been stepped, reset, interrupted "
                "or closed. Step the newest state, or restart from this one"
            )
        self.tickets[runs] = 0
        ids = self._ids[runs].ravel()
        actions = actions.reshape(len(ids), -1)
        if active is None or active.all():
            self.pool.send(actions, ids)
            return self.pool.recv(ids)
        rows, active = np.zeros((len(ids), self.pool.layout.info.stop), np.float32), active.ravel()
        if active.any():
            self.pool.send(actions[active], ids[active])
            rows[active] = self.pool.recv(ids[active])
        return rows

    def _checked(self, runs: np.ndarray) -> np.ndarray:
        listed = runs.tolist()
        if len(set(listed)) < len(listed) or min(listed) < 0 or max(listed) >= len(self.tickets):
            raise ValueError(
                f"each run needs an id of its own below runs={len(self.tickets)}, got {listed}: "
                "give `make` the number of runs, and `init` each run's id"
            )
        return runs


def call_in_place(host: Callable[..., Any], shapes: Any, *args: Array) -> Any:
    """Call `host` on the CPU's own buffers: several times cheaper than `io_callback`."""

    def fill(_: object, outputs: Any, *inputs: Any) -> None:
        for output, value in zip(outputs, host(*map(np.asarray, inputs)), strict=True):
            np.asarray(output)[...] = value

    return buffer_callback(fill, shapes, has_side_effect=True, vmap_method="broadcast_all")(*args)


def call_with_copies(host: Callable[..., Any], shapes: Any, *args: Array) -> Any:
    """Call `host` on copies of an accelerator's buffers, which NumPy cannot see.

    `args[0]` must be a scalar: under `vmap` its shape gives the batch axes.
    """

    @jax.custom_batching.custom_vmap
    def call(*args: Array) -> Any:
        batched = [jax.ShapeDtypeStruct(args[0].shape + s.shape, s.dtype) for s in shapes]

        def compute(*inputs: Any) -> Any:
            values = zip(host(*map(np.asarray, inputs)), batched, strict=True)
            return [np.full(s.shape, value, s.dtype) for value, s in values]

        return io_callback(compute, batched, *args)

    @call.def_vmap
    def call_once(size: int, is_batched: list[bool], *args: Array) -> Any:
        pairs = zip(args, is_batched, strict=True)
        outputs = call(*(x if batched else jax.lax.broadcast(x, (size,)) for x, batched in pairs))
        return outputs, [True] * len(outputs)

    return call(*args)


def _not_from_a_bridge(record: logging.LogRecord) -> bool:
    frames = traceback.walk_tb(record.exc_info[2]) if record.exc_info else ()
    return not any(frame.f_globals is globals() for frame, _ in frames)


# `io_callback` logs the traceback of every exception, Ctrl-C included. A bridge raises its own.
logging.getLogger("jax._src.callback").addFilter(_not_from_a_bridge)


def _space(plain: Plain) -> Any:
    if "parts" in plain:
        return {key: _space(part) for key, part in plain["parts"].items()}
    return Discrete(**plain) if "n" in plain else Box(plain["low"], plain["high"])


def _within(plain: Plain) -> Any:
    """The space of actions. Float32 bounds are rounded inwards, so a policy never passes them."""
    if "n" in plain:
        return _space(plain)
    box, exact = _space(plain), np.array([plain["low"], plain["high"]])
    low = np.where(box.low < exact[0], np.nextafter(box.low, box.high), box.low)
    return Box(low, np.where(box.high > exact[1], np.nextafter(box.high, low), box.high))

"""A batch of Gymnasium environments in worker processes that are replaced when they fail."""

import contextlib
import json
import logging
import math
import os
import time
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn, Self

import gymnasium as gym
import numpy as np

from jaxrl_bridges.pool.supervisor import TICK, Supervisor
from jaxrl_bridges.pool.transports import open_transport, parse_names
from jaxrl_bridges.recipe import Source
from jaxrl_bridges.workers.interface import SimulatorError
from jaxrl_bridges.workers.local import InlineWorker
from jaxrl_bridges.workers.simulators import DESCRIBE, RESET, STEP, STEP_ONLY, attach_command
from jaxrl_bridges.workers.table import (
    TERMINATED,
    TRUNCATED,
    VALID,
    Layout,
    anonymous_file,
    open_table,
)

log = logging.getLogger(__name__)

MAX_ENVS = 4096
MAX_WORKERS = 512
SLOW_RESET = 0.05  # seconds; from here on spares are worth their memory
SPARE_WORKERS = 16  # with spares, environments get a process each, up to this many
HEALTHY_STEPS = 1000  # without an episode's end, this many clear a worker's count of failures


def _whole_number(name: str, value: Any, low: int, high: int) -> int:
    number = np.asarray(value)
    if number.shape or number.dtype.kind not in "iuf" or not low <= value <= high or value % 1:
        raise ValueError(f"{name} must be a whole number from {low} to {high}, got {value!r}")
    return int(value)


class Pool:
    """`num_envs` environments that reset themselves. Use it as a context manager.

    Args:
        source: a Gymnasium id, or a function that builds one environment.
        num_envs: from 1 to 4,096.
        workers: processes that step; by default one a core. 0 runs everything in this process.
        spares: give each environment a second simulator, in a second process, that resets ahead.
            By default, where a reset is slow. A reset holds up the others in its process, so
            spares raise the default of `workers` to one an environment.
        timeout: seconds that one call to a simulator may take.
        max_failures: failures in a row, of one worker, that raise a SimulatorError.
        info_keys: numbers to read from `info`; by default those of a first step. Absent ones are 0.
            Give a list of names, or one string with commas between them.
        ray: run the workers as Ray actors: True for a Ray on this machine, or a cluster's address.
            None takes a stored run off Ray, and so sets its `ray_options` aside too.
        ray_options: Ray's own for each actor, such as `num_cpus` or `resources`.
        server: run the workers on the `jaxrl-assist serve` at this URL, or at several.
        options: for `source`.

    Attributes:
        layout: the spaces and `info_keys`; `layout.read` turns rows from `recv` into fields.
        options: those that the simulators are built with, including the ones that a server
            fixed. A server's paths and secrets are left out.
        time_limit: the simulator's `max_episode_steps`, or None.
        restarts: how many workers have been replaced.
        interrupted: set it from another thread to make a wait raise KeyboardInterrupt.
    """

    def __init__(
        self,
        source: Source,
        num_envs: int,
        *,
        workers: int | None = None,
        spares: bool | None = None,
        timeout: float = 60.0,
        max_failures: int = 5,
        info_keys: str | Collection[str] | None = None,
        ray: bool | str | None = False,
        ray_options: Mapping[str, Any] | None = None,
        server: str | Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        num_envs = _whole_number("num_envs", num_envs, 1, MAX_ENVS)
        workers = None if workers is None else _whole_number("workers", workers, 0, MAX_WORKERS)
        self._max_failures = _whole_number("max_failures", max_failures, 1, 10**18)
        if isinstance(timeout, bool) or not (
            isinstance(timeout, int | float | np.number) and timeout > 0
        ):
            raise ValueError(f"timeout must be a positive number of seconds, got {timeout!r}")
        if spares not in (None, True, False):
            raise ValueError(f"spares must be True, False or None, got {spares!r}")
        if (limit := options.get("max_episode_steps")) not in (None, -1):  # Gymnasium's "no limit"
            options["max_episode_steps"] = _whole_number("max_episode_steps", limit, 1, 10**18)
        keys = None if info_keys is None else parse_names("info_keys", info_keys)
        self.num_envs, self.restarts, self.interrupted = num_envs, 0, False
        with contextlib.ExitStack() as held:
            descriptor = anonymous_file()
            held.callback(os.close, descriptor)
            transport = open_transport(
                source,
                options,
                descriptor,
                in_process=workers == 0,
                ray=ray,
                ray_options=ray_options,
                server=server,
                timeout=timeout,
            )
            self.options = dict(transport.options)
            self._supervisor = Supervisor(transport, 2 * num_envs, timeout)
            held.callback(self._supervisor.close)
            self._start(descriptor, workers, spares, keys)
            self._finaliser = weakref.finalize(self, held.pop_all().close)

    def _start(
        self, descriptor: int, workers: int | None, spares: bool | None, keys: list[str] | None
    ) -> None:
        n = self.num_envs
        wanted = self._supervisor.transport.cores if workers is None else max(workers, 1)
        self._supervisor.grow_to(min(n, wanted))
        self._supervisor.send(0, DESCRIBE)
        found = json.loads(self._wait_for_start())
        self.time_limit: int | None = found.pop("time_limit", None)
        slow = found.pop("reset_seconds") > SLOW_RESET
        self.spares = workers != 0 and (slow if spares is None else bool(spares))
        if self.spares and workers is None:
            self._supervisor.grow_to(min(n, SPARE_WORKERS))
        self.layout = Layout(**found if keys is None else found | {"info_keys": keys})

        # Row i of the table is environment i's simulator, and row n + i its spare.
        count, sides = len(self._supervisor), 1 + self.spares
        self._supervisor.grow_to(count * sides)
        self._owner = np.arange(n * sides) * count // n  # the worker of each row
        self._table = open_table(descriptor, n * sides, self.layout)
        for index in range(count * sides):
            self._attach(index)
        if not self._supervisor.transport.shares_table:
            self._wait_for_start()  # so that a server's limits are met here, and not in mid-run

        self._all = np.arange(n)
        self._row = np.arange(n)  # the row that each environment is playing in
        self._seed = np.zeros(n, np.int64)  # of each environment's next episode
        self._stride = np.zeros(n, np.int64)  # 0 until it is first reset
        self._age = np.zeros(n, np.int64)  # steps into its episode
        self._lost = np.zeros(n, bool)  # its episode was abandoned since it last reported
        self._awaited = np.zeros(n, bool)  # it was sent something, and is not yet received
        self._failures = np.zeros(count * sides, int)

    @property
    def pids(self) -> list[int]:
        """The workers' process ids, each on its own machine."""
        return [worker.pid for worker in self._supervisor.workers]

    @property
    def metadata(self) -> dict[str, Any]:
        """The simulator's Gymnasium metadata, such as `render_fps`. It needs `workers=0`."""
        return next(iter(self._envs_in_process().values())).metadata

    def render(self, index: int = 0) -> np.ndarray:
        """Draw one environment. It needs `workers=0`, and the option `render_mode="rgb_array"`.

        Args:
            index: the environment, from 0.

        Returns:
            Its simulator's picture, of shape (height, width, 3). After an episode's last step that
            is the next episode's start.
        """
        envs = self._envs_in_process()
        if not 0 <= index < self.num_envs:
            raise ValueError(f"index must be from 0 to {self.num_envs - 1}, got {index}")
        if index not in envs:
            raise ValueError("reset the pool before rendering it")
        if not isinstance(picture := envs[index].render(), np.ndarray):
            raise ValueError('the simulator drew no picture: it needs render_mode="rgb_array"')
        return picture

    def reset(self, seed: int) -> Any:
        """Start a new episode in every environment.

        Args:
            seed: episode k of environment i gets the seed `seed + k * num_envs + i`.

        Returns:
            The observations, of shape (num_envs, ...), or a dictionary of such arrays.
        """
        self.send_reset(seed, self._all)
        return self.layout.read(self.recv(self._all))["obs"]

    def step(self, actions: Any) -> dict[str, Any]:
        """Step every environment, and reset those whose episodes end.

        Args:
            actions: of shape (num_envs, ...). Discrete ones count from 0.

        Returns:
            Arrays with a leading axis of `num_envs`: `obs`, which is the next episode's first where
            one ended; `final_obs`, the step's own; `reward`; `terminated`; `truncated`; `valid`,
            which is False where an episode was lost; and the dictionary `info`.
        """
        self.send(actions, self._all)
        return self.layout.read(self.recv(self._all))

    def send_reset(self, seed: int, ids: np.ndarray) -> None:
        """Begin resetting some environments. `recv` returns their first observations.

        Args:
            seed: episode k of `ids[i]` gets the seed `seed + k * len(ids) + i`.
            ids: integers of shape (n,): the environments.
        """
        self._check_usable()
        seed = _whole_number("a seed", seed, 0, 2**63 - 1)
        self._seed[ids], self._stride[ids] = seed + np.arange(len(ids)), len(ids)
        self._abandon(ids)
        self._awaited[ids] = True
        if self.spares:
            self._reset_rows(self._spare_rows(self._row[ids]))

    def send(self, actions: Any, ids: np.ndarray, separately: bool = False) -> None:
        """Begin stepping some environments. An action that is not finite reaches no simulator.

        Args:
            actions: of shape (n, ...).
            ids: integers of shape (n,): the environments.
            separately: let those that share a worker become ready one by one, rather than
                together. It costs a message each.
        """
        self._check_usable()
        if not self._stride[ids].all():
            raise ValueError("reset the pool before stepping it")
        if np.count_nonzero(self._awaited[ids]):
            raise ValueError("receive an environment's last result before stepping it again")
        actions, columns = np.asarray(actions, np.float32), self.layout.action
        size = columns.stop - columns.start
        if actions.shape[:1] != ids.shape or actions.size != len(ids) * size:
            raise ValueError(f"need {len(ids)} actions of size {size}, got shape {actions.shape}")
        actions = actions.reshape(len(ids), size)
        self._table[self._row[ids], columns] = actions
        if not np.isfinite(actions).all():
            bad = ids[~np.isfinite(actions).all(axis=1)]
            self._abandon(bad[self._age[bad] > 0])
            self._lost[bad] = True
        self._awaited[ids] = True
        ids = ids[~self._lost[ids]]
        self._age[ids] += 1
        for batch in ids[:, None] if separately else (ids,):
            self._command(STEP_ONLY if self.spares else STEP, self._row[batch], self._seed[batch])

    def ready(
        self, ids: np.ndarray | None = None, least: int = 1, timeout: float = math.inf
    ) -> np.ndarray:
        """Wait for results. Failed workers are replaced meanwhile, and give invalid rows.

        Args:
            ids: the environments to look at; by default all.
            least: return once this many have results, or all of them that are in flight.
            timeout: or else after this many seconds.

        Returns:
            The ids that are in flight and that `recv` would not wait for.
        """
        ids = self._all if ids is None else ids
        ids, deadline = ids[self._awaited[ids]], time.monotonic() + timeout
        self._listen(0.0)
        while True:
            while self._supervisor.has_replies():
                self._listen(0.0)
            rows = self._row[ids]
            done = self._supervisor.busy[rows] == 0
            if self.spares:
                ended = self._table[rows, TERMINATED] + self._table[rows, TRUNCATED] > 0
                done &= ~ended | (self._supervisor.busy[self._spare_rows(rows)] == 0)
            left = deadline - time.monotonic()
            if np.count_nonzero(done) >= min(least, len(ids)) or left <= 0:
                return ids[done]
            self._listen(min(left, TICK))

    def recv(self, ids: np.ndarray) -> np.ndarray:
        """Wait for the results of environments that were sent an action or a reset.

        Args:
            ids: integers of shape (n,): the environments.

        Returns:
            A float32 copy of their rows, of shape (n, columns), for `layout.read`.
        """
        if np.count_nonzero(self._awaited[ids]) < len(ids):
            raise ValueError("send an environment an action or a reset before receiving from it")
        rows = self._row[ids]
        self._wait(rows)
        self._awaited[ids] = False
        result, lost = self._table[rows, : self.layout.info.stop], self._lost[ids]
        if lost.any():
            result[lost, : VALID + 1] = result[lost, self.layout.info] = 0
            result[lost, self.layout.final_obs] = result[lost, self.layout.obs]
            self._lost[ids] = False
        ended = result[:, TERMINATED] + result[:, TRUNCATED] > 0
        if self.restarts:
            self._failures[self._owner[rows[ended | (self._age[ids] >= HEALTHY_STEPS)]]] = 0
        if ended.any():
            ids = ids[ended]
            if self.spares:
                result[ended, self.layout.obs] = self._swap(ids)
            else:
                self._seed[ids] += self._stride[ids]
            self._age[ids] = 0
        return result

    def close(self) -> None:
        """Close every simulator, and end the workers. A second call does nothing."""
        self._finaliser()

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError("a pool cannot be copied or pickled, as it owns its workers: make another")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _envs_in_process(self) -> dict[int | None, gym.Env[Any, Any]]:
        self._check_usable()
        if not isinstance(worker := self._supervisor.workers[0], InlineWorker):
            raise ValueError("only a pool with workers=0 can render, or show its metadata")
        return worker.simulators.envs

    def _wait_for_start(self) -> bytes:
        try:
            return self._supervisor.wait_for_all()
        except SimulatorError as error:
            failure = SimulatorError(f"the simulator did not start: {error}", error.trace)
            failure.add_note(error.trace)
            raise failure from None

    def _attach(self, index: int) -> None:
        first, stop = np.searchsorted(self._owner, [index, index + 1]).tolist()
        self._supervisor.send(index, attach_command(len(self._owner), self.layout, (first, stop)))

    def _check_usable(self) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        if not self._supervisor:
            raise ValueError("this pool is closed")

    def _spare_rows(self, rows: np.ndarray) -> np.ndarray:
        """The other row of each one's environment. The two change roles when an episode ends."""
        return (rows + self.num_envs) % (2 * self.num_envs)

    def _command(self, code: bytes, rows: np.ndarray, seeds: np.ndarray) -> None:
        pairs, owners = np.array([rows, seeds]).T, self._owner[rows]
        for index in set(owners.tolist()):
            theirs = pairs[owners == index]
            self._supervisor.send(index, code + theirs.tobytes(), theirs[:, 0])

    def _reset_rows(self, rows: np.ndarray) -> None:
        ids = rows % self.num_envs
        self._command(RESET, rows, self._seed[ids])
        self._seed[ids] += self._stride[ids]

    def _abandon(self, ids: np.ndarray) -> None:
        """Start new episodes; the next rows of `ids` are invalid."""
        self._reset_rows(self._row[ids])
        self._lost[ids], self._age[ids] = True, 0

    def _swap(self, ids: np.ndarray) -> np.ndarray:
        """Move `ids` to their spares, and return the spares' first observations."""
        spares = self._spare_rows(self._row[ids])
        self._wait(spares)
        self._row[ids] = spares
        self._reset_rows(self._spare_rows(spares))
        return self._table[spares, self.layout.obs]

    def _wait(self, rows: np.ndarray) -> None:
        supervisor, everyone = self._supervisor, len(rows) == len(self._owner)
        while supervisor.pending and (everyone or np.count_nonzero(supervisor.busy[rows])):
            self._listen(TICK)

    def _listen(self, seconds: float) -> None:
        self._check_usable()
        for index, error in self._supervisor.listen(seconds, self._progress).items():
            self._replace(index, error)

    def _progress(self, index: int) -> bytes:
        """A worker's rows as bytes. It writes them one by one, so they change unless it hangs."""
        return self._table[self._owner == index].tobytes()

    def _replace(self, index: int, error: SimulatorError) -> None:
        self._failures[index] += 1
        if self._failures[index] >= self._max_failures:
            self.close()
            message = f"a simulator failed {self._failures[index]} times in a row: {error}"
            raise SimulatorError(f"{message}\n{error.trace}".rstrip(), error.trace) from None
        log.warning("replacing a worker and dropping its episodes: %s", error)
        self.restarts += 1
        self._supervisor.replace(index)
        self._attach(index)
        started = self._all[self._stride > 0]
        self._abandon(started[self._owner[self._row[started]] == index])
        if self.spares:
            spares = self._spare_rows(self._row[started])
            self._reset_rows(spares[self._owner[spares] == index])

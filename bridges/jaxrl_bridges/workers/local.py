"""Workers on this machine: in processes of their own, or in this one."""

import contextlib
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from multiprocessing.connection import Connection

import numpy as np
import psutil

from jaxrl_bridges.recipe import Recipe
from jaxrl_bridges.workers.interface import GracePeriod, SimulatorError
from jaxrl_bridges.workers.simulators import Simulators
from jaxrl_bridges.workers.table import anonymous_file

log = logging.getLogger(__name__)

# Workers already fill the cores; threads inside them would only compete.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def worker_environment() -> dict[str, str]:
    """Environment variables with which a fresh interpreter imports what this one can."""
    return ONE_THREAD | os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}


class InlineWorker:
    """Runs simulators in this process, where a debugger sees them and errors pass unchanged."""

    descriptor: int | None = None

    def __init__(self, recipe: Recipe, table: int) -> None:
        self.pid = os.getpid()
        self.simulators = Simulators(recipe, table)
        self._reply = b""

    def send(self, command: bytes) -> None:
        self._reply = self.simulators.execute(command)

    def receive(self) -> bytes:
        return self._reply

    def stack_trace(self) -> str:
        return ""

    def disconnect(self, grace: GracePeriod) -> None:
        while self.simulators.close_next():
            pass

    def is_closing(self) -> bool:
        return False

    def kill(self) -> None:
        """There is no process to end."""


_running: set["ProcessWorker"] = set()
_starting = threading.Lock()  # a fork must not copy the descriptors of a half-started worker


class ProcessWorker:
    """A process, in a process group of its own so that Ctrl-C reaches the parent alone."""

    def __init__(self, recipe: Recipe, table: int) -> None:
        with _starting:
            ours, theirs = (end.detach() for end in socket.socketpair())
            parent_pipe, self._parent_pipe = os.pipe()
            self._crash_log = anonymous_file()
            self._connection = Connection(ours)
            _running.add(self)
            try:
                self._process = _launch(recipe, (theirs, parent_pipe, self._crash_log, table))
            except BaseException:
                self._close_descriptors()
                raise
            finally:
                os.close(theirs)
                os.close(parent_pipe)
        self.pid = self._process.pid
        self.descriptor = ours

    def send(self, command: bytes) -> None:
        with contextlib.suppress(ConnectionError):
            self._connection.send_bytes(command)

    def receive(self) -> bytes:
        try:
            message = self._connection.recv_bytes()
        except (EOFError, ConnectionError):
            with contextlib.suppress(psutil.TimeoutExpired):
                code = self._process.wait(1.0)
                raise SimulatorError(
                    f"it exited with code {code}", self._read_crash_log()
                ) from None
            raise SimulatorError("it closed its connection") from None
        if message and "error" in (reply := json.loads(message)):
            raise SimulatorError(reply["error"], reply["trace"])
        return message

    def stack_trace(self) -> str:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)  # it writes down where it is stuck
        self._connection.poll(0.1)
        return self._read_crash_log()

    def disconnect(self, grace: GracePeriod) -> None:
        self._connection.close()
        self._grace, self._logged = grace, 0
        self._deadline = time.monotonic() + grace.to_finish

    def is_closing(self) -> bool:
        if self not in _running:  # it belongs to the process that this one was forked from
            return False
        with contextlib.suppress(psutil.TimeoutExpired):
            self._process.wait(0)
            return False
        if (logged := os.fstat(self._crash_log).st_size) > self._logged:
            self._logged, self._deadline = logged, time.monotonic() + self._grace.to_close
        if (overdue := time.monotonic() > self._deadline) and self._grace.to_close:
            log.warning("a worker did not close its simulators in time, and is killed")
        return not overdue

    def kill(self) -> None:
        if self not in _running:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._close_descriptors()
        self._process.wait()

    def _read_crash_log(self) -> str:
        return os.pread(self._crash_log, 1 << 16, 0).decode(errors="replace")

    def _close_descriptors(self) -> None:
        _running.discard(self)
        self._connection.close()
        os.close(self._parent_pipe)
        os.close(self._crash_log)


def _after_fork() -> None:
    """Close the workers' pipes in a child, or they would stay open after the parent's death."""
    global _starting
    _starting = threading.Lock()
    while _running:
        worker = _running.pop()
        worker._connection.close()
        os.close(worker._parent_pipe)


os.register_at_fork(after_in_child=_after_fork)


def _launch(recipe: Recipe, descriptors: tuple[int, ...]) -> psutil.Process:
    """Start a fresh interpreter where the recipe can be written down, and fork where it cannot."""
    if (text := recipe.to_json()) is None:
        return psutil.Process(_fork(recipe, descriptors))
    with open(anonymous_file(), "w+") as source:
        source.write(text)
        source.seek(0)
        return psutil.Popen(
            [sys.executable, "-P", "-m", "jaxrl_bridges.workers.main", *map(str, descriptors)],
            stdin=source,
            stdout=subprocess.DEVNULL,
            env=worker_environment(),
            pass_fds=descriptors,
            process_group=0,
        )


def _fork(recipe: Recipe, descriptors: tuple[int, ...]) -> int:
    # `python -m` must find this module not yet loaded.
    from jaxrl_bridges.workers.main import Descriptors, run_worker

    with warnings.catch_warnings():
        # JAX and Python warn of their threads, which the child never uses.
        warnings.filterwarnings("ignore", ".*fork.*")
        pid = os.fork()
    if pid:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.setpgid(pid, pid)  # both sides do it, so it holds whichever runs first
        return pid
    try:
        os.setpgid(0, 0)
        np.random.seed()  # or simulators that use the global generator would all draw alike
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # a notebook's need its threads
        run_worker(recipe, Descriptors(*descriptors))
    finally:
        os._exit(0)

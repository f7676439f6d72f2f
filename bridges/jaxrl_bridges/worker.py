"""A worker as its pool sees it: started, commanded, waited for and stopped."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import psutil

from jaxrl_bridges.recipe import Recipe
from jaxrl_bridges.simulators import STEP, STEP_ONLY, Simulators
from jaxrl_bridges.table import nameless_file

TICK = 0.1  # seconds that a wait sleeps before it looks for an interrupt or a hang
START_SECONDS = 120.0  # the least time allowed for a new worker to build its simulators
# Workers already fill the cores; threads inside them would only compete.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class SimulatorError(ChildProcessError):
    """A simulator failed. `trace` is its own traceback, where there is one."""

    def __init__(self, message: str, trace: str = "") -> None:
        super().__init__(message)
        self.trace = trace


class LocalWorker:
    """Runs simulators in this process, where a debugger sees them and errors pass unchanged."""

    def __init__(self, recipe: Recipe, table: int) -> None:
        self.pid = os.getpid()
        self._simulators = Simulators(recipe, table)
        self._reply = b""

    def send(self, command: bytes) -> None:
        self._reply = self._simulators.obey(command)

    def wait(self, timeout: float, progress: Callable[[], object]) -> Any:
        return self._reply and json.loads(self._reply)

    def hang_up(self) -> None:
        self._simulators.close()

    def kill(self, deadline: float) -> None:
        """There is no process to end."""


_running: set["Worker"] = set()
_starting = threading.Lock()  # a fork must not copy the descriptors of a half-started worker


class Worker:
    """A process, in a process group of its own so that Ctrl-C reaches the parent alone."""

    def __init__(self, recipe: Recipe, table: int) -> None:
        self._pending = 0
        self._started = False
        with _starting:
            ours, theirs = (end.detach() for end in socket.socketpair())
            lifeline, self._lifeline = os.pipe()
            self._crash_log = nameless_file()
            self._connection = Connection(ours)
            _running.add(self)
            try:
                self._process = _launch(recipe, (theirs, lifeline, self._crash_log, table))
            except BaseException:
                self._let_go()
                raise
            finally:
                os.close(theirs)
                os.close(lifeline)
        self.pid = self._process.pid
        self._replies = select.poll()
        self._replies.register(ours, select.POLLIN)

    def send(self, command: bytes) -> None:
        """Queue a command. If the worker is dead, `wait` says so."""
        if not self._pending and command.startswith((STEP, STEP_ONLY)):
            self._started = True  # its simulators are built
        self._pending += 1
        with contextlib.suppress(ConnectionError):
            self._connection.send_bytes(command)

    def wait(self, timeout: float, progress: Callable[[], object]) -> Any:
        """Sleep until every command is done, and return the last reply.

        The worker counts as hung when `progress()` stays the same for `timeout` seconds. Ticks
        are counted, not the clock, so that suspending the job hangs nobody.
        """
        reply, stalled, seen = None, 0.0, object()
        while self._pending:
            if self._replies.poll(1000 * TICK):
                reply, stalled = self._receive(), 0.0
                continue
            before, seen = seen, progress()
            stalled = stalled + TICK if seen == before else 0.0
            if stalled > (timeout if self._started else max(timeout, START_SECONDS)):
                os.kill(self.pid, signal.SIGUSR1)  # it writes down where it is stuck
                self._replies.poll(1000 * TICK)
                raise SimulatorError(f"it hung for {stalled:.0f} s", self._last_words())
        return reply

    def hang_up(self) -> None:
        """Tell the worker to close its simulators and exit."""
        self._connection.close()

    def kill(self, deadline: float) -> None:
        """End all that is left of it; an idle worker gets until `deadline` to exit by itself."""
        if self not in _running:
            return
        if not self._pending:
            with contextlib.suppress(psutil.TimeoutExpired):
                self._process.wait(max(deadline - time.monotonic(), 0))
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._let_go()
        self._process.wait()

    def _receive(self) -> Any:
        try:
            message = self._connection.recv_bytes()
        except (EOFError, ConnectionError):
            with contextlib.suppress(psutil.TimeoutExpired):
                code = self._process.wait(1.0)
                raise SimulatorError(f"it exited with code {code}", self._last_words()) from None
            raise SimulatorError("it closed its connection") from None
        reply = message and json.loads(message)
        if reply and "error" in reply:
            raise SimulatorError(reply["error"], reply["trace"])
        self._pending -= 1
        return reply

    def _last_words(self) -> str:
        return os.pread(self._crash_log, 1 << 16, 0).decode(errors="replace")

    def _let_go(self) -> None:
        _running.discard(self)
        self._connection.close()
        os.close(self._lifeline)
        os.close(self._crash_log)


def _after_fork() -> None:
    """Only the parent may hold a lifeline, or its workers would outlive it."""
    global _starting
    _starting = threading.Lock()
    while _running:
        worker = _running.pop()
        worker._connection.close()
        os.close(worker._lifeline)


os.register_at_fork(after_in_child=_after_fork)


def _launch(recipe: Recipe, descriptors: tuple[int, ...]) -> psutil.Process:
    """Start a fresh interpreter where the recipe can be written down, and fork where it cannot."""
    if (text := recipe.to_json()) is None:
        return psutil.Process(_fork(recipe, descriptors))
    with open(nameless_file(), "w+") as source:
        source.write(text)
        source.seek(0)
        return psutil.Popen(
            [sys.executable, "-P", "-m", "jaxrl_bridges.serve", *map(str, descriptors)],
            stdin=source,
            stdout=subprocess.DEVNULL,
            env=ONE_THREAD | os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            pass_fds=descriptors,
            process_group=0,
        )


def _fork(recipe: Recipe, descriptors: tuple[int, ...]) -> int:
    from jaxrl_bridges.serve import Descriptors, serve  # `python -m` must find it not yet loaded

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
        serve(recipe, Descriptors(*descriptors))
    finally:
        os._exit(0)

"""The inside of a worker process. `python -m` runs it, so the user's script never runs twice."""

import contextlib
import faulthandler
import fcntl
import json
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from jaxrl_bridges.recipe import Recipe
from jaxrl_bridges.workers.simulators import Simulators

EXIT_SECONDS = 3  # after its simulators have closed, as a thread of theirs may hold the process up


class Descriptors(NamedTuple):
    """The file descriptors that a worker inherits."""

    commands: int
    parent_pipe: int  # only the parent holds its other end, so it closes when the parent dies
    crash_log: int
    table: int


def run_worker(build: Callable[[], Any], descriptors: Descriptors) -> None:
    """Execute commands until the pool disconnects or one fails, then close the simulators."""
    _die_with_parent(descriptors.parent_pipe)
    faulthandler.enable(descriptors.crash_log, all_threads=False)
    faulthandler.register(signal.SIGUSR1, descriptors.crash_log, all_threads=False, chain=True)
    connection = Connection(descriptors.commands)
    hangups = select.poll()
    hangups.register(connection, select.POLLHUP)
    simulators = Simulators(build, descriptors.table, lambda: bool(hangups.poll(0)))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            command = connection.recv_bytes()
            try:
                reply = simulators.execute(command)
            except Exception as error:
                message, trace = f"{type(error).__name__}: {error}", traceback.format_exc()
                connection.send_bytes(json.dumps({"error": message, "trace": trace}).encode())
                break
            connection.send_bytes(reply)
    # A longer log tells the pool that closing goes on.
    while os.write(descriptors.crash_log, b"\n") and simulators.close_next():
        pass
    signal.alarm(EXIT_SECONDS)


def _die_with_parent(parent_pipe: int) -> None:
    """Have the kernel signal this process group when the pipe closes.

    That works when a simulator hangs holding the interpreter lock, and when the parent is killed.
    """
    if sys.platform == "linux":
        fcntl.fcntl(parent_pipe, fcntl.F_SETSIG, signal.SIGKILL)
    else:
        signal.signal(signal.SIGIO, lambda *_: os.killpg(0, signal.SIGKILL))
    fcntl.fcntl(parent_pipe, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(parent_pipe, fcntl.F_SETFL, os.O_ASYNC)


if __name__ == "__main__":
    run_worker(Recipe.from_json(sys.stdin.read()), Descriptors(*map(int, sys.argv[1:])))

"""Workers on other machines. A thread for each carries its messages over a `Link`."""

import json
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from jaxrl_bridges.remote.wire import NearEnd
from jaxrl_bridges.workers.interface import Patience, SimulatorError, Worker
from jaxrl_bridges.workers.simulators import ATTACH

NETWORK_SECONDS = 5.0  # that closing may take on the way, beyond a worker's patience


class Link(Protocol):
    """The way to one worker. Its methods block, and one thread calls them all."""

    def open(self) -> int:
        """Start the worker, and return its process id."""

    def call(self, message: bytes) -> bytes:
        """Have a message obeyed at most once, and return the answer. Raises SimulatorError."""

    def idle(self) -> None:
        """Called every second without a message."""

    def close(self, patience: Patience) -> None:
        """Have the worker close its simulators and release it, in whatever state it is."""


class RemoteTransport:
    """`link(index, stopped)` makes a link whose waits end soon after `stopped` is set."""

    shares_table = False

    def __init__(
        self,
        table: int,
        cores: int,
        options: dict[str, Any],
        link: Callable[[int, threading.Event], Link],
        finish: Callable[[], None] = lambda: None,
    ) -> None:
        self.cores, self.options = cores, options
        self._near, self._link, self._finish = NearEnd(table), link, finish
        self._threads: dict[int, threading.Thread] = {}

    def start_worker(self, index: int) -> Worker:
        stopped = threading.Event()
        link, predecessor = self._link(index, stopped), self._threads.get(index)
        worker = RemoteWorker(self._near, link, stopped, predecessor)
        self._threads[index] = worker.thread
        return worker

    def close(self) -> None:
        self._finish()


class RemoteWorker:
    """Only the pool's thread touches the table, so a late answer can never spoil it."""

    def __init__(
        self,
        near: NearEnd,
        link: Link,
        stopped: threading.Event,
        predecessor: threading.Thread | None,
    ) -> None:
        self.pid, self._rows = 0, range(1)
        self._patience = Patience(0.0, 0.0)  # until it is disconnected
        self._near, self._stopped = near, stopped
        self._commands: deque[bytes] = deque()
        self._messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._answers: deque[bytes | SimulatorError] = deque()
        self.descriptor, ringer = os.pipe()  # a bell: a byte for each answer
        self._hold = threading.Lock()  # so that the bell is never rung once it is closed
        self.thread = threading.Thread(
            target=self._carry, args=(link, ringer, predecessor), name="jaxrl-link", daemon=True
        )
        self.thread.start()

    def send(self, command: bytes) -> None:
        if command.startswith(ATTACH):
            self._rows = range(*json.loads(command[1:])["own"])
        self._commands.append(command)
        self._messages.put(self._near.message(command, self._rows.start))

    def receive(self) -> bytes:
        os.read(self.descriptor, 1)
        answer = self._answers.popleft() if self._answers else SimulatorError("its link has ended")
        if isinstance(answer, SimulatorError):
            raise answer
        try:
            return self._near.take(self._commands.popleft(), answer)
        except ValueError as error:
            raise SimulatorError(str(error)) from None

    def stack_trace(self) -> str:
        return ""

    def disconnect(self, patience: Patience) -> None:
        allowed = NETWORK_SECONDS + patience.to_finish + patience.to_close * len(self._rows)
        self._patience, self._deadline = patience, time.monotonic() + allowed
        self.kill()

    def is_closing(self) -> bool:
        own = self.thread is threading.current_thread()  # garbage is collected on any thread
        return self.thread.is_alive() and not own and time.monotonic() < self._deadline

    def kill(self) -> None:
        """The thread releases the worker as soon as it can."""
        with self._hold:
            if not self._stopped.is_set():
                self._stopped.set()
                self._messages.put(b"")
                os.close(self.descriptor)

    def _carry(self, link: Link, ringer: int, predecessor: threading.Thread | None) -> None:
        try:
            if predecessor:
                predecessor.join()  # or the two would count twice against a limit
            self.pid = link.open()
            while not self._stopped.is_set():
                try:
                    message = self._messages.get(timeout=1.0)
                except queue.Empty:
                    link.idle()
                    continue
                if message:
                    self._deliver(link.call(message), ringer)
        except SimulatorError as error:
            self._deliver(error, ringer)
        finally:
            os.close(ringer)
            self._stopped.wait()  # for the patience, which comes with the disconnection
            link.close(self._patience)

    def _deliver(self, answer: bytes | SimulatorError, ringer: int) -> None:
        with self._hold:
            if not self._stopped.is_set():
                self._answers.append(answer)
                os.write(ringer, b".")

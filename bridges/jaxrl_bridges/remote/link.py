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
from jaxrl_bridges.workers.interface import SimulatorError, Worker
from jaxrl_bridges.workers.simulators import ATTACH

PARTING_SECONDS = 5.0  # that links get, all together, to release what they hold


class Link(Protocol):
    """The way to one worker. Its methods block, and one thread calls them all."""

    def open(self) -> int:
        """Start the worker, and return its process id."""

    def call(self, message: bytes) -> bytes:
        """Have a message obeyed at most once, and return the answer. Raises SimulatorError."""

    def idle(self) -> None:
        """Called every second without a message."""

    def close(self) -> None:
        """Release the worker, in whatever state it is."""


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
        deadline = time.monotonic() + PARTING_SECONDS
        for thread in self._threads.values():
            if thread is not threading.current_thread():  # garbage is collected on any thread
                thread.join(max(deadline - time.monotonic(), 0))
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
        self.pid, self._first = 0, 0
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
            self._first = json.loads(command[1:])["own"][0]
        self._commands.append(command)
        self._messages.put(self._near.message(command, self._first))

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

    def disconnect(self) -> None:
        with self._hold:
            if not self._stopped.is_set():
                self._stopped.set()
                self._messages.put(b"")
                os.close(self.descriptor)

    def kill(self, deadline: float) -> None:
        self.disconnect()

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
            link.close()

    def _deliver(self, answer: bytes | SimulatorError, ringer: int) -> None:
        with self._hold:
            if not self._stopped.is_set():
                self._answers.append(answer)
                os.write(ringer, b".")

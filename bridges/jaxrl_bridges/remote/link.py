"""Workers on other machines. A thread for each carries its messages over a `Link`."""

import json
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

from jaxrl_bridges.remote.wire import PoolEnd
from jaxrl_bridges.workers.interface import GracePeriod, SimulatorError, Worker
from jaxrl_bridges.workers.simulators import ATTACH

NETWORK_SECONDS = 5.0  # added to a worker's grace period, for the network's delay


class Link(Protocol):
    """The way to one worker. Its methods block, and one thread calls them all."""

    def open(self) -> int:
        """Start the worker, and return its process id."""

    def call(self, message: bytes) -> bytes:
        """Have a message executed at most once, and return the answer. Raises SimulatorError."""

    def idle(self) -> None:
        """Called every second without a message."""

    def close(self, grace: GracePeriod) -> None:
        """Have the worker close its simulators and release it, in whatever state it is."""


def linked_workers(
    table: int, link: Callable[[int, threading.Event], Link]
) -> Callable[[int], Worker]:
    """A transport's `start_worker`, for workers behind links.

    Args:
        table: the descriptor of the pool's table.
        link: `link(index, stopped)` makes a link whose waits end soon after `stopped` is set.
    """
    pool_end = PoolEnd(table)
    threads: dict[int, threading.Thread] = {}

    def start_worker(index: int) -> Worker:
        stopped = threading.Event()
        worker = RemoteWorker(pool_end, link(index, stopped), stopped, threads.get(index))
        threads[index] = worker.thread
        return worker

    return start_worker


class RemoteWorker:
    """A `Worker` behind a link. Only the pool's thread writes the table, never a late answer."""

    def __init__(
        self,
        pool_end: PoolEnd,
        link: Link,
        stopped: threading.Event,
        predecessor: threading.Thread | None,
    ) -> None:
        self.pid, self._rows = 0, range(1)
        self._grace = GracePeriod(0.0, 0.0)  # until it is disconnected
        self._pool_end, self._stopped = pool_end, stopped
        self._commands: deque[bytes] = deque()
        self._messages: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._answers: deque[bytes | SimulatorError] = deque()
        self.descriptor, notifier = os.pipe()  # a byte for each answer wakes the pool
        self._lock = threading.Lock()  # so that the pipe is never written once it is closed
        self.thread = threading.Thread(
            target=self._relay, args=(link, notifier, predecessor), name="jaxrl-link", daemon=True
        )
        self.thread.start()

    def send(self, command: bytes) -> None:
        if command.startswith(ATTACH):
            self._rows = range(*json.loads(command[1:])["own"])
        self._commands.append(command)
        self._messages.put(self._pool_end.message(command, self._rows.start))

    def receive(self) -> bytes:
        os.read(self.descriptor, 1)
        answer = self._answers.popleft() if self._answers else SimulatorError("its link has ended")
        if isinstance(answer, SimulatorError):
            raise answer
        try:
            return self._pool_end.take(self._commands.popleft(), answer)
        except ValueError as error:
            raise SimulatorError(str(error)) from None

    def stack_trace(self) -> str:
        return ""

    def disconnect(self, grace: GracePeriod) -> None:
        allowed = NETWORK_SECONDS + grace.to_finish + grace.to_close * len(self._rows)
        self._grace, self._deadline = grace, time.monotonic() + allowed
        self.kill()

    def is_closing(self) -> bool:
        own = self.thread is threading.current_thread()  # garbage is collected on any thread
        return self.thread.is_alive() and not own and time.monotonic() < self._deadline

    def kill(self) -> None:
        """The thread releases the worker as soon as it can."""
        with self._lock:
            if not self._stopped.is_set():
                self._stopped.set()
                self._messages.put(b"")
                os.close(self.descriptor)

    def _relay(self, link: Link, notifier: int, predecessor: threading.Thread | None) -> None:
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
                    self._deliver(link.call(message), notifier)
        except SimulatorError as error:
            self._deliver(error, notifier)
        finally:
            os.close(notifier)
            self._stopped.wait()  # for the grace period, which comes with the disconnection
            link.close(self._grace)

    def _deliver(self, answer: bytes | SimulatorError, notifier: int) -> None:
        with self._lock:
            if not self._stopped.is_set():
                self._answers.append(answer)
                os.write(notifier, b".")

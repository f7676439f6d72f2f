"""The worker processes that a server runs for its clients."""

import asyncio
import dataclasses
import math
import os
from collections.abc import Callable

from jaxrl_bridges.recipe import Recipe
from jaxrl_bridges.remote.http_protocol import Refusal
from jaxrl_bridges.remote.wire import CheckedMessage, WorkerEnd
from jaxrl_bridges.workers.interface import POLL_SECONDS, GracePeriod, SimulatorError
from jaxrl_bridges.workers.local import ProcessWorker
from jaxrl_bridges.workers.table import anonymous_file

CLOSE_SECONDS = 120.0  # how long each simulator may take to close


@dataclasses.dataclass(frozen=True)
class Limits:
    """What a server allows. The flags of `jaxrl-assist serve` hold the defaults.

    Args:
        body_bytes: in one request.
        simulators: of one client address.
        workers: processes, of all clients together.
        idle_seconds: without a request, after which a worker is ended.
    """

    body_bytes: int
    simulators: int
    workers: int
    idle_seconds: float

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not 0 < value < math.inf:
                raise ValueError(f"the limit on {name} must be positive and finite, got {value}")
        if self.idle_seconds < 2:
            raise ValueError(
                "idle_seconds must be at least 2: a client calls at most once a second"
            )


class HostedWorker:
    """One client's worker process, on the event loop. It remembers its last message's outcome."""

    def __init__(self, client: str, recipe: Recipe) -> None:
        self.client, self.recipe, self.simulators = client, recipe, 1
        self._loop = asyncio.get_running_loop()
        self.outcome: asyncio.Future[bytes | SimulatorError] = self._loop.create_future()
        self.outcome.set_result(b"")
        self.idle = 0  # seconds, counted one by one so that time suspended does not count
        self.ending: asyncio.Task[None] | None = None
        self._number, self._message = 0, b""
        self._table = anonymous_file()
        self._worker_end = WorkerEnd(self._table)
        try:
            self._worker = ProcessWorker(recipe, self._table)
        except BaseException:
            os.close(self._table)
            raise
        self.pid = self._worker.pid

    def execute(self, number: int, message: bytes, room: Callable[[str], int]) -> None:
        """Begin message `number`, unless it repeats the last one.

        `room(client)` gives how many more simulators a client may have.
        """
        if number == self._number > 0 and message == self._message:
            return
        if number != self._number + 1 or not self.outcome.done():
            raise Refusal(409, f"repeat message {self._number}, or after its answer send the next")
        if isinstance(self.outcome.result(), SimulatorError):
            raise Refusal(409, "this worker has failed: start another")
        checked = self._worker_end.check(message)
        if (more := checked.simulators - self.simulators) and more > (left := room(self.client)):
            raise Refusal(429, f"this client has room for only {left} more simulators")
        self._worker.send(self._worker_end.begin(checked))
        self._number, self._message, self.simulators = number, message, checked.simulators
        self.outcome = self._loop.create_future()
        self._loop.add_reader(self._worker.descriptor, self._collect, checked)

    async def end(self) -> None:
        """Let the worker close its simulators, and then end it."""
        if busy := self._loop.remove_reader(self._worker.descriptor):
            self.outcome.set_result(SimulatorError("the worker has been ended"))
        self._worker.disconnect(GracePeriod.of([self._message] if busy else [], CLOSE_SECONDS))
        try:
            while self._worker.is_closing():
                await asyncio.sleep(POLL_SECONDS)
        finally:
            self._worker.kill()
            os.close(self._table)

    def _collect(self, checked: CheckedMessage) -> None:
        self._loop.remove_reader(self._worker.descriptor)
        try:
            self.outcome.set_result(self._worker_end.answer(checked, self._worker.receive()))
        except SimulatorError as error:
            self.outcome.set_result(error)


class HostedWorkers:
    """A server's workers, by the names that clients gave them. One counts until it has closed."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._workers: dict[str, HostedWorker] = {}

    def start(self, name: str, client: str, recipe: Recipe) -> HostedWorker:
        if name not in self._workers:
            if len(self._workers) >= self._limits.workers:
                raise Refusal(429, f"this server runs at most {self._limits.workers} workers")
            if self.room(client) < 1:
                raise Refusal(429, f"a client may hold {self._limits.simulators} simulators")
            self._workers[name] = HostedWorker(client, recipe)
        if (worker := self.find(name)).recipe != recipe:
            raise Refusal(409, "a worker of that name holds another environment")
        return worker

    def find(self, name: str) -> HostedWorker:
        if (worker := self._workers.get(name)) is None or worker.ending:
            raise Refusal(410, "no such worker: it was idle too long, or the server has restarted")
        worker.idle = 0
        return worker

    def room(self, client: str) -> int:
        """How many more simulators `client` may have."""
        held = sum(x.simulators for x in self._workers.values() if x.client == client)
        return self._limits.simulators - held

    def end(self, name: str) -> asyncio.Task[None] | None:
        """Begin to end a worker. Returns the task that does so, or None if it is gone."""
        if (worker := self._workers.get(name)) and not worker.ending:
            worker.ending = asyncio.create_task(worker.end())
            worker.ending.add_done_callback(lambda _: self._workers.pop(name))
        return worker.ending if worker else None

    async def watch(self) -> None:
        """End idle workers; once cancelled, end them all."""
        try:
            while True:
                await asyncio.sleep(1.0)
                for name, worker in list(self._workers.items()):
                    worker.idle += 1
                    if worker.idle > self._limits.idle_seconds:
                        self.end(name)
        finally:
            await asyncio.gather(*filter(None, map(self.end, list(self._workers))))

"""The workers of a pool: what each still has to do, and which of them have failed."""

import select
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jaxrl_bridges.workers.interface import (
    POLL_SECONDS,
    GracePeriod,
    SimulatorError,
    Transport,
    Worker,
)
from jaxrl_bridges.workers.simulators import STEP, STEP_ONLY

TICK = 0.1  # seconds that a wait sleeps before it looks for an interrupt or a hang
START_SECONDS = 120.0  # the least time allowed for a new worker to build its simulators
WINDOW = 32  # commands on their way to a worker; far more would fill its socket in both directions
STEPS = (STEP, STEP_ONLY)
NO_ROWS = np.zeros(0, int)


@dataclass
class _Slot:
    """A worker, and what the supervisor knows of it."""

    worker: Worker
    queue: deque[tuple[bytes, np.ndarray]] = field(default_factory=deque)  # commands, their rows
    reply: bytes = b""  # the last one
    stalled: float = 0.0  # seconds without progress
    seen: object = None  # its progress at the last look
    hung: bool = False
    built: bool = False  # whether its simulators have been built


class Supervisor:
    """Starts workers, sends them commands, and finds those that fail. Workers go by index.

    Args:
        transport: where the workers run.
        rows: the most that the table may have.
        timeout: seconds that one call to a simulator may take.

    Attributes:
        pending: how many commands are unanswered.
    """

    def __init__(self, transport: Transport, rows: int, timeout: float) -> None:
        self.transport, self.pending = transport, 0
        self._busy = np.zeros(rows, int)
        self._changes: list[tuple[np.ndarray, int]] = []  # to `_busy`, applied when it is read
        self._timeout = timeout
        self._slots: list[_Slot] = []
        self._listening: dict[int, int] = {}  # a worker's index, by its descriptor
        self._poll = select.poll()
        self._looked = time.monotonic()

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def workers(self) -> list[Worker]:
        return [slot.worker for slot in self._slots]

    @property
    def busy(self) -> np.ndarray:
        """For each row of the table, how many unanswered commands name it."""
        while self._changes:
            rows, change = self._changes.pop()
            self._busy[rows] += change
        return self._busy

    def grow_to(self, total: int) -> None:
        """Start workers until there are `total`."""
        while len(self) < total:
            self._slots.append(self._new_slot(len(self)))

    def replace(self, index: int) -> None:
        """End a worker, forget its commands, and start another in its place."""
        old = self._slots[index]
        assert old.worker.descriptor is not None
        self._poll.unregister(old.worker.descriptor)
        del self._listening[old.worker.descriptor]
        self._end([old], wait=self.transport.shares_table)  # remote workers close meanwhile
        for _, rows in old.queue:
            self._count(rows, -1)
        self._slots[index] = self._new_slot(index)

    def send(self, index: int, command: bytes, rows: np.ndarray = NO_ROWS) -> None:
        """Queue `command` for a worker. Its `rows` of the table are busy until it is answered."""
        slot = self._slots[index]
        if len(slot.queue) < WINDOW:
            slot.worker.send(command)
        if slot.worker.descriptor is None:
            slot.reply = slot.worker.receive()
            return
        slot.queue.append((command, rows))
        self._count(rows, 1)

    def wait_for_all(self) -> bytes:
        """Wait for every answer, raise any failure, and return the first worker's last reply."""
        while self.pending:
            for error in self.listen(TICK, lambda _: None).values():
                raise error
        return self._slots[0].reply

    def listen(
        self, seconds: float, progress: Callable[[int], object]
    ) -> dict[int, SimulatorError]:
        """Sleep up to `seconds`, take in a reply from each worker that has one; return failures.

        A worker counts as hung when `progress(index)` stays the same for the timeout.
        """
        failures = {}
        for descriptor, _ in self._poll.poll(1000 * seconds):
            index = self._listening[descriptor]
            try:
                self._take_reply(self._slots[index])
            except SimulatorError as error:
                failures[index] = error
        if (passed := time.monotonic() - self._looked) >= TICK:
            self._looked += passed
            # A long gap counts for little, so that a suspended job is not taken for a hang.
            for index in self._hung(min(passed, 2 * TICK), progress):
                (slot := self._slots[index]).hung = True
                message = f"it hung for {slot.stalled:.0f} s"
                failures.setdefault(index, SimulatorError(message, slot.worker.stack_trace()))
        return failures

    def has_replies(self) -> bool:
        return bool(self._poll.poll(0))

    def close(self) -> None:
        """End every worker, once it has closed its simulators."""
        slots, self._slots = self._slots, []
        try:
            self._end(slots, wait=True)
        finally:
            self.transport.close()

    def _end(self, slots: list[_Slot], wait: bool) -> None:
        try:
            for slot in slots:
                commands = [command for command, _ in slot.queue]
                slot.worker.disconnect(
                    GracePeriod.of(commands, 0.0 if slot.hung else self._timeout)
                )
            closing = slots if wait else []
            while closing := [slot for slot in closing if slot.worker.is_closing()]:
                time.sleep(POLL_SECONDS)
        finally:  # Ctrl-C ends the wait, and leaves no process behind
            for slot in slots:
                slot.worker.kill()

    def _count(self, rows: np.ndarray, change: int) -> None:
        self.pending += change
        if self.pending:
            self._changes.append((rows, change))
        else:
            self._changes.clear()
            self._busy.fill(0)

    def _new_slot(self, index: int) -> _Slot:
        worker = self.transport.start_worker(index)
        if worker.descriptor is not None:
            self._poll.register(worker.descriptor, select.POLLIN)
            self._listening[worker.descriptor] = index
        return _Slot(worker)

    def _take_reply(self, slot: _Slot) -> None:
        slot.reply = slot.worker.receive()
        command, rows = slot.queue.popleft()
        self._count(rows, -1)
        slot.built = slot.built or command.startswith(STEPS)
        slot.stalled = 0.0
        if len(slot.queue) >= WINDOW:
            slot.worker.send(slot.queue[WINDOW - 1][0])

    def _hung(self, seconds: float, progress: Callable[[int], object]) -> list[int]:
        hung = []
        for index, slot in enumerate(self._slots):
            if not slot.queue:
                continue
            command, rows = slot.queue[0]
            before, slot.seen = slot.seen, progress(index)
            slot.stalled = slot.stalled + seconds if slot.seen == before else 0.0
            allowed = self._timeout * (1 if self.transport.shares_table else max(len(rows), 1))
            built = slot.built or command.startswith(STEPS)
            if slot.stalled > (allowed if built else max(allowed, START_SECONDS)):
                hung.append(index)
        return hung

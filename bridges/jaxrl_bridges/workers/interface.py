"""A worker as its pool sees it, wherever it runs."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Protocol

from jaxrl_bridges.workers.simulators import RESET

RESET_GRACE, STEP_GRACE = 20.0, 3.0  # seconds
POLL_SECONDS = 0.005  # between two checks of whether a worker has closed


class SimulatorError(ChildProcessError):
    """A simulator failed.

    Args:
        message: what happened.
        trace: the simulator's own traceback, where there is one. It is kept as `trace`.
    """

    def __init__(self, message: str, trace: str = "") -> None:
        super().__init__(message)
        self.trace = trace


class GracePeriod(NamedTuple):
    """The seconds that a disconnected worker gets before it is killed."""

    to_finish: float  # the call to a simulator that it is in
    to_close: float  # each simulator

    @classmethod
    def of(cls, unanswered: Collection[bytes], timeout: float) -> "GracePeriod":
        """For a worker with these commands left, whose calls may take `timeout` seconds.

        Spares are often in a reset. A step is unanswered mostly because the user interrupted it.
        """
        resetting = not unanswered or any(command.startswith(RESET) for command in unanswered)
        return cls(min(timeout, RESET_GRACE if resetting else STEP_GRACE), timeout)


class Worker(Protocol):
    """Executes the commands of `simulators` in order, and answers each."""

    pid: int  # on the machine where it runs

    @property
    def descriptor(self) -> int | None:
        """Readable when `receive` has something; None if it always has."""

    def send(self, command: bytes) -> None:
        """Queue a command. If the worker is dead, `receive` says so."""

    def receive(self) -> bytes:
        """The next reply, with its rows now in the table. Raises SimulatorError."""

    def stack_trace(self) -> str:
        """Where a hung worker is stuck, if that can be found out."""

    def disconnect(self, grace: GracePeriod) -> None:
        """Tell the worker to finish the call that it is in, close its simulators and exit."""

    def is_closing(self) -> bool:
        """Whether a disconnected worker is still at that, and within its grace period."""

    def kill(self) -> None:
        """End all that is left of it."""


class Transport(NamedTuple):
    """Where a pool's workers come from. This is all that differs between local, Ray and HTTP."""

    start_worker: Callable[[int], Worker]  # by its index, also to replace it; it does not wait
    cores: int  # how many workers can step at once
    options: dict[str, Any]  # that the simulators are built with
    shares_table: bool = False  # whether rows appear one by one, before their command's reply
    close: Callable[[], None] = lambda: None  # called once the workers are killed

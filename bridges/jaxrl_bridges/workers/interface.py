"""A worker as its pool sees it, wherever it runs."""

from typing import Any, Protocol

CLOSE_SECONDS = 0.5  # that workers get to close their simulators before they are killed


class SimulatorError(ChildProcessError):
    """A simulator failed. `trace` is its own traceback, where there is one."""

    def __init__(self, message: str, trace: str = "") -> None:
        super().__init__(message)
        self.trace = trace


class Worker(Protocol):
    """Obeys the commands of `simulators` in order, and answers each."""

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

    def disconnect(self) -> None:
        """Tell the worker to close its simulators and exit."""

    def kill(self, deadline: float) -> None:
        """End all that is left of it, waiting until `deadline` for it to exit by itself."""


class Transport(Protocol):
    """Where a pool's workers come from. This is all that differs between local, Ray and HTTP."""

    cores: int  # how many workers can step at once
    options: dict[str, Any]  # that the simulators are built with
    shares_table: bool  # whether rows appear one by one, before their command's reply

    def start_worker(self, index: int) -> Worker:
        """Start worker `index`, or its replacement, without waiting for it."""

    def close(self) -> None:
        """Called once the workers are killed."""

"""Ctrl-C and SIGTERM: never lost, and held back where they would do harm."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)
RETRY_SECONDS = 0.02


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the block ends."""
    held: list[int] = []
    try:
        with _handling(SIGNALS, lambda number, _: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextlib.contextmanager
def reliable_interrupts(terminate: bool = False) -> Iterator[None]:
    """Make sure that Ctrl-C, and with `terminate` SIGTERM, ends the block with KeyboardInterrupt.

    Python raises that exception in whatever code is running. In a finaliser or a callback of the
    garbage collector, as JAX has one, it is discarded, and an import may catch it. So the signal
    is sent again if its exception is freed before the block has ended.
    """
    main, active = threading.main_thread().ident, True

    def send_again(number: int) -> None:
        if active and main:
            signal.pthread_kill(main, number)

    class Watch:
        def __init__(self, number: int) -> None:
            self.number = number

        def __del__(self) -> None:
            if active:
                threading.Timer(RETRY_SECONDS, send_again, [self.number]).start()

    def watched(number: int) -> KeyboardInterrupt:
        error = KeyboardInterrupt()
        vars(error)["watch"] = Watch(number)
        return error

    def interrupt(number: int, _: Any) -> None:
        raise watched(number)  # a local variable would keep it alive through its traceback

    def report(unraisable: Any) -> None:
        if not isinstance(unraisable.exc_value, KeyboardInterrupt):
            previous(unraisable)

    # A handler of the user's own stays, as does the shell's wish that a job ignore Ctrl-C.
    numbers = [signal.SIGINT] * (signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    previous, sys.unraisablehook = sys.unraisablehook, report
    try:
        with _handling(numbers + [signal.SIGTERM] * terminate, interrupt):
            yield
    finally:
        active, sys.unraisablehook = False, previous


@contextlib.contextmanager
def _handling(numbers: Any, handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Install `handler` for a block. Only the main thread handles signals."""
    on_main = threading.current_thread() is threading.main_thread()
    # None stands for a handler from C, which could not be put back.
    numbers = [number for number in numbers if on_main and signal.getsignal(number) is not None]
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)

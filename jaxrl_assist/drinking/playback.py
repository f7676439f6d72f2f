"""Runs a recorded force log through a controller. Imports no JAX."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrl_assist.drinking.controller import Command, Controller
from jaxrl_assist.drinking.force_log import ForceLog


class Playback:
    """What a controller commanded at each sample of a log, in a few bytes for each sample.

    Iterating gives the rows that `replay` lists.

    Attributes:
        commands: the distinct commands.
        command_index: (samples,), which of `commands` each sample drew.
    """

    def __init__(self, log: ForceLog, controller: Controller) -> None:
        seen: dict[Command, int] = {}
        commands = (controller.step(*sample) for sample in zip(log.time, log.force, strict=True))
        indices = (seen.setdefault(command, len(seen)) for command in commands)
        self.log = log
        self.command_index = np.fromiter(indices, np.int32)
        self.commands = list(seen)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        fields = [command._asdict() for command in self.commands]
        for time, force, index in zip(*self.log, self.command_index, strict=True):
            yield {"time": float(time), "force": float(force), **fields[index]}

    def fallback(self) -> tuple[float, str] | None:
        """The time at which the controller fell back and the cause, if it did."""
        if fault := self.commands and self.commands[-1].fault:  # no other command follows one
            return float(self.log.time[self.command_index.argmax()]), fault
        return None


def replay(log: ForceLog, controller: Controller) -> list[dict[str, Any]]:
    """Step a controller through a log.

    Args:
        log: the samples, as `read_force_log` returns them.
        controller: it goes on from its present state, so `reset` one that has been used.

    Returns:
        A row for each sample: its `time` and `force`, and the fields of its `Command`.
    """
    return list(Playback(log, controller))

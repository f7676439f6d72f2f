"""The tasks by name. Their rules are osim-rl 2.1.5's."""

from typing import Any

from jaxrl_bridges.opensim import NAMES
from jaxrl_bridges.opensim.tasks.arm import Reaching
from jaxrl_bridges.opensim.tasks.base import Task
from jaxrl_bridges.opensim.tasks.walkers import Prosthetics, ProstheticsRound2, Running, Walker

__all__ = [
    "Prosthetics",
    "ProstheticsRound2",
    "Reaching",
    "Running",
    "Task",
    "Walker",
    "task_named",
]


def task_named(name: str, **variant: bool) -> Task:
    """The task of a name in `NAMES`. `variant` may set `planar` and `prosthetic`."""
    if name not in NAMES:
        raise ValueError(f"{name!r} is not an OpenSim task: choose from {', '.join(NAMES)}")
    kind: Any = (Prosthetics, ProstheticsRound2, Running, Reaching)[NAMES.index(name)]
    if variant and not issubclass(kind, Prosthetics):
        raise ValueError(f"only the Prosthetics tasks take {' and '.join(variant)}")
    return kind(**variant)

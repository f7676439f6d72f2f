"""Assistive Gym's feeding, bed bathing and itch scratching, in JAX.

The OpenSim tasks in JAX are in `musculoskeletal`.
"""

import functools
import os
from pathlib import Path

import numpy as np

from jaxrl_assist.native import tables
from jaxrl_assist.native.env import NativeEnv
from jaxrl_assist.native.tasks import TASKS
from jaxrl_assist.native.world import Physics

__all__ = ["NativeEnv", "Physics", "make", "names"]

MAX_STARTS = 2**20
MIN_MASS, MAX_PARAMETER = 0.01, 1000
_WHOLE = int | np.integer
_NUMBER = _WHOLE | float | np.floating
_ROBOTS = tables.FOLDER / "robots"


def names() -> list[str]:
    return [task + robot.stem for task in TASKS for robot in sorted(_ROBOTS.glob("*.toml"))]


def make(
    name: str,
    num_envs: int = 1,
    *,
    robot: str | os.PathLike[str] | None = None,
    randomise: float = 0.0,
    starts: int | None = None,
    seed: int = 0,
    **physics: float,
) -> NativeEnv:
    """`num_envs` episodes of `name`, such as "FeedingBaxter".

    Args:
        robot: a table of your own, in place of the robot that `name` ends in.
        randomise: each episode scales each physical parameter by a factor within 1 +- this.
        starts: how many start states to draw: by default 4,096, or 1,024 for evaluation.
        seed: of the bank. The key given to `reset` chooses from it.
        physics: fields of `Physics`.
    """
    if unknown := sorted(physics.keys() - set(Physics._fields)):
        options = ", ".join(("robot", "randomise", "starts", "seed", *Physics._fields))
        raise ValueError(f"{name} has no option {unknown[0]!r}: it takes {options}")
    for option, value in physics.items():
        least = MIN_MASS if option == "mass" else 0
        if not (isinstance(value, _NUMBER) and least <= value <= MAX_PARAMETER):
            raise ValueError(f"{option} must be from {least} to {MAX_PARAMETER}, got {value!r}")
    if not (isinstance(randomise, _NUMBER) and 0 <= randomise < 1):
        raise ValueError(f"randomise must be at least 0 and below 1, got {randomise!r}")
    if starts is not None and not (isinstance(starts, _WHOLE) and 1 <= starts <= MAX_STARTS):
        raise ValueError(f"starts must be a whole number from 1 to {MAX_STARTS}, got {starts!r}")
    if not (isinstance(seed, _WHOLE) and 0 <= seed < 2**32):
        raise ValueError(f"seed must be a whole number from 0 to 2^32 - 1, got {seed!r}")
    task = next(task for task in TASKS if name.startswith(task))
    file = Path(robot) if robot else _ROBOTS / f"{name.removeprefix(task)}.toml"
    model = _load(task, file.resolve(), file.stat().st_mtime_ns)
    return NativeEnv(model, TASKS[task], num_envs, Physics(**physics), randomise, starts, seed)


@functools.lru_cache(maxsize=16)
def _load(task: str, file: Path, changed: int) -> tables.TaskModel:
    """One model for one table, so that its banks are drawn once."""
    return tables.load_model(task, file)

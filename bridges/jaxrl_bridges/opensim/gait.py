"""Potential-based shaping (Ng, Harada and Russell 1999) toward a reference gait.

A gait is an array (frames, 4) of poses: the angles in radians from straight down of the left
thigh, right thigh, left shank and right shank, positive where the lower end is ahead.
"""

import math
import os
from typing import Any

import numpy as np

from jaxrl_bridges.opensim.gait_files import read_gaits

SYNTHETIC_SPEEDS = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0, 3.0)
TOLERANCE = 0.25  # radians of RMS error at which the potential has fallen to 1/e
MAX_POSES = 2000  # of one reference; each step searches them all
MAX_REFERENCES = 100


def synthetic_gait(speed: float, frames: int = 100) -> np.ndarray:
    """One stride of a made-up walk, whose swing grows with `speed` in m/s. No one was recorded."""
    phase = (np.arange(frames)[:, None] / frames + [0, 0.5]) % 1  # 0 as each heel lands

    def bump(centre: float, width: float) -> np.ndarray:
        return np.exp(-((((phase - centre + 0.5) % 1 - 0.5) / width) ** 2))

    size = math.sqrt(speed / 1.25)
    thighs = 0.1 + 0.33 * size * np.cos(2 * math.pi * (phase + 0.03))
    knees = 0.05 + size * (0.25 * bump(0.14, 0.1) + bump(0.72, 0.14))
    return np.hstack([thighs, thighs - knees])


class GaitPotential:
    """How near a pose is to any in the reference of the nearest speed, from 0 to 1.

    It needs no clock, so it is a function of the state, as shaping requires.

    Args:
        source: "synthetic", a file, or a mapping from speeds in m/s to files.
        aspect: the video's width over its height, for keypoints that are fractions of the frame.
    """

    def __init__(self, source: Any, aspect: float | None = None) -> None:
        if source == "synthetic":
            if aspect is not None:
                raise ValueError("gait_aspect has no effect on the synthetic gait: drop it")
            gaits = {speed: synthetic_gait(speed) for speed in SYNTHETIC_SPEEDS}
        else:
            files = _files(source)
            gaits = dict(zip(files, read_gaits(files.values(), aspect), strict=True))
        self.speeds = np.array(sorted(gaits))
        self.gaits = [gaits[s][:: math.ceil(len(gaits[s]) / MAX_POSES)] for s in sorted(gaits)]

    def __call__(self, pose: np.ndarray, target: np.ndarray) -> float:
        """Rate a pose.

        Args:
            pose: (4,), as a row of a gait.
            target: a velocity (3,), which chooses the reference. If empty, the fastest applies.

        Returns:
            1 for a pose of the reference, falling toward 0 away from it.
        """
        index = abs(self.speeds - np.linalg.norm(target)).argmin() if target.size else -1
        return math.exp(-((self.gaits[index] - pose) ** 2).mean(1).min() / TOLERANCE**2)


def shaping(before: float, after: float, gamma: float, terminated: bool) -> float:
    """What to add to the reward of a step between two potentials.

    Every value then moves by minus its state's potential, and no action changes rank. No reward
    follows a fall, so its potential is 0. A time limit is not an end: the learner
    bootstraps there from a value that has moved too, so the potential must stay.
    """
    return (0.0 if terminated else gamma * after) - before


def _files(source: Any) -> dict[float, Any]:
    if isinstance(source, str | os.PathLike):
        return {0.0: source}
    usage = 'gait must be "synthetic", a file, or files by speed such as {"1.25": "walk.csv"}'
    try:
        files = {float(speed): os.fspath(path) for speed, path in dict(source).items()}
    except (TypeError, ValueError):
        raise ValueError(f"{usage}; got {source!r}") from None
    if not 1 <= len(files) == len(source) <= MAX_REFERENCES or not all(
        0 <= speed < math.inf for speed in files
    ):
        raise ValueError(f"gait needs 1 to {MAX_REFERENCES} distinct speeds, none negative")
    return files

"""Potential-based shaping (Ng, Harada and Russell 1999) toward a reference gait.

A gait is an array (frames, 4) of poses: the angles in radians from straight down of the left
thigh, right thigh, left shank and right shank, positive where the lower end is ahead.
"""

import functools
import math
import os
from typing import Any

import numpy as np

from jaxrl_bridges.opensim.gait_files import read_gaits

SYNTHETIC_SPEEDS = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0, 3.0)
USUAL_SPEED, USUAL_STRIDE_SECONDS = 1.25, 1.1  # of the synthetic gait; the speed is in m/s
TOLERANCE = 0.25  # radians of RMS error at which the potential has fallen to 1/e
RATE_TOLERANCE = 1.5  # radians a second that count as much in `walking_likeness`
MAX_POSES = 2000  # of one reference; each step searches them all
MAX_REFERENCES = 100


def synthetic_gait(speed: float, frames: int = 100) -> np.ndarray:
    """One stride of a made-up walk, whose swing grows with `speed` in m/s. No one was recorded."""
    phase = (np.arange(frames)[:, None] / frames + [0, 0.5]) % 1  # 0 as each heel lands

    def bump(centre: float, width: float) -> np.ndarray:
        return np.exp(-((((phase - centre + 0.5) % 1 - 0.5) / width) ** 2))

    size = math.sqrt(speed / USUAL_SPEED)
    thighs = 0.1 + 0.33 * size * np.cos(2 * math.pi * (phase + 0.03))
    knees = 0.05 + size * (0.25 * bump(0.14, 0.1) + bump(0.72, 0.14))
    return np.hstack([thighs, thighs - knees])


def synthetic_rates(speed: float, frames: int = 100) -> np.ndarray:
    """How fast the angles (frames, 4) of `synthetic_gait` change, in radians a second."""
    poses, seconds = synthetic_gait(speed, frames), USUAL_STRIDE_SECONDS / frames
    change = (np.roll(poses, -1, 0) - np.roll(poses, 1, 0)) / 2
    return change * math.sqrt(speed / USUAL_SPEED) / seconds


def walking_likeness(pose: np.ndarray, rates: np.ndarray, speed: Any) -> Any:
    """How like some instant of the synthetic gait the legs are, from 0 to about 1.5.

    The instants at which the legs pass each other count most, or else a shuffle with one leg always
    ahead would score well. The synthetic gait itself averages 1.

    Args:
        pose, rates: (4,), the angles and how fast they change.
        speed: of the reference, in m/s.
    """
    still, frames = synthetic_gait(0.0)[0], 32
    usual = np.hstack(
        [synthetic_gait(USUAL_SPEED, frames) - still, synthetic_rates(USUAL_SPEED, frames)]
    )
    passing = (usual[:, 4] - usual[:, 5]) ** 2
    weights = 0.4 + 0.6 * passing / passing.mean()
    units = 2 * np.repeat([TOLERANCE, RATE_TOLERANCE], 4)
    pace = speed / USUAL_SPEED
    seen, usual = np.append((pose - still) / np.sqrt(pace), rates / pace) / units, usual / units
    # One more than the squared distance to each frame, in a form that shares most of the work.
    distances = (seen @ seen + (1 + (usual**2).sum(1))) - 2 * usual @ seen
    return 1 / functools.reduce(np.minimum, distances / np.sqrt(weights)) ** 2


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
        frames = max(map(len, self.gaits))
        self._padded = np.array([np.resize(gait, (frames, 4)) for gait in self.gaits])

    def __call__(self, pose: Any, target: Any) -> Any:
        """Rate poses, which are NumPy's arrays or JAX's.

        Args:
            pose: (..., 4), as a row of a gait.
            target: a velocity (..., 3), which chooses the reference. If empty, the fastest does.

        Returns:
            1 for a pose of the reference, falling toward 0 away from it.
        """
        xp = pose.__array_namespace__()
        speed = xp.linalg.norm(target, axis=-1, keepdims=True)
        index = abs(speed - self.speeds).argmin(-1) if target.size else -1
        errors = (xp.asarray(self._padded, pose.dtype)[index] - pose[..., None, :]) ** 2
        return xp.exp(-errors.mean(-1).min(-1) / TOLERANCE**2)


def shaping(before: Any, after: Any, gamma: float, terminated: Any) -> Any:
    """What to add to the reward of a step between two potentials.

    Every value then moves by minus its state's potential, and no action changes rank. No reward
    follows a fall, so its potential is 0. A time limit is not an end: the learner
    bootstraps there from a value that has moved too, so the potential must stay.
    """
    return (1 - terminated) * gamma * after - before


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

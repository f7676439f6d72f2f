"""A second-order Runge-Kutta-Chebyshev method (Sommeijer, Shampine and Verwer 1997).

A walker's ground friction and muscle fibres decay at 5,000 to 10,000 a second, so the steps of
Simbody's explicit methods are held short by stability, not accuracy. This one is stable on such
modes over a step that grows with the square of its stages.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev

STAGES = 7
DAMPING = 0.6  # more than the usual 2/13, which lets more steps go astray
TOLERANCE = 0.5  # of the RMS error of a step, relative where a variable is over 1
LONGEST_STEP, LEAST_STEP = 0.01 / 3, 1e-4  # seconds; the least bounds the work
BLOWN_UP = 1e6  # no variable of a body gets here

Slope = Callable[[float, np.ndarray], np.ndarray]  # of a time and the variables


def tableau(stages: int, damping: float) -> np.ndarray:
    """(stages + 1, stages): row j weighs the slopes so far to give stage j. The last is the end."""
    w0, basis = 1 + damping / stages**2, [Chebyshev.basis(j) for j in range(stages + 1)]
    w1 = basis[-1].deriv()(w0) / basis[-1].deriv(2)(w0)
    b = [t.deriv(2)(w0) / t.deriv()(w0) ** 2 for t in [basis[2], basis[2], *basis[2:]]]
    rows = np.zeros((stages + 1, stages))
    rows[1, 0] = b[1] * w1
    for j in range(2, stages + 1):
        rows[j] = 2 * w0 * b[j] / b[j - 1] * rows[j - 1] - b[j] / b[j - 2] * rows[j - 2]
        newest = 2 * w1 * b[j] / b[j - 1]
        rows[j, j - 1] += newest
        rows[j, 0] -= newest * (1 - b[j - 1] * basis[j - 1](w0))
    return rows


WEIGHTS = tableau(STAGES, DAMPING)
TIMES = WEIGHTS.sum(1).tolist()


def integrate(slope: Slope, variables: np.ndarray, start: float, end: float) -> np.ndarray:
    """The variables at `end`, which are what `slope` was last called with.

    Nothing carries over between calls. Raises RuntimeError if even the least step blows up.
    """
    slopes = np.empty((STAGES + 1, len(variables)))
    slopes[0], time, step = slope(start, variables), start, LONGEST_STEP
    while (left := end - time) > LEAST_STEP / 100:
        step = left / math.ceil(left / step - 0.05)  # even steps, rather than a stub at the end
        after, error = _attempt(slope, variables, slopes, time, step)
        least = step < 1.1 * LEAST_STEP
        if least and error == math.inf:
            raise RuntimeError("the integration blew up")
        if error <= 1 or least:
            variables, slopes[0], time = after, slopes[-1], time + step
        growth = min(max(0.85 / max(error, 1e-9) ** (1 / 3), 0.4), 2)
        step = min(max(step * growth, LEAST_STEP), LONGEST_STEP)
    return variables


def _attempt(
    slope: Slope, before: np.ndarray, slopes: np.ndarray, time: float, step: float
) -> tuple[np.ndarray, float]:
    """One step and its error, in tolerances. Fills in all of `slopes` but the first."""
    for j in range(1, STAGES + 1):
        after = before + step * (WEIGHTS[j, :j] @ slopes[:j])
        if not abs(after).max() < BLOWN_UP:
            return after, math.inf
        slopes[j] = slope(time + step * TIMES[j], after)
    miss = 0.8 * (before - after) + 0.4 * step * (slopes[0] + slopes[-1])
    error = np.linalg.norm(miss / np.maximum(abs(before), 1)) / math.sqrt(len(miss)) / TOLERANCE
    return after, float(error) if np.isfinite(error) else math.inf

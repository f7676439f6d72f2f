"""A second-order Runge-Kutta-Chebyshev method (Sommeijer, Shampine and Verwer 1997).

A walker's ground friction and muscle fibres decay at 5,000 to 20,000 a second, so the steps of
Simbody's explicit methods are held short by stability, not accuracy. This one is stable on such
modes over a step that grows with the square of its stages.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev

# Pairs of (stages, steps that the whole span would take). A failed step is tried again with the
# next pair. Failure nearly always means instability, which more stages cure more cheaply than
# shorter steps.
SETTINGS = ((7, 3), (10, 3), (13, 3), (13, 6), (13, 12), (13, 24), (13, 48), (13, 96))
DAMPING = 0.6  # more than the usual 2/13, with which more steps fail
TOLERANCE = 0.5  # of the RMS error of a step, relative where a variable is over 1
DIVERGED = 1e6  # no body's variables reach this norm

Slope = Callable[[np.ndarray], np.ndarray]


def integrate(slope: Slope, variables: np.ndarray, span: float) -> np.ndarray:
    """The variables after `span` seconds, which are what `slope` was last called with.

    Nothing carries over between calls. The last setting bounds the work: its step is taken
    whatever its error, and raises RuntimeError if it blows up.
    """
    finest, last = SETTINGS[-1][1], len(SETTINGS) - 1
    rate, level, left = slope(variables), 0, finest
    while left:
        stages, steps = SETTINGS[level]
        share = min(finest // steps, left)
        after = _attempt(slope, variables, rate, stages, span * share / finest, level == last)
        if after is None and level == last:
            raise RuntimeError("the integration blew up")
        if after is None:
            level += 1
            continue
        (variables, rate), left = after, left - share
        if steps > SETTINGS[0][1]:  # what needs short steps, such as an impact, soon passes
            level -= 1
    return variables


@functools.cache
def tableau(stages: int, step: float) -> np.ndarray:
    """(stages, stages + 2): each row weighs the start and the slopes so far, to give a stage."""
    w0, basis = 1 + DAMPING / stages**2, [Chebyshev.basis(j) for j in range(stages + 1)]
    w1 = basis[-1].deriv()(w0) / basis[-1].deriv(2)(w0)
    b = [t.deriv(2)(w0) / t.deriv()(w0) ** 2 for t in [basis[2], basis[2], *basis[2:]]]
    rows = np.zeros((stages + 1, stages + 1))
    rows[1, 0] = b[1] * w1
    for j in range(2, stages + 1):
        rows[j] = 2 * w0 * b[j] / b[j - 1] * rows[j - 1] - b[j] / b[j - 2] * rows[j - 2]
        newest = 2 * w1 * b[j] / b[j - 1]
        rows[j, j - 1] += newest
        rows[j, 0] -= newest * (1 - b[j - 1] * basis[j - 1](w0))
    return np.insert(step * rows[1:], 0, 1, axis=1)


@np.errstate(over="ignore")  # a step that blows up is tried again
def _attempt(
    slope: Slope, before: np.ndarray, rate: np.ndarray, stages: int, step: float, forced: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """The variables and their slope after one step, or None if it failed."""
    known = np.zeros((stages + 2, len(before)))
    known[0], known[1] = before, rate
    for row, weights in enumerate(tableau(stages, step), 2):
        after = weights.dot(known)
        if not after.dot(after) < DIVERGED**2:
            return None
        known[row] = slope(after)
    miss = (0.8 * (before - after) + 0.4 * step * (rate + known[-1])) / np.maximum(abs(before), 1)
    limit = DIVERGED if forced else TOLERANCE
    return (after, known[-1]) if miss.dot(miss) <= len(miss) * limit**2 else None

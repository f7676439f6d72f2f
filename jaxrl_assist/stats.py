"""Uncertainty of a mean over seeds or episodes."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


def standard_error(samples: ArrayLike) -> np.ndarray:
    """The standard error of the mean over axis 0.

    A NaN counts as a missing sample. With fewer than two samples the result is NaN.
    """
    spread = np.ma.masked_invalid(np.asarray(samples, float))
    count = spread.count(axis=0)
    squares = np.ma.filled(((spread - spread.mean(axis=0)) ** 2).sum(axis=0), np.nan)
    return np.sqrt(squares / np.where(count > 1, count * (count - 1.0), np.nan))


def half_interval(samples: ArrayLike) -> np.ndarray:
    """Half the width of Student's 95% confidence interval for the mean over axis 0."""
    count = np.isfinite(np.asarray(samples, float)).sum(axis=0)
    return stdtrit(np.maximum(count - 1, 1), 0.975) * standard_error(samples)

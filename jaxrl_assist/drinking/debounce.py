"""Tells a deliberate press or release from a tremor or a knock. Imports no JAX."""

import math
from collections import deque
from statistics import median_low

from jaxrl_assist.drinking.rules import REGIONS

DWELL_SECONDS = 0.4
MAX_DELAY = 1.25  # in dwell times: the longest that a press waits, at any sample rate
HALF_PERIOD = 1 / 6  # seconds, of a 3 Hz tremor: a longer gap can hide a swing of it
DRAIN = 2  # how many times faster a timer runs down than up
MAX_DROPOUTS = 2  # a force that stays in its region over more than these is no tremor


def clock_tolerance(time: float) -> float:
    """How far rounding can move the difference of two times near `time`, in seconds."""
    return 1e-9 + 4 * math.ulp(time)


class Debouncer:
    """Passes a force region once the force has stayed in it for `dwell_seconds`.

    Each region has a timer that runs up while the force is in the region, and down while it is
    not. A tremor around a holding force is outside for half of each period, which empties the
    timer whatever the amplitude. A stray noisy sample during a press only sets it back a little.
    """

    def __init__(self, dwell_seconds: float) -> None:
        self.dwell_seconds = dwell_seconds
        self._timers = [0.0] * REGIONS
        self._intervals: deque[float] = deque(maxlen=9)  # the latest, which give the sample rate
        self._region: int | None = None
        self._dropouts = 0  # since the force entered its region

    def update(self, region: int, interval: float, tolerance: float) -> bool:
        """Take one sample, and return whether to act on it.

        Args:
            region: the force region that the sample is in.
            interval: the seconds since the previous sample.
            tolerance: the rounding error of `interval`.
        """
        dwell = self.dwell_seconds
        if self._region is None:  # the first sample may be the only one for a long time
            self._region, self._timers[region] = region, dwell
            return True
        if interval:
            self._intervals.append(interval)
        usual = min(interval, median_low(self._intervals or [0.0]))
        dropout = interval > max(HALF_PERIOD, 1.5 * usual) + tolerance
        entered, self._region = region != self._region, region
        self._dropouts = (0 if entered else self._dropouts) + dropout
        # The force may have been anywhere during a dropout, so the wait starts again after it.
        restart = dropout and self._dropouts <= MAX_DROPOUTS
        timers = [max(0.0, timer - DRAIN * interval) for timer in self._timers]
        before = timers[region] if entered or restart else self._timers[region]
        timers[region] = min(dwell, before + (usual if restart else interval))
        self._timers = timers
        # A slow sensor acts early if its next sample would come too late.
        return timers[region] >= min(dwell, MAX_DELAY * dwell - usual) - tolerance

"""The controllers that turn force readings into roll commands. Imports no JAX.

The safety rules live in `Controller`, so they hold whatever a subclass or its policy chooses.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from jaxrl_assist.drinking import rules
from jaxrl_assist.drinking.debounce import DWELL_SECONDS, Debouncer, clock_tolerance
from jaxrl_assist.drinking.json_files import ForceProfile
from jaxrl_assist.drinking.rules import DOWN, STAY, UP

MAX_SAME_TIME = 50  # samples: a 1 kHz sensor on a clock that ticks every 16 ms gives 16


class Command(NamedTuple):
    """What the robot is to do after one sample."""

    action: str  # what was done: "down", "stay", "up" or "fallback"
    level: int
    roll: float  # the angle to go to, in the unit of `lower` and `upper`
    fault: str | None  # why it fell back


class Controller(ABC):
    """Moves the cup by at most one level each `step_seconds`, and falls back on a bad reading.

    Args:
        levels: how many positions the cup has.
        profile: the user's force regions; the paper's by default.
        lower, upper: the limits of the roll. Level n is at lower + n x (upper - lower) / levels.
        step_seconds: the shortest time between two moves.
        dwell_seconds: how long a force must stay in a region before the cup moves. The default
            ignores knocks and tremors from 3 Hz up, and 0 acts on every sample.
        max_gap_seconds: a longer silence between two samples counts as a missing reading.
        max_same_time: more samples in a row with one timestamp count as a stopped clock.
    """

    def __init__(
        self,
        levels: int = 10,
        profile: ForceProfile | None = None,
        *,
        lower: float = 0.0,
        upper: float = 90.0,
        step_seconds: float = 0.5,
        dwell_seconds: float = DWELL_SECONDS,
        max_gap_seconds: float = math.inf,
        max_same_time: float = MAX_SAME_TIME,
    ) -> None:
        rules.check_levels(levels)
        if not 0 < step_seconds < math.inf:
            raise ValueError(f"step_seconds must be positive and finite, got {step_seconds}")
        if not 0 <= dwell_seconds < math.inf:
            raise ValueError(f"dwell_seconds must be 0 or more and finite, got {dwell_seconds}")
        if not isinstance(profile, ForceProfile | None):
            raise ValueError(f"profile must be a ForceProfile, got {profile!r}")
        if not max_gap_seconds > 0:
            raise ValueError(f"max_gap_seconds must be positive, got {max_gap_seconds}")
        if not 1 <= max_same_time < math.inf:
            raise ValueError(f"max_same_time must be at least 1 and finite, got {max_same_time}")
        self.levels = levels
        self.profile = profile or ForceProfile()
        self.upper = upper
        self.step_seconds = step_seconds
        self.dwell_seconds = dwell_seconds
        self.max_gap_seconds = max_gap_seconds
        self.max_same_time = max_same_time
        self.reset(lower)

    def reset(self, lower: float) -> None:
        """Begin a new use, with the cup at `lower`, the angle at which it meets this user."""
        if not 0 < self.upper - lower < math.inf:
            raise ValueError(f"the roll needs finite lower < upper, got {lower} and {self.upper}")
        self.lower = lower
        self.level = 0
        self.fault: str | None = None
        self._sampled_at: float | None = None
        self._same_time = 0
        self._interval: float | None = None
        self._moved_at = -math.inf
        self._debouncer = Debouncer(self.dwell_seconds)

    def step(self, time: float, force: float | None) -> Command:
        """Take one sample.

        Args:
            time: when it was taken, in seconds from any origin.
            force: the reading in newtons, or None if it is missing.

        Returns:
            The command. After a bad reading it is "fallback" until `reset`; nothing is raised.
        """
        time, force = _number(time), _number(force)
        if self._sampled_at is not None and time != self._sampled_at:
            # Samples that share one tick of a coarse clock are taken to be evenly spaced. The
            # first tick is no guide to their spacing, as the use may have begun late in it.
            known = self._interval is not None or self._same_time == 1
            self._interval = (time - self._sampled_at) / self._same_time if known else 0.0
        self._same_time = self._same_time + 1 if time == self._sampled_at else 1
        self.fault = self.fault or self._fault(time, force)
        self._sampled_at = time
        if self.fault:
            # At once, not level by level: a tipped cup keeps pouring.
            self.level = 0
            return Command("fallback", 0, self.lower, self.fault)
        move, tolerance = 0, clock_tolerance(time)
        region = self.profile.region(force)
        deliberate = self._debouncer.update(region, self._interval or 0.0, tolerance)
        if deliberate and time - self._moved_at >= self.step_seconds - tolerance:
            action = self.choose(force)
            if action in (DOWN, UP) and 0 <= self.level + action - STAY < self.levels:
                move = int(action) - STAY
        if move:
            self.level, self._moved_at = self.level + move, time
        roll = self.lower + self.level * (self.upper - self.lower) / self.levels
        return Command(rules.ACTIONS[STAY + move], self.level, roll, None)

    @abstractmethod
    def choose(self, force: float) -> int:
        """The action that is wanted at `self.level`, for a force within the limit."""

    def _fault(self, time: float, force: float) -> str | None:
        gap = 0.0 if self._sampled_at is None else time - self._sampled_at
        if math.isnan(force):
            return "the force reading is missing"
        if force > self.profile.limit:
            return f"{force:g} N is over the limit of {self.profile.limit:g} N"
        if force < -self.profile.drift:
            return f"{force:g} N is too far below zero to be sensor drift"
        if not math.isfinite(time) or gap < 0:
            return "the time is missing or ran backwards"
        if self._same_time > self.max_same_time:
            return f"the clock has stopped: {self._same_time} samples in a row have one time"
        if gap > self.max_gap_seconds + clock_tolerance(time):
            return f"no reading came for {gap:g} s"
        return None


class PolicyController(Controller):
    """Looks up its action in a policy, by the cup's level and the force's region.

    Args:
        policy: (3 x levels,), an action for each state, as `solve` returns it.
        profile: the user's force regions; the paper's by default.
        check_intent: whether to refuse a policy that disagrees with the user's intent.
        **options: the keywords of `Controller`.
    """

    def __init__(
        self,
        policy: ArrayLike,
        profile: ForceProfile | None = None,
        *,
        check_intent: bool = True,
        **options: float,
    ) -> None:
        table = rules.as_policy(policy)
        if check_intent:
            rules.check_intent(table)
        self.policy = tuple(table.tolist())
        super().__init__(len(table) // rules.REGIONS, profile, **options)

    def choose(self, force: float) -> int:
        return self.policy[rules.state_index(self.level, self.profile.region(force))]


class IfElseController(Controller):
    """The paper's baseline, which compares the force with two thresholds. See `Controller`."""

    def choose(self, force: float) -> int:
        if force < self.profile.hold_from:
            return DOWN
        if force <= self.profile.hold_to:
            return STAY
        return UP


def _number(reading: Any) -> float:
    """Convert a reading to a float, or to NaN: an exception would leave the cup tipped."""
    try:
        return float(reading)
    except (TypeError, ValueError, OverflowError):
        return math.nan

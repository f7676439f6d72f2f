"""Forces on single coordinates: springs, soft limits and motors."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxrl_assist.physics.dynamics import Equations
from jaxrl_assist.physics.symbolic import clip


class Force(Protocol):
    """A passive term of the equations of motion."""

    def add_to(self, equations: Equations) -> None:
        """Add the force for `equations.motion`, and note it in `equations.records`."""


class Spring(NamedTuple):
    """A linear spring and damper. It records its force."""

    name: str
    coordinate: str
    stiffness: Any
    damping: Any
    rest: float = 0.0

    def add_to(self, equations: Equations) -> None:
        value, speed, _ = equations.motion.coordinates[self.coordinate]
        force = self.stiffness * (self.rest - value) - self.damping * speed
        impedance = self.damping + equations.lag * self.stiffness
        equations.add_force({self.coordinate: 1.0}, force, impedance)
        equations.records[self.name] = [force]


class SoftLimit(NamedTuple):
    """A spring and a damper that fade in over `transition`, beyond each of two limits.

    It records its force and its potential energy.
    """

    name: str
    coordinate: str
    lower: float
    upper: float
    lower_stiffness: float
    upper_stiffness: float
    damping: float
    transition: float

    def add_to(self, equations: Equations) -> None:
        value, speed, _ = equations.motion.coordinates[self.coordinate]
        below, above = np.minimum(value - self.lower, 0.0), np.maximum(value - self.upper, 0.0)
        excess, spring = below + above, self.lower_stiffness * below + self.upper_stiffness * above
        x = np.minimum(abs(excess) / self.transition, 1.0)
        share = x**3 * (10 + x * (6 * x - 15))
        force = -share * (spring + self.damping * speed)
        steepest = max(self.lower_stiffness, self.upper_stiffness)
        stiffness = steepest * (share + 30 * x**3 * (1 - x) ** 2)
        impedance = share * self.damping + equations.lag * stiffness
        equations.add_force({self.coordinate: 1.0}, force, impedance)
        # The integral of the spring's force: within the transition, and then beyond it.
        within = x**5 * (2 + x * (6 / 7 * x - 2.5)) * self.transition**2
        beyond = (excess**2 - (x * self.transition) ** 2) / 2
        energy = (within + beyond) * abs(spring) / np.maximum(abs(excess), 1e-30)
        equations.records[self.name] = [force, energy]


class Motor(NamedTuple):
    """A force of `strength` times its activation, which follows its control. It records the force.

    Attributes:
        low, high: the bounds of the control.
        time_constant: seconds, of the activation's first-order lag. 0 is none.
    """

    name: str
    coordinate: str
    strength: Any
    low: float = -math.inf
    high: float = math.inf
    time_constant: float = 0.0
    default_activation: float = 0.0

    def activate(self, activation: Any, control: Any, seconds: float) -> Any:
        """The activation after `seconds` under this control."""
        kept = math.exp(-seconds / self.time_constant) if self.time_constant else 0.0
        return kept * activation + (1 - kept) * clip(control, self.low, self.high)

    def add_to(self, equations: Equations, activation: Any) -> None:
        equations.add_force({self.coordinate: 1.0}, self.strength * activation)
        equations.records[self.name] = [self.strength * activation]

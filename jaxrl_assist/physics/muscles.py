"""Hill-type muscles with elastic tendons: Thelen's (2003) and Millard's (2013).

Lengths are in optimal fibre lengths and forces in maximum isometric forces, unless a name or a
comment says otherwise. Each law gives its value and its slope.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl_assist.physics.curves import Curve, choose_piece
from jaxrl_assist.physics.paths import PathPoint
from jaxrl_assist.physics.symbolic import clip, stack_scalars, unstack_scalars, where

TOE_FORCE, TOE_SHAPE = 0.33, 3.0  # of Thelen's tendon, which is straight above that force
TOE_STRAIN = 99 * math.exp(3) / (166 * math.exp(3) - 67)  # over the strain at a force of 1


class ThelenLaws(NamedTuple):
    """The force laws of Thelen's muscle. Comments give OpenSim's names."""

    tendon_strain: Any  # FmaxTendonStrain
    passive_strain: Any  # FmaxMuscleStrain
    active_shape: Any  # KshapeActive
    passive_shape: Any  # KshapePassive
    velocity_shape: Any  # Af
    eccentric_force: Any  # Flen
    linear_above: Any  # fv_linear_extrap_threshold

    def tendon(self, strain: Any) -> tuple[Any, Any]:
        toe = TOE_STRAIN * self.tendon_strain
        scale, stiffness = TOE_FORCE / math.expm1(TOE_SHAPE), 0.67 / (self.tendon_strain - toe)
        growth = np.exp(TOE_SHAPE / toe * clip(strain, 0.0, toe))
        force = scale * (growth - 1) + stiffness * np.maximum(strain - toe, 0.0)
        slope = where(strain > toe, stiffness, scale * TOE_SHAPE / toe * growth)
        return force, where(strain > 0, slope, 0.0)

    def passive(self, length: Any) -> tuple[Any, Any]:
        rate, scale = self.passive_shape / self.passive_strain, 1 / (np.exp(self.passive_shape) - 1)
        growth = np.exp(rate * np.maximum(length - 1, 0.0))
        return scale * (growth - 1), where(length > 1, scale * rate * growth, 0.0)

    def active(self, length: Any) -> Any:
        return np.exp(np.maximum(-((length - 1) ** 2) / self.active_shape, -30.0))

    def top_speed(self, activation: Any) -> Any:
        """The share of the maximum contraction velocity that this activation reaches."""
        return 0.25 + 0.75 * activation

    def velocity(self, active: Any, drag: Any, load: Any) -> tuple[Any, Any]:
        """Solve `active * force_velocity(v) + drag * v = load` for v, in top speeds.

        Returns:
            v, and the slope there of the left side.
        """
        # Each branch is a hyperbola (1 + p v) / (1 - q v), so the equation is a quadratic.
        steep = (2 + 2 / self.velocity_shape) / (self.eccentric_force - 1)
        p = where(load > active, steep * self.eccentric_force, 1.0)
        q = where(load > active, -steep, 1 / self.velocity_shape)
        top = self.linear_above * self.eccentric_force
        fastest = (top - 1) / (steep * (self.eccentric_force - top))
        curved = clip(load, -drag, top * active + fastest * drag)  # tangents continue it
        b, surplus = active * p + drag + curved * q, curved - active
        velocity = 2 * surplus / (b + np.sqrt(b * b - 4 * drag * q * surplus))
        slope = active * (p + q) / (1 - q * velocity) ** 2 + drag
        return velocity + (load - curved) / slope, slope


class MillardLaws(NamedTuple):
    """The force laws of Millard's muscle with a damped fibre. The methods are `ThelenLaws`'."""

    tendon_curve: Curve  # of the tendon's length over its slack length
    passive_curve: Curve
    active_curve: Curve
    velocity_points: tuple[tuple[Any, Any], ...]  # (velocity, force); straight lines join them
    damping: Any

    def tendon(self, strain: Any) -> tuple[Any, Any]:
        return self.tendon_curve(1 + strain)[:2]

    def passive(self, length: Any) -> tuple[Any, Any]:
        return self.passive_curve(length)[:2]

    def active(self, length: Any) -> Any:
        return self.active_curve(length)[0]

    def top_speed(self, activation: Any) -> Any:
        return 1.0

    def velocity(self, active: Any, drag: Any, load: Any) -> tuple[Any, Any]:
        points, drag = self.velocity_points, drag + self.damping
        lines = [(points[0][1], 0.0)]
        for (v0, f0), (v1, f1) in itertools.pairwise(points):
            lines.append((f0 - v0 * (f1 - f0) / (v1 - v0), (f1 - f0) / (v1 - v0)))
        passed = [load > active * force + drag * velocity for velocity, force in points]
        intercept, slope = choose_piece(passed, [*lines, (points[-1][1], 0.0)])
        slope = active * slope + drag
        return (load - active * intercept) / slope, slope


class Contraction(NamedTuple):
    """What a muscle does at the end of a substep, if its path is as long as was predicted.

    Attributes:
        tension, stiffness: along the path, in N and N/m. The fibre's yielding is included.
        fibre_velocity: a second.
        yielding: what each metre of extra path adds to the fibre's length.
        fibre_force: in N.
    """

    tension: Any
    stiffness: Any
    fibre_velocity: Any
    yielding: Any
    fibre_force: Any


class Fibre(NamedTuple):
    """A muscle's mechanics, whatever path it takes.

    Attributes:
        strength: the maximum isometric force, in N.
        optimal_length, slack_length: of the fibre and of the tendon, in m.
        width: the sine of the pennation angle at the optimal length. The width is constant.
        shortest: the least length of the fibre.
        max_velocity: of contraction, in optimal lengths a second.
        rise_time, fall_time: the time constants of activation, in s.
    """

    laws: ThelenLaws | MillardLaws
    strength: Any
    optimal_length: Any
    slack_length: Any
    width: Any
    shortest: Any
    max_velocity: Any
    rise_time: Any
    fall_time: Any
    min_activation: Any

    def effective(self, activation: Any) -> Any:
        """The activation that acts, and that OpenSim reports."""
        return clip(activation, self.min_activation, 1.0)

    def activate(self, activation: Any, excitation: Any, seconds: float) -> Any:
        """The activation after `seconds` of this excitation, by Heun's method."""
        # Time constants that the step cannot resolve are lengthened until it is stable.
        rise, fall = np.maximum(self.rise_time, seconds), np.maximum(self.fall_time, 2 * seconds)

        def change(state: Any) -> Any:
            level = self.effective(state)
            gap, factor = clip(excitation, 0.0, 1.0) - level, 0.5 + 1.5 * level
            return gap * where(gap > 0, seconds / rise / factor, seconds / fall * factor)

        first = change(activation)
        return activation + (first + change(activation + first)) / 2

    def contract(
        self, path_length: Any, activation: Any, length: Any, velocity: Any, lag: float
    ) -> Contraction:
        """Balance the fibre against its tendon, implicitly.

        Args:
            path_length: in m.
            length, velocity: the prediction for the fibre. If its velocity turns out greater, its
                length is greater by `lag` seconds of the difference.
        """
        level, length = self.effective(activation), np.maximum(length, self.shortest)
        secant, tendon, tendon_slope = self._tendon(path_length, length)
        passive, passive_slope = self.laws.passive(length)
        # With the elastic forces linearised, they resist the fibre's velocity as a damper would.
        pull = tendon_slope * secant
        drag = lag * (pull * secant + passive_slope)
        load = tendon * secant - passive + drag * velocity
        top = self.max_velocity * self.laws.top_speed(level)
        share, slope = self.laws.velocity(level * self.laws.active(length), drag * top, load)
        found, yielding = share * top, lag * pull * top / slope
        return Contraction(
            self.strength * (tendon - lag * pull * (found - velocity)),
            self.strength / self.optimal_length * (tendon_slope - pull * yielding),
            found,
            yielding / self.optimal_length,
            self.strength * tendon * secant,
        )

    def imbalance(self, path_length: Any, activation: Any, length: Any) -> Any:
        """By how much a fibre that is held at `length` pulls harder than its tendon."""
        secant, tendon, _ = self._tendon(path_length, length)
        active = self.effective(activation) * self.laws.active(length)
        return active + self.laws.passive(length)[0] - tendon * secant

    def _tendon(self, path_length: Any, length: Any) -> tuple[Any, Any, Any]:
        """The secant of the pennation angle, and the tendon's force and its slope."""
        along = np.sqrt(length * length - self.width * self.width)
        strain = (path_length - self.optimal_length * along) / self.slack_length - 1
        force, slope = self.laws.tendon(strain)
        return length / along, force, slope * (self.optimal_length / self.slack_length)


class Muscle(NamedTuple):
    """A fibre and a tendon along a path. It records its tension."""

    name: str
    path: tuple[PathPoint, ...]
    fibre: Fibre
    default_activation: float = 0.05


def for_each_fibre(
    function: Callable[..., Any], muscles: Sequence[Muscle], *columns: Any
) -> list[Any]:
    """`function(fibre, *row)` for each muscle, recorded only once for all of one kind.

    Args:
        function: returns a pytree of scalars.
        columns: each has a scalar for every muscle.
    """
    rows = list(zip((muscle.fibre for muscle in muscles), *columns, strict=True))
    kinds: dict[Any, list[int]] = {}
    for index, row in enumerate(rows):
        kinds.setdefault(jax.tree.structure(row), []).append(index)
    results: dict[int, Any] = {}
    for indices in kinds.values():
        stacked = jax.tree.map(lambda *values: stack_scalars(values), *(rows[i] for i in indices))
        leaves, structure = jax.tree.flatten(function(*stacked))
        each = zip(*(unstack_scalars(leaf, len(indices)) for leaf in leaves), strict=True)
        results |= zip(indices, (jax.tree.unflatten(structure, x) for x in each), strict=True)
    return [results[index] for index in range(len(rows))]

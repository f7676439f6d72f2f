"""The path of a muscle over the skeleton: its length and its moment arms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrl_assist.physics.curves import Curve
from jaxrl_assist.physics.geometry import Transform, cross_product
from jaxrl_assist.physics.kinematics import Kinematics
from jaxrl_assist.physics.symbolic import where


class PathPoint(NamedTuple):
    """A point that a muscle passes through.

    Attributes:
        frame: on `body`. A fixed point is at its origin.
        coordinate: the one that `span` or `curves` depend on.
        span: if given, the point is on the path only while the coordinate is within it.
        curves: if given, the point's x, y and z in `frame`.
    """

    body: str
    frame: Transform
    coordinate: str | None = None
    span: tuple[float, float] | None = None
    curves: tuple[Curve, ...] = ()


class PlacedPoint(NamedTuple):
    """A path point at one instant. `location` and its derivative `drift` are (3,), in the body."""

    point: PathPoint
    location: np.ndarray
    drift: np.ndarray
    active: Any


def place_point(point: PathPoint, motion: Kinematics) -> PlacedPoint:
    """Work out where a point is on its body, and whether the path passes through it."""
    location, drift, active = np.zeros(3), np.zeros(3), True
    if point.coordinate is not None:
        value = motion.coordinates[point.coordinate][0]
        if point.span:
            active = (value >= point.span[0]) & (value <= point.span[1])
        if point.curves:
            # As in OpenSim, the point stops at the coordinate's limits, but its slope does not.
            low, high = motion.model.coordinates[point.coordinate].limits
            (location, drift, _), (first, *_), (last, *_) = (
                np.array([curve(x) for curve in point.curves]).T for x in (value, low, high)
            )
            location = where(value < low, first, where(value > high, last, location))
    return PlacedPoint(point, point.frame.point(location), point.frame.rotation @ drift, active)


def measure_path(path: Sequence[PathPoint], motion: Kinematics) -> tuple[Any, dict[str, Any]]:
    """The length of a path, and its derivative by each coordinate that changes it, by name."""
    points = [place_point(point, motion) for point in path]
    length: Any = 0.0
    slopes: dict[str, Any] = {}
    for index, start in enumerate(points):
        reached = start.active  # whether the path leaves `start`, and has met no point since
        for end in points[index + 1 :]:
            used = reached & end.active
            span, rates = _segment(start, end, motion)
            length = length + where(used, span, 0.0)
            inverse = where(used, 1 / np.maximum(span, 1e-9), 0.0)
            for name, rate in rates:
                slopes[name] = slopes.get(name, 0.0) + rate * inverse
            if end.active is True:
                break
            reached = reached & np.logical_not(end.active)
    return length, slopes


def _segment(
    start: PlacedPoint, end: PlacedPoint, motion: Kinematics
) -> tuple[Any, list[tuple[str, Any]]]:
    """The length of a straight piece, and the terms of its derivatives times that length."""
    names = list(motion.model.free)
    sides = [motion.on_link(p.point.body, p.location) for p in (start, end)]
    shared = set(sides[0][0].lineage()) & set(sides[1][0].lineage())
    climbs: tuple[list[Any], ...] = [], []
    tops = []
    # Carry each end up to the first link that bears them both.
    for (link, location), climb in zip(sides, climbs, strict=True):
        while link not in shared and link.parent:
            climb.append((link, location))
            link, location = link.parent, link.to_parent(location) + link.offset
        tops.append(location)
    chord, rates = tops[1] - tops[0], []
    for placed, climb, outward in zip((start, end), climbs, (-chord, chord), strict=True):
        for link, location in reversed(climb):
            outward = link.from_parent(outward)
            line = np.append(cross_product(location, outward), outward)
            rates += [(names[index], unit @ line) for index, unit in link.motions.items()]
        # OpenSim leaves out the work of a point that moves towards another on its own body.
        point = placed.point
        if point.curves and point.coordinate and start.point.body != end.point.body:
            drift = motion.frames[point.body][1].rotation @ placed.drift
            rates.append((point.coordinate, drift @ outward))
    return np.sqrt(chord @ chord), rates

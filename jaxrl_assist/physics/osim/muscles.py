"""The muscles of a .osim file. Each default is OpenSim's."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from jaxrl_assist.physics.curves import Curve, line, rounded_corners
from jaxrl_assist.physics.geometry import Transform
from jaxrl_assist.physics.muscles import Fibre, MillardLaws, Muscle, ThelenLaws
from jaxrl_assist.physics.osim.document import Part
from jaxrl_assist.physics.osim.tree import TreeReader, read_function
from jaxrl_assist.physics.paths import PathPoint

MUSCLES = ("Thelen2003Muscle", "Millard2012EquilibriumMuscle")
MAX_PATH_POINTS = 32
SMALL = 1e-6  # the least value of a property that must be positive
SPAN_MARGIN = 1e-5  # by which OpenSim widens the range of a conditional point


def read_muscle(part: Part, tree: TreeReader) -> Muscle:
    """A muscle of one of the classes in `MUSCLES`."""
    for switch in ("ignore_tendon_compliance", "ignore_activation_dynamics"):
        if part.flag(switch):
            part.refuse(f"sets {switch}, which is not supported")
    for path in part.parts("*"):
        if path.kind.endswith("Path") and path.kind != "GeometryPath":
            path.refuse()
    points = tuple(_point(x, tree) for x in part.parts(".//PathPointSet/objects/*"))
    if not 2 <= len(points) <= MAX_PATH_POINTS:
        part.refuse(f"needs a GeometryPath of 2 to {MAX_PATH_POINTS} points")
    is_thelen = part.kind == MUSCLES[0]
    laws = _thelen(part) if is_thelen else _millard(part)
    width = math.sin(part.number("pennation_angle_at_optimal", 0.0, 0, 1.5))
    steepest = part.number("maximum_pennation_angle", math.acos(0.1), SMALL, math.pi / 2)
    least_active = laws.active_curve.knots[0] if isinstance(laws, MillardLaws) else SMALL
    fibre = Fibre(
        laws,
        strength=part.number("max_isometric_force", 1000.0, 0),
        optimal_length=part.number("optimal_fiber_length", 0.1, SMALL),
        slack_length=part.number("tendon_slack_length", 0.2, SMALL),
        width=width,
        shortest=max(width / min(math.sin(steepest), 0.9999), least_active),
        max_velocity=part.number("max_contraction_velocity", 10.0, SMALL),
        rise_time=part.number("activation_time_constant", 0.015 if is_thelen else 0.01, SMALL),
        fall_time=part.number("deactivation_time_constant", 0.05 if is_thelen else 0.04, SMALL),
        min_activation=part.number("minimum_activation", 0.01, 0.01 * is_thelen, 1),
    )
    return Muscle(part.name, points, fibre, part.number("default_activation", 0.05, 0, 1))


def _point(part: Part, tree: TreeReader) -> PathPoint:
    if part.kind not in ("PathPoint", "ConditionalPathPoint", "MovingPathPoint"):
        part.refuse()
    body, frame = tree.frame(part, "socket_parent_frame", "body")
    if part.kind == "MovingPathPoint":
        sockets = [(f"socket_{axis}_coordinate", f"{axis}_coordinate") for axis in "xyz"]
        drivers = [tree.coordinate(part, *x) if part.text(*x) else None for x in sockets]
        if len(names := set(drivers) - {None}) > 1:
            part.refuse("follows more than one coordinate, which is not supported")
        functions = (read_function(part.part(f"{axis}_location/*")) for axis in "xyz")
        pairs = zip(functions, drivers, strict=True)
        curves = tuple(curve if driver else line(0.0, curve(0.0)[0]) for curve, driver in pairs)
        if names:
            return PathPoint(body, frame, names.pop(), curves=curves)
        location = np.array([curve(0.0)[0] for curve in curves])
    else:
        location = part.numbers("location", [0, 0, 0])
    point = PathPoint(body, Transform(frame.rotation, frame.point(location)))
    if part.kind != "ConditionalPathPoint":
        return point
    low, high = part.numbers("range", [0, 0], infinite=True).tolist()
    coordinate = tree.coordinate(part, "socket_coordinate", "coordinate")
    return point._replace(coordinate=coordinate, span=(low - SPAN_MARGIN, high + SPAN_MARGIN))


def _thelen(part: Part) -> ThelenLaws:
    eccentric = part.number("Flen", 1.4, 1 + SMALL)
    return ThelenLaws(
        tendon_strain=part.number("FmaxTendonStrain", 0.04, SMALL),
        passive_strain=part.number("FmaxMuscleStrain", 0.6, SMALL),
        active_shape=part.number("KshapeActive", 0.45, SMALL),
        passive_shape=part.number("KshapePassive", 5.0, SMALL, 50),
        velocity_shape=part.number("Af", 0.25, SMALL),
        eccentric_force=eccentric,
        linear_above=part.number("fv_linear_extrap_threshold", 0.95, 1 / eccentric, 1 - SMALL),
    )


def _millard(part: Part) -> MillardLaws:
    def curve(kind: str) -> Part:
        return next(iter(part.parts(kind)), Part(Element(kind), part.defaults))

    if (damping := part.number("fiber_damping", 0.1)) < 1e-3:
        part.refuse("has no fiber_damping, which is not supported")
    velocity = _force_velocity(curve("ForceVelocityCurve"))
    return MillardLaws(
        _tendon(curve("TendonForceLengthCurve")),
        _passive(curve("FiberForceLengthCurve")),
        _active(curve("ActiveForceLengthCurve")),
        tuple(piece[:2] for piece in velocity.pieces[1:]),
        damping,
    )


def _tendon(part: Part) -> Curve:
    strain = part.number("strain_at_one_norm_force", 0.049, SMALL)
    stiffness = part.number("stiffness_at_one_norm_force", 1.375 / strain, 1 / strain + SMALL)
    force = part.number("norm_force_at_toe_end", 2 / 3, SMALL, 1)
    toe, middle = (1 + strain + (y - 1) / stiffness for y in (force, force / 2))
    foot = 1 + (toe - 1) / 10
    bend = ((foot + middle) / 2, force / 4, force / 2 / (middle - foot))
    curviness = part.number("curviness", 0.5, 0, 1)
    return rounded_corners([(1, 0, 0), bend, (toe, force, stiffness)], [curviness] * 2, 8)


def _passive(part: Part) -> Curve:
    slack = 1 + part.number("strain_at_zero_force", 0.0)
    taut = 1 + part.number("strain_at_one_norm_force", 0.7, slack - 1 + SMALL)
    low = part.number("stiffness_at_low_force", 0.2, SMALL)
    high = part.number("stiffness_at_one_norm_force", 2 / (taut - slack), SMALL)
    toe = 0.1 * min(1 / high, taut - slack)
    points = [(slack, 0, 0), (slack + toe, low * toe / 2, low), (taut, 1, high)]
    return rounded_corners(points, [part.number("curviness", 0.75, 0, 1)] * 2, 6)


def _active(part: Part) -> Curve:
    """With a damped fibre, OpenSim lowers the curve's minimum to 0."""
    shortest = part.number("min_norm_active_fiber_length", 0.4441, SMALL, 0.9)
    knee = part.number("transition_norm_fiber_length", 0.73, shortest + SMALL, 0.95)
    longest = part.number("max_norm_active_fiber_length", 1.8123, 1.1 + SMALL)
    slope = part.number("shallow_ascending_slope", 0.8616, 0)
    force = 1 - slope * (0.95 - knee)
    points = [
        (shortest, 0, 0),
        ((shortest + knee) / 2, force / 2, 1.25 * force / (knee - shortest)),
        ((knee + 0.95) / 2, (force + 1) / 2, slope),
        (1, 1, 0),
        ((1.05 + longest) / 2, 0.5, -1 / (longest - 1.1)),
        (longest, 0, 0),
    ]
    return rounded_corners(points, [1.0] * 5, 6)


def _force_velocity(part: Part) -> Curve:
    """With a damped fibre, OpenSim levels the curve off at both ends."""
    shortening = part.number("concentric_slope_near_vmax", 0.25, SMALL)
    lengthening = part.number("eccentric_slope_near_vmax", 0.15, SMALL)
    most = part.number("max_eccentric_velocity_force_multiplier", 1.4, 1)
    points = [
        (-1, 0, 0),
        (-0.9, 0.05 * shortening, shortening),
        (0, 1, part.number("isometric_slope", 5.0, SMALL)),
        (0.9, most - 0.05 * lengthening, lengthening),
        (1, most, 0),
    ]
    concentric = part.number("concentric_curviness", 0.6, 0, 1)
    eccentric = part.number("eccentric_curviness", 0.9, 0, 1)
    return rounded_corners(points, [concentric, concentric, eccentric, eccentric], 16)

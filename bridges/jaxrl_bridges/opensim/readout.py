"""How each entry of osim-rl's state dictionary is read from OpenSim."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxrl_bridges.opensim.library import opensim
from jaxrl_bridges.opensim.skeleton import Articulation, BodyPoint, BodyPoses, Skeleton

Parts = dict[str, dict[str, Any]]  # by kind, and then by name
CLASSES = {
    "actuators": "Actuator",
    "bodies": "Body",
    "forces": "Force",
    "joint_objects": "Joint",
    "markers": "Marker",
    "muscles": "Muscle",
    "spheres": "ContactSphere",
}


class Group(NamedTuple):
    """How to read one top-level entry of the state dictionary, such as "joint_pos"."""

    kind: str  # of the parts that it has an entry for
    reader: Callable[[Any, Any], Any]  # of a part and a state
    needs_forces: bool = False


def find_parts(model: Any) -> Parts:
    """The parts of an `opensim.Model`, wherever they are in its tree of components.

    An entry of "joints" is the list of that joint's coordinates. A muscle or other force that
    shares its name with an earlier one is listed under its path.
    """
    components = list(model.getComponentsList())
    parts: Parts = {kind: {} for kind in CLASSES}
    for kind, found in parts.items():
        for part in filter(None, map(getattr(opensim(), CLASSES[kind]).safeDownCast, components)):
            name = part.getName()
            found[part.getAbsolutePathString() if name in found else name] = part
    parts["coordinates"] = {part.getName(): part for part in model.getCoordinateSet()}
    parts["joints"] = {
        name: [joint.get_coordinates(i) for i in range(joint.numCoordinates())]
        for name, joint in parts["joint_objects"].items()
    }
    parts["totals"] = {
        "mass_center_pos": model.calcMassCenterPosition,
        "mass_center_vel": model.calcMassCenterVelocity,
        "mass_center_acc": model.calcMassCenterAcceleration,
    }
    return parts


def skeleton_of(model: Any, parts: Parts, state: Any) -> Skeleton:
    """The skeleton of an `opensim.Model`, given its `parts` and a `state` in its default pose."""
    state, coordinates = opensim().State(state), parts["coordinates"]
    defaults = {name: part.getValue(state) for name, part in coordinates.items()}
    for part in coordinates.values():
        part.setLocked(state, False)
        part.setClamped(state, False)  # nothing holds the ranges in a simulation

    def pose(values: Mapping[str, float]) -> BodyPoses:
        for name, value in {**defaults, **values}.items():
            coordinates[name].setValue(state, value, False)
        model.realizePosition(state)
        return {
            name: (rotation(body, state), np.array(xyz(body.getPositionInGround(state))))
            for name, body in (parts["bodies"] | {"ground": model.getGround()}).items()
        }

    def point(frame: Any, location: Any, radius: float = 0.0) -> BodyPoint:
        on_body = frame.findTransformInBaseFrame().shiftFrameStationToBase(location)
        return BodyPoint(body_of(frame), np.array(xyz(on_body)), radius)

    def articulation(name: str, joint: Any) -> Articulation:
        names = tuple(part.getName() for part in parts["joints"][name])
        pivot = point(joint.getChildFrame(), opensim().Vec3(0))
        return Articulation(body_of(joint.getParentFrame()), pivot, names)

    return Skeleton(
        {name: body.getMass() for name, body in parts["bodies"].items()},
        {name: point(body, body.getMassCenter()) for name, body in parts["bodies"].items()},
        {name: articulation(name, joint) for name, joint in parts["joint_objects"].items()},
        defaults,
        frozenset(name for name, part in coordinates.items() if part.getDefaultLocked()),
        {name: point(x.getParentFrame(), x.get_location()) for name, x in parts["markers"].items()},
        tuple(
            point(x.getFrame(), x.get_location(), x.getRadius()) for x in parts["spheres"].values()
        ),
        tuple(parts["muscles"]),
        pose,
    )


def body_of(frame: Any) -> str:
    """The name of the body that a frame is fixed to, or else "ground"."""
    base = frame.findBaseFrame()
    return "ground" if opensim().Ground.safeDownCast(base) else base.getName()


def xyz(vector: Any) -> list[float]:
    """An `opensim.Vec3` as a list."""
    return [vector.get(0), vector.get(1), vector.get(2)]


def rotation(body: Any, state: Any) -> np.ndarray:
    """(3, 3), whose columns are the body's axes."""
    matrix = body.getTransformInGround(state).R()
    return np.array([[matrix.get(i, j) for j in range(3)] for i in range(3)])


def _joint(method: str) -> Callable[[Any, Any], list[float]]:
    return lambda joint, state: [getattr(coordinate, method)(state) for coordinate in joint]


def _vector(method: str) -> Callable[[Any, Any], list[float]]:
    return lambda part, state: xyz(getattr(part, method)(state))


def _euler_angles(body: Any, state: Any) -> list[float]:
    return xyz(body.getTransformInGround(state).R().convertRotationToBodyFixedXYZ())


def _force(force: Any, state: Any) -> list[float]:
    values = force.getRecordValues(state)
    return [values.get(i) for i in range(values.size())]


def _muscle(muscle: Any, state: Any) -> dict[str, float]:
    return {
        "activation": muscle.getActivation(state),
        "fiber_length": muscle.getFiberLength(state),
        "fiber_velocity": muscle.getFiberVelocity(state),
        "fiber_force": muscle.getFiberForce(state),
    }


def _marker(marker: Any, state: Any) -> dict[str, list[float]]:
    return {
        "pos": xyz(marker.getLocationInGround(state)),
        "vel": xyz(marker.getVelocityInGround(state)),
        "acc": xyz(marker.getAccelerationInGround(state)),
    }


GROUPS = {
    "joint_pos": Group("joints", _joint("getValue")),
    "joint_vel": Group("joints", _joint("getSpeedValue")),
    "joint_acc": Group("joints", _joint("getAccelerationValue"), True),
    "body_pos": Group("bodies", _vector("getPositionInGround")),
    "body_vel": Group("bodies", _vector("getLinearVelocityInGround")),
    "body_acc": Group("bodies", _vector("getLinearAccelerationInGround"), True),
    "body_pos_rot": Group("bodies", _euler_angles),
    "body_vel_rot": Group("bodies", _vector("getAngularVelocityInGround")),
    "body_acc_rot": Group("bodies", _vector("getAngularAccelerationInGround"), True),
    "forces": Group("forces", _force, True),
    "muscles": Group("muscles", _muscle, True),
    "markers": Group("markers", _marker, True),
    "misc": Group("totals", lambda total, state: xyz(total(state)), True),
}

"""How each entry of osim-rl's state dictionary is read from OpenSim."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxrl_bridges.opensim.library import opensim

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


def body_of(frame: Any) -> str:
    """The name of the body, or the ground, that a frame is fixed to."""
    return frame.findBaseFrame().getName()


def sphere_centre(sphere: Any, state: Any) -> list[float]:
    return xyz(sphere.getFrame().findStationLocationInGround(state, sphere.get_location()))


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

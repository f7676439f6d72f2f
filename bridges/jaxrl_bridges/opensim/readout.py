"""How each entry of osim-rl's state dictionary is read from OpenSim."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Group(NamedTuple):
    kind: str  # of the parts that it has an entry for
    reader: Callable[[Any, Any], Any]  # of a part and a state
    needs_forces: bool = False


def find_parts(model: Any) -> dict[str, dict[str, Any]]:
    """The parts of a model by kind and name. A joint is the list of its coordinates."""
    sets = {
        "bodies": model.getBodySet(),
        "coordinates": model.getCoordinateSet(),
        "forces": model.getForceSet(),
        "markers": model.getMarkerSet(),
        "muscles": model.getMuscles(),
    }
    parts = {kind: {part.getName(): part for part in found} for kind, found in sets.items()}
    parts["joints"] = {
        joint.getName(): [joint.get_coordinates(i) for i in range(joint.numCoordinates())]
        for joint in model.getJointSet()
    }
    parts["totals"] = {
        "mass_center_pos": model.calcMassCenterPosition,
        "mass_center_vel": model.calcMassCenterVelocity,
        "mass_center_acc": model.calcMassCenterAcceleration,
    }
    return parts


def xyz(vector: Any) -> list[float]:
    return [vector.get(0), vector.get(1), vector.get(2)]


def rotation(body: Any, state: Any) -> np.ndarray:
    """(3, 3), whose columns are the body's axes."""
    matrix = body.getTransformInGround(state).R()
    return np.array([[matrix.get(i, j) for j in range(3)] for i in range(3)])


def _joint(method: str) -> Callable[[Any, Any], list[float]]:
    return lambda joint, state: [getattr(coordinate, method)(state) for coordinate in joint]


def _vector(method: str) -> Callable[[Any, Any], list[float]]:
    return lambda part, state: xyz(getattr(part, method)(state))


def _angles(body: Any, state: Any) -> list[float]:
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
    "body_pos_rot": Group("bodies", _angles),
    "body_vel_rot": Group("bodies", _vector("getAngularVelocityInGround")),
    "body_acc_rot": Group("bodies", _vector("getAngularAccelerationInGround"), True),
    "forces": Group("forces", _force, True),
    "muscles": Group("muscles", _muscle, True),
    "markers": Group("markers", _marker, True),
    "misc": Group("totals", lambda total, state: xyz(total(state)), True),
}

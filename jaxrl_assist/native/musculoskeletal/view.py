"""Reads osim-rl's state dictionary from the physics' `Data`."""

from functools import cached_property
from typing import Any

import numpy as np

from jaxrl_assist.native.musculoskeletal.subject import Parameters, Subject
from jaxrl_assist.physics.forward import assemble
from jaxrl_assist.physics.kinematics import forward_kinematics
from jaxrl_assist.physics.model import Data
from jaxrl_assist.physics.paths import place_point

ORDERS = ("pos", "vel", "acc")  # osim-rl's words for a quantity and its two derivatives


class DataView:
    """The bridge's `StateView` of one environment, whose numbers may be recorded scalars."""

    def __init__(self, subject: Subject, data: Data, parameters: Parameters) -> None:
        self.skeleton, self.anatomy = subject.skeleton, subject.anatomy
        self.model, self.data = subject.varied(parameters), data
        self.motion = forward_kinematics(
            self.model, data.position, data.velocity, data.acceleration
        )

    def read(self, group: str, name: str) -> Any:
        match group.split("_"):
            case ["joint", order]:
                names = self.skeleton.joints[name].coordinates
                return [self.motion.coordinates[x][ORDERS.index(order)] for x in names]
            case ["body", order]:
                return list(self.motion.point(name, np.zeros(3))[ORDERS.index(order)])
            case ["body", "pos", "rot"]:
                return _euler_angles(self.axes(name))
            case ["body", order, "rot"]:
                link = self.motion.frames[name][0]
                return list(link.pose.rotation @ (link.spin if order == "vel" else link.spin_rate))
            case ["markers"]:
                body, location, _ = self.skeleton.markers[name]
                return dict(zip(ORDERS, map(list, self.motion.point(body, location)), strict=True))
            case ["muscles"]:
                return self._muscle(self.skeleton.muscles.index(name))
            case ["forces"]:
                return self._forces[0].records[name]
            case ["misc"]:
                return list(self._mass_centre[ORDERS.index(name.removeprefix("mass_center_"))])
        raise ValueError(f"the state dictionary has no group {group!r}")

    def describe(self) -> dict[str, dict[str, Any]]:
        parts = self.skeleton
        names: dict[str, Any] = {f"joint_{order}": parts.joints for order in ORDERS}
        names |= {f"body_{order}{end}": parts.masses for end in ("", "_rot") for order in ORDERS}
        names |= {"forces": self._forces[0].records, "muscles": parts.muscles}
        names |= {"markers": parts.markers, "misc": [f"mass_center_{order}" for order in ORDERS]}
        return {group: {x: self.read(group, x) for x in found} for group, found in names.items()}

    def each(self, kind: str, method: str) -> list[Any]:
        match kind, method:
            case "muscles", "getActivation":
                levels = zip(self.model.muscles, self.data.activation, strict=False)
                return [muscle.fibre.effective(level) for muscle, level in levels]
            case "muscles", "getNormalizedFiberLength":
                return list(self.data.fibre_length)
        raise ValueError(f"{method} of the {kind} can be read only in OpenSim")

    def axes(self, body: str) -> np.ndarray:
        return self.motion.pose(body).rotation

    def muscle_paths(self) -> dict[str, list[Any]]:
        placed = {x.name: [place_point(p, self.motion) for p in x.path] for x in self.model.muscles}
        return {
            name: [self.motion.pose(p.point.body).point(p.location) for p in points if p.active]
            for name, points in placed.items()
        }

    @cached_property
    def _forces(self) -> Any:
        return assemble(self.model, self.data, 0.0)

    @cached_property
    def _mass_centre(self) -> Any:
        """(3, 3): its position, velocity and acceleration."""
        bodies = self.model.bodies
        moments = sum(x.mass * np.array(self.motion.point(x.name, x.centre)) for x in bodies)
        return moments * (1 / sum(x.mass for x in bodies))

    def _muscle(self, index: int) -> dict[str, Any]:
        fibre = self.model.muscles[index].fibre
        return {
            "activation": fibre.effective(self.data.activation[index]),
            "fiber_length": self.data.fibre_length[index] * fibre.optimal_length,
            "fiber_velocity": self.data.fibre_velocity[index] * fibre.optimal_length,
            "fiber_force": self._forces[1][index].contraction.fibre_force,
        }


def _euler_angles(axes: np.ndarray) -> list[Any]:
    """The turns about the body's x, y and z, in that order, that give it these `axes`."""
    level = np.sqrt(axes[0, 0] ** 2 + axes[0, 1] ** 2)
    sides = (-axes[1, 2], axes[2, 2]), (axes[0, 2], level), (-axes[0, 1], axes[0, 0])
    return [np.arctan2(*pair) for pair in sides]

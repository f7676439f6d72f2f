"""What a model is made of, and what changes while it moves. Units are SI, and angles radians."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxrl_assist.physics.curves import Curve
from jaxrl_assist.physics.geometry import Transform

GROUND = "ground"


class Coordinate(NamedTuple):
    """An angle or a distance of a joint. A locked one keeps its default value."""

    name: str
    default: float = 0.0
    default_speed: float = 0.0
    limits: tuple[float, float] = (-10.0, 10.0)  # they exert no force
    locked: bool = False


class JointAxis(NamedTuple):
    """A turn about, or a slide along, a unit vector (3,), by a function of one coordinate."""

    direction: np.ndarray
    coordinate: str | None  # None if the function is constant
    function: Curve


class Joint(NamedTuple):
    """What carries the body `child` on the body `parent`, which may be `GROUND`.

    Attributes:
        parent_frame, child_frame: the joint's two frames, each in its body.
        slides: these move the child's frame along axes of the parent's frame.
        turns: these then rotate it, each about an axis of the frame that the last one left.
    """

    name: str
    parent: str
    child: str
    parent_frame: Transform = Transform()
    child_frame: Transform = Transform()
    coordinates: tuple[Coordinate, ...] = ()
    slides: tuple[JointAxis, ...] = ()
    turns: tuple[JointAxis, ...] = ()


class Body(NamedTuple):
    """A rigid body, with its centre of mass (3,) and its inertia (3, 3) about that."""

    name: str
    mass: Any
    centre: np.ndarray
    inertia: np.ndarray


class Site(NamedTuple):
    """A named point (3,) on a body: a marker, or with a radius, a contact sphere."""

    name: str
    body: str
    location: np.ndarray
    radius: float = 0.0


@dataclass(frozen=True, eq=False)
class Model:
    """A tree of bodies and the forces on it. Its masses and forces may be recorded scalars.

    Attributes:
        joints: one for each body, in any order.
        gravity: (3,).
        muscles: instances of `muscles.Muscle`. Their excitations come first among the controls.
        motors: instances of `forces.Motor`, whose controls follow.
        forces: passive terms, each with the method `add_to` of `forces.Force`.
        markers, spheres: points for tasks and pictures. They exert no force by being listed here.
    """

    bodies: tuple[Body, ...]
    joints: tuple[Joint, ...]
    gravity: np.ndarray
    muscles: tuple[Any, ...] = ()
    motors: tuple[Any, ...] = ()
    forces: tuple[Any, ...] = ()
    markers: tuple[Site, ...] = ()
    spheres: tuple[Site, ...] = ()

    @cached_property
    def coordinates(self) -> dict[str, Coordinate]:
        """All coordinates by name, the locked ones too."""
        return {c.name: c for joint in self.joints for c in joint.coordinates}

    @cached_property
    def joints_from_ground(self) -> list[Joint]:
        """The joints, each after the one that carries its parent."""
        found = [joint for joint in self.joints if joint.parent == GROUND]
        for above in found:
            found += [joint for joint in self.joints if joint.parent == above.child]
        return found

    @cached_property
    def free(self) -> dict[str, int]:
        """The index in `Data.position` of each coordinate that is not locked."""
        names = [c.name for j in self.joints_from_ground for c in j.coordinates if not c.locked]
        return {name: index for index, name in enumerate(names)}


class Data(NamedTuple):
    """The state of a model. Each leaf may have a leading batch axis.

    Attributes:
        position, velocity, acceleration: (free coordinates,), in the order of `Model.free`.
        activation: (muscles + motors,). A muscle's can sink below its minimum, as in OpenSim, and
            then acts as that minimum.
        fibre_length, fibre_velocity: (muscles,), in optimal fibre lengths.
        mean_velocity, mean_acceleration, mean_fibre_velocity: over the last substep. They are the
            integrator's memory.
    """

    position: Any
    velocity: Any
    acceleration: Any
    activation: Any
    fibre_length: Any
    fibre_velocity: Any
    mean_velocity: Any
    mean_acceleration: Any
    mean_fibre_velocity: Any

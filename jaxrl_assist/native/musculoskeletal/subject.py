"""The model that a task is set, and the parameters by which it can vary."""

import dataclasses
import gzip
import os
from collections.abc import Mapping
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from jaxrl_assist.physics.curves import line
from jaxrl_assist.physics.dynamics import Equations
from jaxrl_assist.physics.forces import Spring
from jaxrl_assist.physics.geometry import Transform
from jaxrl_assist.physics.kinematics import forward_kinematics
from jaxrl_assist.physics.model import GROUND, Body, Coordinate, Joint, JointAxis, Model
from jaxrl_assist.physics.osim.loader import parse_osim, read_osim
from jaxrl_assist.physics.simulate import make_data
from jaxrl_bridges.opensim.anatomy import Anatomy
from jaxrl_bridges.opensim.skeleton import Articulation, BodyPoint, BodyPoses, Skeleton
from jaxrl_bridges.opensim.tasks import Reaching, Task, arm


class Parameters(NamedTuple):
    """Factors on the model's own values.

    Attributes:
        prosthesis_stiffness, prosthesis_damping: of the springs on the prosthesis' joints.
        prosthesis_mass: of its bodies, and of their inertias.
        muscle_strength: of the maximum isometric forces. In a state there is one for each muscle.
    """

    prosthesis_stiffness: Any = 1.0
    prosthesis_damping: Any = 1.0
    prosthesis_mass: Any = 1.0
    muscle_strength: Any = 1.0


class Subject:
    """A model that has been fitted to a task.

    Args:
        model_file: a .osim file, or None for the task's own.

    Attributes:
        start: the `Data` of its default pose, as a batch of one.
        parameter_names: the fields of `Parameters` that change this model.
    """

    def __init__(self, task: Task, model_file: str | os.PathLike[str] | None) -> None:
        model = shipped_model(str(task.model_file)) if model_file is None else read_osim(model_file)
        if not (model.muscles + model.motors and model.free):
            raise ValueError("the model needs a free coordinate, and a muscle or other actuator")
        model = _with_ball(model) if isinstance(task, Reaching) else model
        self.model = _with_defaults(model, task.fit(_skeleton(model)))
        self.skeleton, self.start = _skeleton(self.model), make_data(self.model)
        self.anatomy = Anatomy(self.skeleton)
        self._prosthesis = self.anatomy.prosthesis
        moved = {c.name for j in model.joints if j.child in self._prosthesis for c in j.coordinates}
        self._springs = {
            x.name for x in model.forces if isinstance(x, Spring) and x.coordinate in moved
        }
        parts = zip(
            Parameters._fields,
            (self._springs, self._springs, self._prosthesis, model.muscles),
            strict=True,
        )
        self.parameter_names = {name for name, present in parts if present}

    def varied(self, parameters: Parameters) -> Model:
        """The model under the `parameters` of one environment."""
        model, (stiffness, damping, mass, strengths) = self.model, parameters
        bodies = (
            x._replace(mass=x.mass * mass, inertia=x.inertia * mass)
            if x.name in self._prosthesis
            else x
            for x in model.bodies
        )
        forces = (
            x._replace(stiffness=x.stiffness * stiffness, damping=x.damping * damping)
            if x.name in self._springs
            else x
            for x in model.forces
        )
        muscles = (
            x._replace(fibre=x.fibre._replace(strength=x.fibre.strength * factor))
            for x, factor in zip(model.muscles, strengths, strict=True)
        )
        return dataclasses.replace(
            model, bodies=tuple(bodies), forces=tuple(forces), muscles=tuple(muscles)
        )


def shipped_model(file_name: str) -> Model:
    """One of osim-rl's six models, such as "arm2dof6musc.osim". See `models/README.md`."""
    file = resources.files(__package__) / "models" / f"{file_name}.gz"
    return parse_osim(gzip.decompress(file.read_bytes()))


def _skeleton(model: Model) -> Skeleton:
    def pose(values: Mapping[str, float]) -> BodyPoses:
        posed = _with_defaults(model, values)
        position = [posed.coordinates[name].default for name in posed.free]
        motion = forward_kinematics(posed, position, *np.zeros((2, len(position))))
        return {body: motion.pose(body) for body in motion.frames}

    def articulation(joint: Joint) -> Articulation:
        pivot = BodyPoint(joint.child, joint.child_frame.position)
        return Articulation(joint.parent, pivot, tuple(c.name for c in joint.coordinates))

    return Skeleton(
        {body.name: body.mass for body in model.bodies},
        {body.name: BodyPoint(body.name, body.centre) for body in model.bodies},
        {joint.name: articulation(joint) for joint in model.joints},
        {name: c.default for name, c in model.coordinates.items()},
        frozenset(model.coordinates.keys() - model.free.keys()),
        {marker.name: BodyPoint(*marker[1:]) for marker in model.markers},
        tuple(BodyPoint(*sphere[1:]) for sphere in model.spheres),
        tuple(muscle.name for muscle in model.muscles),
        pose,
    )


def _with_defaults(model: Model, values: Mapping[str, float]) -> Model:
    def changed(c: Coordinate) -> Coordinate:
        return c._replace(default=values[c.name]) if c.name in values else c

    joints = (x._replace(coordinates=tuple(map(changed, x.coordinates))) for x in model.joints)
    return dataclasses.replace(model, joints=tuple(joints))


class _Support(NamedTuple):
    """Bears the weight of the arm's target, which OpenSim locks at its height."""

    name: str

    def add_to(self, equations: Equations) -> None:
        link = equations.motion.frames[self.name][0]
        weight = arm.BALL_MASS * equations.motion.model.gravity @ link.pose.rotation
        equations.add_wrench(link, np.append(np.zeros(3), -weight * [1, 1, 0]))


def _with_ball(model: Model) -> Model:
    """Add the body by which osim-rl shows the arm's target."""
    names = [f"{arm.BALL_JOINT}_coord_{index}" for index in range(3)]
    axes = zip(np.eye(3)[[2, 0, 1]], names, strict=True)
    turn, *slides = (JointAxis(axis, name, line(1.0, 0.0)) for axis, name in axes)
    far = Transform(position=np.array(arm.BALL_OFFSET))
    coordinates = tuple(map(Coordinate, names))
    joint = Joint(
        arm.BALL_JOINT, GROUND, arm.BALL, Transform(), far, coordinates, tuple(slides), (turn,)
    )
    ball = Body(arm.BALL, arm.BALL_MASS, np.zeros(3), np.diag(arm.BALL_INERTIA))
    return dataclasses.replace(
        model,
        bodies=(*model.bodies, ball),
        joints=(*model.joints, joint),
        forces=(*model.forces, _Support(arm.BALL)),
    )

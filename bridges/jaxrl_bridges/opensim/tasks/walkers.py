"""The tasks on two legs: the 2017 challenge's runner, and both rounds of AI for Prosthetics."""

import math
from typing import Any

import numpy as np

from jaxrl_bridges.opensim import integrators
from jaxrl_bridges.opensim.anatomy import Anatomy
from jaxrl_bridges.opensim.library import opensim
from jaxrl_bridges.opensim.readout import find_parts, sphere_centre
from jaxrl_bridges.opensim.simulation import Simulation
from jaxrl_bridges.opensim.tasks.base import Task, read_joints

FALL_HEIGHT = 0.6  # metres, of the pelvis
FEET = ("toes_l", "toes_r", "talus_l", "talus_r")
SLOWEST_TARGET = 0.5  # m/s; the speed reward divides by no less


class Walker(Task):
    """A task on two legs. Its target is a velocity (3,), if it has one."""

    def prepare(self, model: Any) -> None:
        """Stand the model on the floor if it would start fallen, as one at the origin does."""
        state, parts = opensim().State(model.getWorkingState()), find_parts(model)
        anatomy = Anatomy(model, parts, state)
        pelvis = parts["bodies"][anatomy.pelvis]

        def height(body: Any) -> float:
            model.realizePosition(state)
            return body.getPositionInGround(state).get(1)

        if (start := height(pelvis)) >= FALL_HEIGHT:
            return
        soles = [sphere_centre(s, state)[1] - s.getRadius() for s in parts["spheres"].values()]
        rise = -min(soles or map(height, parts["bodies"].values()))
        for coordinate in (c for name in anatomy.root_joints for c in parts["joints"][name]):
            value = coordinate.getValue(state)
            coordinate.setValue(state, value + rise, False)
            if math.isclose(height(pelvis), start + rise) and start + rise >= FALL_HEIGHT:
                return coordinate.setDefaultValue(value + rise)
            coordinate.setValue(state, value, False)
        raise ValueError(f"the model's pelvis starts under {FALL_HEIGHT} m, which counts as a fall")

    def fallen(self, sim: Simulation) -> bool:
        return bool(sim.read("body_pos", sim.anatomy.pelvis)[1] < FALL_HEIGHT)

    def info(self, sim: Simulation, target: np.ndarray) -> dict[str, float]:
        return {"fall": float(self.fallen(sim))}


class Running(Walker):
    """The 2017 challenge's planar runner: get as far as possible."""

    model_file = "gait9dof18musc.osim"
    fast_integrator = integrators.BOUNDED_EULER

    def observe(self, sim: Simulation, target: np.ndarray) -> list[float]:
        legs = _joint_names(sim, "hip_l", "hip_r", "knee_l", "knee_r", "ankle_l", "ankle_r")
        values = read_joints(sim, (*sim.anatomy.root_joints, *legs), ("joint_pos", "joint_vel"))
        for body in map(sim.anatomy.bodies.get, ("head", "pelvis", "torso", *FEET)):
            values += sim.read("body_pos", body)[:2] if body else [0.0, 0.0]
        values += sim.read("misc", "mass_center_pos") + sim.read("misc", "mass_center_vel")
        return values + [0.0] * 5  # where the 2017 challenge had muscle strengths and obstacles

    def progress(self, sim: Simulation) -> float:
        return sim.read("body_pos", sim.anatomy.pelvis)[0]

    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        return 0.0


class Prosthetics(Walker):
    """Round 1 of the 2018 challenge: run at 3 m/s."""

    steps = 300
    fast_integrator = integrators.CHEBYSHEV
    rewards = ("challenge", "speed")

    def __init__(self, planar: bool = False, prosthetic: bool = True) -> None:
        version = "pros_20180507" if prosthetic else "20170320"
        self.model_file = f"gait14dof22musc_{'planar_' if planar else ''}{version}.osim"

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        return np.tile([3.0, 0.0, 0.0], (self.steps + 1, 1))

    def observe(self, sim: Simulation, target: np.ndarray) -> list[float]:
        origin = _side_view(sim, sim.anatomy.pelvis)
        values = origin[1:]
        for body in map(sim.anatomy.bodies.get, ("head", "torso", *FEET)):
            if not body:
                values += [0.0] * len(origin)  # as osim-rl has it for the foot of its prosthesis
                continue
            row = _side_view(sim, body)
            for position in (0, 1, 6):
                row[position] -= origin[position]
            values += row
        joints = _joint_names(
            sim, "ankle_l", "ankle_r", "back", "hip_l", "hip_r", "knee_l", "knee_r"
        )
        values += read_joints(sim, joints)
        for name in sorted(sim.parts["muscles"]):
            muscle = sim.read("muscles", name)
            values += [muscle["activation"], muscle["fiber_length"], muscle["fiber_velocity"]]
        x, y, _ = sim.read("misc", "mass_center_pos")
        values += [x - origin[0], y - origin[1]]
        return values + sim.read("misc", "mass_center_vel") + sim.read("misc", "mass_center_acc")

    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        return 9 - (sim.read("body_vel", sim.anatomy.pelvis)[0] - target[0]) ** 2

    def speed_reward(self, sim: Simulation, target: np.ndarray) -> float:
        """1 - |target - v|^2 / |target|^2, which is 1 on target and 0 at a standstill."""
        return 1 - _squared_error(sim, target) / max(target @ target, SLOWEST_TARGET**2)


class ProstheticsRound2(Prosthetics):
    """Round 2: follow a velocity that changes about every 3 s, with little effort."""

    steps = 1000
    fast_integrator = integrators.CHEBYSHEV

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        changes = rng.poisson(300, 10).cumsum()
        speed = 1.25 + np.append(0, rng.uniform(-0.5, 0.5, 10).cumsum())
        heading = np.append(0, rng.uniform(-math.pi / 8, math.pi / 8, 10).cumsum())
        velocities = np.stack([speed * np.cos(heading), np.zeros(11), speed * np.sin(heading)], 1)
        return velocities[changes.searchsorted(np.arange(self.steps + 1), "right")]

    def unobserved_target(self, target: np.ndarray) -> list[float]:
        return [target[0], target[2]]

    def describe(self, sim: Simulation, target: np.ndarray) -> dict[str, Any]:
        return sim.describe() | {"target_vel": target.tolist()}

    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        effort = sum(x * x for x in sim.each("muscles", "getActivation"))
        return 10 - _squared_error(sim, target) - 0.001 * effort


def _joint_names(sim: Simulation, *roles: str) -> tuple[str, ...]:
    """The model's names for those of these joints that it has."""
    return tuple(filter(None, map(sim.anatomy.joints.get, roles)))


def _side_view(sim: Simulation, body: str) -> list[float]:
    """Position, velocity and acceleration in x and y, and then the same three about z."""
    groups = ("body_pos", "body_vel", "body_acc")
    linear = [x for group in groups for x in sim.read(group, body)[:2]]
    return linear + [sim.read(f"{group}_rot", body)[2] for group in groups]


def _squared_error(sim: Simulation, target: np.ndarray) -> float:
    forward, _, sideways = sim.read("body_vel", sim.anatomy.pelvis)
    return (forward - target[0]) ** 2 + (sideways - target[2]) ** 2

"""The tasks on two legs: the 2017 challenge's runner, and both rounds of AI for Prosthetics."""

import math
from typing import Any

import numpy as np

from jaxrl_bridges.opensim import integrators, pelvis
from jaxrl_bridges.opensim.anatomy import Anatomy
from jaxrl_bridges.opensim.gait import walking_likeness
from jaxrl_bridges.opensim.skeleton import Skeleton
from jaxrl_bridges.opensim.tasks.base import Task, read_joints
from jaxrl_bridges.opensim.view import StateView

FALL_HEIGHT = 0.6  # metres, of the pelvis
FEET = ("toes_l", "toes_r", "talus_l", "talus_r")
SLOWEST_TARGET = 0.5  # m/s; the speed reward divides by no less
WALK_WEIGHTS = {
    "upright": 0.05,  # paid for each step
    "near_target": 0.6,  # these two fall off with the velocity's error, slowly and fast
    "on_target": 0.4,
    "facing": 0.2,  # the cosine between the pelvis's forward axis and the target
    "stride": 1.0,  # the legs' likeness to the synthetic gait
    "effort": -0.015,  # the sum of the squared activations
}


class Walker(Task):
    """A task on two legs. Its target is a velocity (3,), if it has one."""

    def fit(self, skeleton: Skeleton) -> dict[str, float]:
        """Stand the model on the floor if it would start fallen, as one at the origin does."""
        anatomy, poses = Anatomy(skeleton), skeleton.pose({})
        self._start = poses[anatomy.pelvis][1]
        if self._start[1] >= FALL_HEIGHT:
            return {}
        rise = -skeleton.lowest(poses)
        for name in (
            c for joint in anatomy.root_joints for c in skeleton.joints[joint].coordinates
        ):
            raised = {name: skeleton.defaults[name] + rise}
            height = skeleton.pose(raised)[anatomy.pelvis][1][1]
            lifts = name not in skeleton.locked and math.isclose(height, self._start[1] + rise)
            if lifts and height >= FALL_HEIGHT:
                return raised
        raise ValueError(f"the model's pelvis starts under {FALL_HEIGHT} m, which counts as a fall")

    def fallen(self, sim: StateView) -> bool:
        return sim.read("body_pos", sim.anatomy.pelvis)[1] < FALL_HEIGHT

    def info(self, sim: StateView, goal: np.ndarray) -> dict[str, float]:
        x, _, z = sim.read("body_pos", sim.anatomy.pelvis) - self._start
        vx, _, vz = sim.read("body_vel", sim.anatomy.pelvis)
        travel = {"distance": np.sqrt(x * x + z * z), "speed": np.sqrt(vx * vx + vz * vz)}
        return {"fall": self.fallen(sim)} | travel


class Running(Walker):
    """The 2017 challenge's planar runner: get as far as possible."""

    model_file = "gait9dof18musc.osim"
    fast_integrator = integrators.BOUNDED_EULER

    def observe(self, sim: StateView, target: np.ndarray) -> list[float]:
        legs = _joint_names(sim, "hip_l", "hip_r", "knee_l", "knee_r", "ankle_l", "ankle_r")
        values = read_joints(sim, (*sim.anatomy.root_joints, *legs), ("joint_pos", "joint_vel"))
        for body in map(sim.anatomy.bodies.get, ("head", "pelvis", "torso", *FEET)):
            values += sim.read("body_pos", body)[:2] if body else [0.0, 0.0]
        values += sim.read("misc", "mass_center_pos") + sim.read("misc", "mass_center_vel")
        return values + [0.0] * 5  # where the 2017 challenge had muscle strengths and obstacles

    def progress(self, sim: StateView) -> float:
        return sim.read("body_pos", sim.anatomy.pelvis)[0]

    def reward(self, sim: StateView, target: np.ndarray) -> float:
        return 0.0


class Prosthetics(Walker):
    """Round 1 of the 2018 challenge: run at 3 m/s."""

    steps = 300
    fast_integrator = integrators.CHEBYSHEV
    rewards = ("challenge", "speed", "walk")

    def __init__(self, planar: bool = False, prosthetic: bool = True) -> None:
        version = "pros_20180507" if prosthetic else "20170320"
        self.model_file = f"gait14dof22musc_{'planar_' if planar else ''}{version}.osim"

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        return np.tile([3.0, 0.0, 0.0], (self.steps + 1, 1))

    def observe(self, sim: StateView, target: np.ndarray) -> list[float]:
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
        for name in sorted(sim.skeleton.muscles):
            muscle = sim.read("muscles", name)
            values += [muscle["activation"], muscle["fiber_length"], muscle["fiber_velocity"]]
        x, y, _ = sim.read("misc", "mass_center_pos")
        values += [x - origin[0], y - origin[1]]
        return values + sim.read("misc", "mass_center_vel") + sim.read("misc", "mass_center_acc")

    def reward(self, sim: StateView, target: np.ndarray) -> float:
        return 9 - (sim.read("body_vel", sim.anatomy.pelvis)[0] - target[0]) ** 2

    def speed_reward(self, sim: StateView, target: np.ndarray) -> float:
        """1 - |target - v|^2 / |target|^2, which is 1 on target and 0 at a standstill."""
        return 1 - _squared_error(sim, target) / np.maximum(target @ target, SLOWEST_TARGET**2)

    def walk_reward(self, sim: StateView, target: np.ndarray) -> float:
        """Pays for keeping to the target velocity with a human stride. See `WALK_WEIGHTS`."""
        error, axes = _squared_error(sim, target), sim.axes(sim.anatomy.pelvis)
        speed = np.maximum(np.sqrt(target @ target), SLOWEST_TARGET)
        terms = {
            "upright": 1.0,
            "near_target": np.exp(-error / 0.8),
            "on_target": np.exp(-error / 0.12),
            "facing": axes[:, 0] @ target / speed,
            "stride": walking_likeness(pelvis.leg_pose(sim), pelvis.leg_rates(sim), speed),
            "effort": _effort(sim),
        }
        return sum(weight * terms[name] for name, weight in WALK_WEIGHTS.items())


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

    def describe(self, sim: StateView, target: np.ndarray) -> dict[str, Any]:
        return sim.describe() | {"target_vel": target.tolist()}

    def reward(self, sim: StateView, target: np.ndarray) -> float:
        return 10 - _squared_error(sim, target) - 0.001 * _effort(sim)


def _joint_names(sim: StateView, *roles: str) -> tuple[str, ...]:
    """The model's names for those of these joints that it has."""
    return tuple(filter(None, map(sim.anatomy.joints.get, roles)))


def _side_view(sim: StateView, body: str) -> list[float]:
    """Position, velocity and acceleration in x and y, and then the same three about z."""
    groups = ("body_pos", "body_vel", "body_acc")
    linear = [x for group in groups for x in sim.read(group, body)[:2]]
    return linear + [sim.read(f"{group}_rot", body)[2] for group in groups]


def _effort(sim: StateView) -> float:
    return sum(x * x for x in sim.each("muscles", "getActivation"))


def _squared_error(sim: StateView, target: np.ndarray) -> float:
    forward, _, sideways = sim.read("body_vel", sim.anatomy.pelvis)
    return (forward - target[0]) ** 2 + (sideways - target[2]) ** 2

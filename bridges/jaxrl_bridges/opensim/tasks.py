"""What each task observes, rewards and counts as a fall. The rules are osim-rl 2.1.5's."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from jaxrl_bridges.opensim import NAMES, pelvis
from jaxrl_bridges.opensim.library import opensim
from jaxrl_bridges.opensim.readout import xyz
from jaxrl_bridges.opensim.simulation import Simulation

FALL_HEIGHT = 0.6  # metres, of the pelvis
SLOWEST_TARGET = 0.5  # m/s; the speed reward divides by no less
CLOSE_ENOUGH = 0.05  # metres, of the hand

JOINT_GROUPS = ("joint_pos", "joint_vel", "joint_acc")


class Task(ABC):
    """Subclass this, with a `reward`, to set your own model a task.

    `target` is always the present row of what `targets` drew.
    """

    steps = 1000  # of 0.01 s, in an episode
    model_file: str | None = None  # the default, among osim-rl's
    rewards: tuple[str, ...] = ("challenge",)  # `NAME_reward` is the method of each further one

    def prepare(self, model: Any) -> None:  # noqa: B027
        """Change the `opensim.Model` before it is simulated."""

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        """(steps + 1, size) for a new episode."""
        return np.zeros((self.steps + 1, 0))

    def begin(self, sim: Simulation, target: np.ndarray) -> None:  # noqa: B027
        """Arrange a simulation that has just been reset."""

    def observe(self, sim: Simulation, target: np.ndarray) -> list[float]:
        joints = sim.each("coordinates", "getValue") + sim.each("coordinates", "getSpeedValue")
        return joints + sim.each("muscles", "getActivation") + target.tolist()

    def overlooked(self, target: np.ndarray) -> list[float]:
        """What a policy needs to know and `observe` leaves out."""
        return []

    def relative(self, sim: Simulation, target: np.ndarray) -> np.ndarray:
        return pelvis.relative(sim, target)

    def features(self, sim: Simulation) -> np.ndarray:
        return pelvis.features(sim)

    def describe(self, sim: Simulation, target: np.ndarray) -> dict[str, Any]:
        return sim.describe()

    def progress(self, sim: Simulation) -> float:
        """A number whose rise over a step adds to that step's reward."""
        return 0.0

    @abstractmethod
    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        """Of the step that has just been taken."""

    def fallen(self, sim: Simulation) -> bool:
        return False

    def info(self, sim: Simulation, target: np.ndarray) -> dict[str, float]:
        return {}


class Walker(Task):
    """A task on two legs. Its target is a velocity (3,), if it has one."""

    def fallen(self, sim: Simulation) -> bool:
        return bool(sim.read("body_pos", "pelvis")[1] < FALL_HEIGHT)

    def info(self, sim: Simulation, target: np.ndarray) -> dict[str, float]:
        return {"fall": float(self.fallen(sim))}


class Run(Walker):
    """The 2017 challenge's planar runner: get as far as possible."""

    model_file = "gait9dof18musc.osim"

    def observe(self, sim: Simulation, target: np.ndarray) -> list[float]:
        values = []
        for joint in ("ground_pelvis", "hip_l", "hip_r", "knee_l", "knee_r", "ankle_l", "ankle_r"):
            values += sim.read("joint_pos", joint) + sim.read("joint_vel", joint)
        for body in ("head", "pelvis", "torso", "toes_l", "toes_r", "talus_l", "talus_r"):
            values += sim.read("body_pos", body)[:2]
        values += sim.read("misc", "mass_center_pos") + sim.read("misc", "mass_center_vel")
        return values + [0.0] * 5  # where the 2017 challenge had muscle strengths and obstacles

    def progress(self, sim: Simulation) -> float:
        return sim.read("body_pos", "pelvis")[0]

    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        return 0.0


class Prosthetics(Walker):
    """Round 1 of the 2018 challenge: run at 3 m/s."""

    steps = 300
    rewards = ("challenge", "speed")

    def __init__(self, planar: bool = False, prosthetic: bool = True) -> None:
        version = "pros_20180507" if prosthetic else "20170320"
        self.model_file = f"gait14dof22musc_{'planar_' if planar else ''}{version}.osim"

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        return np.tile([3.0, 0.0, 0.0], (self.steps + 1, 1))

    def observe(self, sim: Simulation, target: np.ndarray) -> list[float]:
        origin = _side_view(sim, "pelvis")
        values = origin[1:]
        for body in ("head", "torso", "toes_l", "toes_r", "talus_l", "talus_r"):
            if body in ("toes_r", "talus_r") and body not in sim.parts["bodies"]:
                values += [0.0] * len(origin)  # the prosthesis has neither
                continue
            row = _side_view(sim, body)
            for position in (0, 1, 6):
                row[position] -= origin[position]
            values += row
        for joint in ("ankle_l", "ankle_r", "back", "hip_l", "hip_r", "knee_l", "knee_r"):
            values += [x for group in JOINT_GROUPS for x in sim.read(group, joint)]
        for name in sorted(sim.parts["muscles"]):
            muscle = sim.read("muscles", name)
            values += [muscle["activation"], muscle["fiber_length"], muscle["fiber_velocity"]]
        x, y, _ = sim.read("misc", "mass_center_pos")
        values += [x - origin[0], y - origin[1]]
        return values + sim.read("misc", "mass_center_vel") + sim.read("misc", "mass_center_acc")

    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        return 9 - (sim.read("body_vel", "pelvis")[0] - target[0]) ** 2

    def speed_reward(self, sim: Simulation, target: np.ndarray) -> float:
        """1 - |target - v|^2 / |target|^2, which is 1 on target and 0 at a standstill."""
        return 1 - _squared_error(sim, target) / max(target @ target, SLOWEST_TARGET**2)


class ProstheticsRound2(Prosthetics):
    """Round 2: follow a velocity that changes about every 3 s, with little effort."""

    steps = 1000

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        changes = rng.poisson(300, 10).cumsum()
        speed = 1.25 + np.append(0, rng.uniform(-0.5, 0.5, 10).cumsum())
        heading = np.append(0, rng.uniform(-math.pi / 8, math.pi / 8, 10).cumsum())
        legs = np.stack([speed * np.cos(heading), np.zeros(11), speed * np.sin(heading)], 1)
        return legs[changes.searchsorted(np.arange(self.steps + 1), "right")]

    def overlooked(self, target: np.ndarray) -> list[float]:
        return [target[0], target[2]]

    def describe(self, sim: Simulation, target: np.ndarray) -> dict[str, Any]:
        return sim.describe() | {"target_vel": target.tolist()}

    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        effort = sum(x * x for x in sim.each("muscles", "getActivation"))
        return 10 - _squared_error(sim, target) - 0.001 * effort


class Arm(Task):
    """Bring the hand of a six-muscle arm to a point (x, y), which may be out of reach."""

    steps = 200
    model_file = "arm2dof6musc.osim"
    rewards = ("challenge", "distance")
    hand = "r_radius_styloid"

    def prepare(self, model: Any) -> None:
        self._shoulder, self._outline = self._sweep(model)
        # osim-rl shows the target as a body. It enters the state, and so the integrator's error.
        api = opensim()
        zero = api.Vec3(0)
        ball = api.Body("target", 0.0001, zero, api.Inertia(1, 1, 0.0001, 0, 0, 0))
        offset = api.Vec3(0, 0, -0.25)
        model.addJoint(
            api.PlanarJoint("target-joint", model.getGround(), zero, zero, ball, offset, zero)
        )
        model.addBody(ball)

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        angle, radius = rng.uniform(math.pi * 9 / 8, math.pi * 3 / 2), rng.uniform(0.5, 0.65)
        return np.tile([radius * math.cos(angle), radius * math.sin(angle)], (self.steps + 1, 1))

    def begin(self, sim: Simulation, target: np.ndarray) -> None:
        _, x, y = (coordinate.getName() for coordinate in sim.parts["joints"]["target-joint"])
        sim.place(x, target[0])
        sim.place(y, target[1], lock=True)

    def observe(self, sim: Simulation, target: np.ndarray) -> list[float]:
        muscles = [sim.read("muscles", name)["activation"] for name in sorted(sim.parts["muscles"])]
        return target.tolist() + _arm_joints(sim, JOINT_GROUPS) + muscles + self._hand(sim)

    def relative(self, sim: Simulation, target: np.ndarray) -> np.ndarray:
        body = _arm_joints(sim, JOINT_GROUPS[:2]) + sim.each("muscles", "getActivation")
        return np.concatenate([target, target - self._hand(sim), body])

    def features(self, sim: Simulation) -> np.ndarray:
        hand = sim.read("markers", self.hand)
        return np.array(hand["vel"][:2] + hand["acc"][:2])

    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        return 1 - math.dist(self._hand(sim), target) ** 2

    def distance_reward(self, sim: Simulation, target: np.ndarray) -> float:
        """Unlike the square, this stays steep over the last centimetres."""
        return -math.dist(self._hand(sim), target)

    def info(self, sim: Simulation, target: np.ndarray) -> dict[str, float]:
        rim = self._outline[np.hypot(*(self._outline - target).T).argmin()]
        inside = math.dist(target, self._shoulder) <= math.dist(rim, self._shoulder)
        distance = math.dist(self._hand(sim), target if inside else rim)
        return {"distance": distance, "success": float(distance < CLOSE_ENOUGH)}

    def _hand(self, sim: Simulation) -> list[float]:
        return xyz(sim.parts["markers"][self.hand].getLocationInGround(sim.state))[:2]

    def _sweep(self, model: Any) -> tuple[np.ndarray, np.ndarray]:
        """The shoulder (2,), and the path (points, 2) of the outstretched hand around it."""
        joints, markers, state = model.getJointSet(), model.getMarkerSet(), model.getWorkingState()
        if not all(map(joints.contains, ("r_shoulder", "r_elbow"))) or not markers.contains(
            self.hand
        ):
            raise ValueError(f"this task needs r_shoulder, r_elbow and the marker {self.hand}")
        state, hand = opensim().State(state), markers.get(self.hand)

        def path(joint: str, angles: np.ndarray) -> np.ndarray:
            coordinate, points = joints.get(joint).get_coordinates(0), []
            coordinate.setClamped(state, False)  # nothing holds the ranges in a simulation
            for angle in angles.tolist():
                coordinate.setValue(state, angle, False)
                model.realizePosition(state)
                points.append(xyz(hand.getLocationInGround(state))[:2])
            return np.array(points)

        bends = np.linspace(-0.5, 0.5, 21)
        hands = path("r_elbow", bends)
        centre = np.array(xyz(joints.get("r_shoulder").getChildFrame().getPositionInGround(state)))
        path("r_elbow", bends[[np.hypot(*(hands - centre[:2]).T).argmax()]])
        return centre[:2], path("r_shoulder", np.linspace(-math.pi, math.pi, 720))


def look_up(name: str, **variant: bool) -> Task:
    """The task of a name in `NAMES`. `variant` may set `planar` and `prosthetic`."""
    if name not in NAMES:
        raise ValueError(f"{name!r} is not an OpenSim task: choose from {', '.join(NAMES)}")
    kind: Any = dict(zip(NAMES, (Prosthetics, ProstheticsRound2, Run, Arm), strict=True))[name]
    if variant and not issubclass(kind, Prosthetics):
        raise ValueError(f"only the Prosthetics tasks take {' and '.join(variant)}")
    return kind(**variant)


def _side_view(sim: Simulation, body: str) -> list[float]:
    """Position, velocity and acceleration in x and y, and then the same three about z."""
    groups = ("body_pos", "body_vel", "body_acc")
    linear = [x for group in groups for x in sim.read(group, body)[:2]]
    return linear + [sim.read(f"{group}_rot", body)[2] for group in groups]


def _squared_error(sim: Simulation, target: np.ndarray) -> float:
    forward, _, sideways = sim.read("body_vel", "pelvis")
    return (forward - target[0]) ** 2 + (sideways - target[2]) ** 2


def _arm_joints(sim: Simulation, groups: tuple[str, ...]) -> list[float]:
    return [x for joint in ("r_shoulder", "r_elbow") for g in groups for x in sim.read(g, joint)]

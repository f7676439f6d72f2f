"""The reaching task, and what its arm can reach."""

import functools
import math
from typing import Any

import numpy as np

from jaxrl_bridges.opensim import integrators
from jaxrl_bridges.opensim.library import opensim
from jaxrl_bridges.opensim.readout import Parts, body_of, find_parts, xyz
from jaxrl_bridges.opensim.simulation import Simulation
from jaxrl_bridges.opensim.tasks.base import Task, read_joints

SUCCESS_DISTANCE = 0.05  # metres, of the hand


class Reaching(Task):
    """Bring the hand of a six-muscle arm to a point (x, y), which may be out of reach."""

    steps = 200
    model_file = "arm2dof6musc.osim"
    fast_integrator = integrators.BOUNDED_EULER
    rewards = ("challenge", "distance")

    def prepare(self, model: Any) -> None:
        self.joints, self.hand = _find_arm(find_parts(model))
        # The nearest reachable point is cached by target, as environments may share a task.
        self._goal = functools.lru_cache(functools.partial(_nearest_reachable, *self._sweep(model)))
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
        return target.tolist() + read_joints(sim, self.joints) + muscles + self._hand(sim)

    def relative(self, sim: Simulation, target: np.ndarray) -> np.ndarray:
        joints = read_joints(sim, self.joints, ("joint_pos", "joint_vel"))
        muscles = sim.each("muscles", "getActivation")
        return np.concatenate([target, target - self._hand(sim), joints, muscles])

    def features(self, sim: Simulation) -> np.ndarray:
        hand = sim.read("markers", self.hand)
        return np.array(hand["vel"][:2] + hand["acc"][:2])

    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        return 1 - math.dist(self._hand(sim), target) ** 2

    def distance_reward(self, sim: Simulation, target: np.ndarray) -> float:
        """Unlike the square, this stays steep over the last centimetres."""
        return -math.dist(self._hand(sim), target)

    def info(self, sim: Simulation, target: np.ndarray) -> dict[str, float]:
        distance = math.dist(self._hand(sim), self._goal(*target.tolist()))
        success = float(distance < SUCCESS_DISTANCE)
        return {"distance": distance, "success": success, "is_success": success}

    def _hand(self, sim: Simulation) -> list[float]:
        return xyz(sim.parts["markers"][self.hand].getLocationInGround(sim.state))[:2]

    def _sweep(self, model: Any) -> tuple[np.ndarray, np.ndarray]:
        """The shoulder (2,), and the path (points, 2) of the outstretched hand around it."""
        parts, state = find_parts(model), opensim().State(model.getWorkingState())
        (shoulder, elbow), hand = self.joints, parts["markers"][self.hand]

        def path(joint: str, angles: np.ndarray) -> np.ndarray:
            coordinate, points = parts["joints"][joint][0], []
            coordinate.setClamped(state, False)  # nothing holds the ranges in a simulation
            for angle in angles.tolist():
                coordinate.setValue(state, angle, False)
                model.realizePosition(state)
                points.append(xyz(hand.getLocationInGround(state))[:2])
            return np.array(points)

        bends = np.linspace(-0.5, 0.5, 21)
        hands = path(elbow, bends)
        frame = parts["joint_objects"][shoulder].getChildFrame()
        centre = np.array(xyz(frame.getPositionInGround(state)))
        path(elbow, bends[[np.hypot(*(hands - centre[:2]).T).argmax()]])
        return centre[:2], path(shoulder, np.linspace(-math.pi, math.pi, 720))


def _find_arm(parts: Parts) -> tuple[tuple[str, ...], str]:
    """The names of the shoulder and the elbow, and of the hand's marker.

    Where osim-rl's names are absent, they are the model's two moving joints and the marker that
    is farthest out on the forearm.
    """
    joints: tuple[str, ...] = ("r_shoulder", "r_elbow")
    if not set(joints) <= parts["joints"].keys():
        joints = tuple(name for name, coordinates in parts["joints"].items() if coordinates)
    forearm = [body_of(parts["joint_objects"][name].getChildFrame()) for name in joints[1:]]
    reach = {
        name: math.inf if name == "r_radius_styloid" else math.hypot(*xyz(marker.get_location()))
        for name, marker in parts["markers"].items()
        if name == "r_radius_styloid" or [body_of(marker.getParentFrame())] == forearm
    }
    if len(joints) != 2 or not reach:
        raise ValueError("this task needs an arm of two moving joints, with a marker on its hand")
    return joints, max(reach, key=reach.__getitem__)


def _nearest_reachable(shoulder: np.ndarray, outline: np.ndarray, *target: float) -> Any:
    """`target` (x, y) itself if it lies within `outline`, or else the nearest point on that."""
    rim = outline[np.hypot(*(outline - target).T).argmin()]
    return target if math.dist(target, shoulder) <= math.dist(rim, shoulder) else rim

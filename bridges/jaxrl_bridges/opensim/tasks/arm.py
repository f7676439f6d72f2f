"""The reaching task, and what its arm can reach."""

import math
from typing import Any

import numpy as np

from jaxrl_bridges.opensim import integrators
from jaxrl_bridges.opensim.library import opensim
from jaxrl_bridges.opensim.simulation import Simulation
from jaxrl_bridges.opensim.skeleton import Skeleton
from jaxrl_bridges.opensim.tasks.base import Task, read_joints
from jaxrl_bridges.opensim.view import StateView

SUCCESS_DISTANCE = 0.05  # metres, of the hand
# osim-rl shows the target as a body on a planar joint. It enters the state dictionary, and the
# error by which OpenSim's integrator chooses its steps.
BALL, BALL_JOINT = "target", "target-joint"
BALL_MASS, BALL_INERTIA, BALL_OFFSET = 0.0001, (1, 1, 0.0001), (0, 0, -0.25)


class Reaching(Task):
    """Bring the hand of a six-muscle arm to a point (x, y), which may be out of reach."""

    steps = 200
    model_file = "arm2dof6musc.osim"
    fast_integrator = integrators.BOUNDED_EULER
    rewards = ("challenge", "distance")

    def prepare(self, model: Any) -> None:
        api = opensim()
        zero, offset = api.Vec3(0), api.Vec3(*BALL_OFFSET)
        ball = api.Body(BALL, BALL_MASS, zero, api.Inertia(*BALL_INERTIA, 0, 0, 0))
        model.addJoint(
            api.PlanarJoint(BALL_JOINT, model.getGround(), zero, zero, ball, offset, zero)
        )
        model.addBody(ball)

    def fit(self, skeleton: Skeleton) -> dict[str, float]:
        self.joints, self.hand = _find_arm(skeleton)
        self._shoulder, self._outline = self._sweep(skeleton)
        return {}

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        angle, radius = rng.uniform(math.pi * 9 / 8, math.pi * 3 / 2), rng.uniform(0.5, 0.65)
        return np.tile([radius * math.cos(angle), radius * math.sin(angle)], (self.steps + 1, 1))

    def begin(self, sim: Simulation, target: np.ndarray) -> None:
        _, x, y = sim.skeleton.joints[BALL_JOINT].coordinates
        sim.place(x, target[0])
        sim.place(y, target[1], lock=True)

    def observe(self, sim: StateView, target: np.ndarray) -> list[float]:
        muscles = [sim.read("muscles", name)["activation"] for name in sorted(sim.skeleton.muscles)]
        return target.tolist() + read_joints(sim, self.joints) + muscles + self._hand(sim)

    def relative(self, sim: StateView, target: np.ndarray) -> np.ndarray:
        joints = read_joints(sim, self.joints, ("joint_pos", "joint_vel"))
        muscles = sim.each("muscles", "getActivation")
        return np.concatenate([target, target - self._hand(sim), joints, muscles])

    def features(self, sim: StateView) -> np.ndarray:
        hand = sim.read("markers", self.hand)
        return np.array(hand["vel"][:2] + hand["acc"][:2])

    def reward(self, sim: StateView, target: np.ndarray) -> float:
        return 1 - self._distance(sim, target) ** 2

    def distance_reward(self, sim: StateView, target: np.ndarray) -> float:
        """Unlike the square, this stays steep over the last centimetres."""
        return -self._distance(sim, target)

    def goal(self, target: np.ndarray) -> np.ndarray:
        """The target itself if the hand can reach it, or else the nearest point that it can."""
        rim = self._outline[np.hypot(*(self._outline - target).T).argmin()]
        within = math.dist(target, self._shoulder) <= math.dist(rim, self._shoulder)
        return target if within else rim

    def info(self, sim: StateView, goal: np.ndarray) -> dict[str, float]:
        distance = self._distance(sim, goal)
        success = distance < SUCCESS_DISTANCE
        return {"distance": distance, "success": success, "is_success": success}

    def _hand(self, sim: StateView) -> list[float]:
        body, location, _ = sim.skeleton.markers[self.hand]
        return (sim.read("body_pos", body) + sim.axes(body) @ location)[:2].tolist()

    def _distance(self, sim: StateView, point: np.ndarray) -> float:
        gap = point - self._hand(sim)
        return np.sqrt(gap @ gap)

    def _sweep(self, skeleton: Skeleton) -> tuple[np.ndarray, np.ndarray]:
        """The shoulder (2,), and the path (points, 2) of the outstretched hand around it."""
        shoulder, elbow = (skeleton.joints[name] for name in self.joints)

        def hand(bend: float, *swing: float) -> np.ndarray:
            values = dict(zip(shoulder.coordinates, swing, strict=False))
            poses = skeleton.pose(values | {elbow.coordinates[0]: bend})
            return skeleton.markers[self.hand].in_world(poses)[:2]

        centre = shoulder.pivot.in_world(skeleton.pose({}))[:2]
        straight = max(np.linspace(-0.5, 0.5, 21), key=lambda x: math.dist(hand(x), centre))
        return centre, np.array([hand(straight, x) for x in np.linspace(-math.pi, math.pi, 720)])


def _find_arm(skeleton: Skeleton) -> tuple[tuple[str, ...], str]:
    """The names of the shoulder and the elbow, and of the hand's marker.

    Where osim-rl's names are absent, they are the model's two moving joints and the marker that
    is farthest out on the forearm.
    """
    joints: tuple[str, ...] = ("r_shoulder", "r_elbow")
    if not set(joints) <= skeleton.joints.keys():
        joints = tuple(x for x, y in skeleton.joints.items() if y.coordinates and x != BALL_JOINT)
    forearm = [skeleton.joints[name].pivot.body for name in joints[1:]]
    reach = {
        name: math.inf if name == "r_radius_styloid" else math.hypot(*marker.location)
        for name, marker in skeleton.markers.items()
        if name == "r_radius_styloid" or [marker.body] == forearm
    }
    if len(joints) != 2 or not reach:
        raise ValueError("this task needs an arm of two moving joints, with a marker on its hand")
    return joints, max(reach, key=reach.__getitem__)

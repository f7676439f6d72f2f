"""Bullet's own inverse kinematics, run on the arm alone.

Its cost grows with every link of the robot, though only those between the base and the hand
affect the answer. Upstream solves it some hundred times a reset to place the robot.
"""

import math
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from jaxrl_bridges.assistive_gym import urdf
from jaxrl_bridges.assistive_gym.engine import close_client, open_client
from jaxrl_bridges.assistive_gym.urdf import pybullet

_PER_JOINT = ("lowerLimits", "upperLimits", "jointRanges", "restPoses")

# After ten failures upstream restarts up to 990 times within random joint limits, most of which
# leave the target out of reach. It keeps the first that succeeds or else the closest, which ends
# about 2 mm off. So such a try is cut short if, after so many iterations, it is so many metres off.
_CUTOFFS = ((50, 0.1), (100, 0.03), (200, 0.005))


class IKSolver:
    """Keeps copies of arms, from one episode to the next, in a client of its own."""

    def __init__(self) -> None:
        self.may_give_up = False
        self._scratch = -1
        self._arms: dict[tuple[str, int], ArmCopy] = {}

    def solve(
        self, path: str, body: int, hand: int, client: int, options: dict[str, Any]
    ) -> np.ndarray:
        """`calculateInverseKinematics` for `body`, loaded from `path`: all its free joints."""
        if self._scratch < 0:
            self._scratch = open_client()
        if (path, hand) not in self._arms:
            self._arms[path, hand] = ArmCopy(path, body, hand, client, self._scratch)
        return self._arms[path, hand].solve(body, client, self.may_give_up, **options)

    def close(self) -> None:
        close_client(self._scratch)
        self._scratch = -1
        self._arms.clear()


class ArmCopy:
    """A copy, in the client `scratch`, of the links of `body` from its base to the link `hand`."""

    def __init__(self, path: str, body: int, hand: int, client: int, scratch: int) -> None:
        count = pybullet.getNumJoints(body, client)
        infos = [pybullet.getJointInfo(body, link, client) for link in range(count)]
        chain = [hand]
        while infos[chain[0]][16] >= 0:
            chain.insert(0, infos[chain[0]][16])
        free = [info[0] for info in infos if info[2] != pybullet.JOINT_FIXED]
        self._free = free
        self._columns = [free.index(link) for link in chain if link in free]
        self._joints = [index for index, link in enumerate(chain) if link in free]
        self._hand = len(chain) - 1
        self._scratch = scratch
        unused = [info for info in infos if info[0] not in chain]
        text = _without(path, {i[1].decode() for i in unused}, {i[12].decode() for i in unused})
        self._copy = urdf.load_urdf(text, useFixedBase=True, physicsClientId=scratch)

    def solve(self, body: int, client: int, may_give_up: bool, **options: Any) -> np.ndarray:
        angles = np.array([state[0] for state in pybullet.getJointStates(body, self._free, client)])
        base = pybullet.getBasePositionAndOrientation(body, client)
        pybullet.resetBasePositionAndOrientation(self._copy, *base, self._scratch)
        for name in _PER_JOINT:
            options[name] = [options[name][column] for column in self._columns]
        iterations = options.pop("maxNumIterations")
        self._pose(angles[self._columns])
        done = 0
        for cutoff, metres in _CUTOFFS if may_give_up else ():
            arm, done = self._iterate(cutoff - done, options), cutoff
            self._pose(arm)
            hand = pybullet.getLinkState(self._copy, self._hand, 0, 1, self._scratch)[4]
            if math.dist(options["targetPosition"], hand) > metres:
                break
        else:
            arm = self._iterate(iterations - done, options)
        angles[self._columns] = arm
        return angles

    def _pose(self, angles: Any) -> None:
        pybullet.resetJointStatesMultiDof(
            self._copy, self._joints, [[angle] for angle in angles], physicsClientId=self._scratch
        )

    def _iterate(self, iterations: int, options: dict[str, Any]) -> Sequence[float]:
        return pybullet.calculateInverseKinematics(
            self._copy,
            self._hand,
            maxNumIterations=iterations,
            physicsClientId=self._scratch,
            **options,
        )


def _without(path: str, joints: set[str], links: set[str]) -> bytes:
    """The URDF less these joints and links, and with no shapes."""
    robot = ElementTree.fromstring(urdf.read_urdf(path, False))
    for element in list(robot):
        if element.get("name") in {"joint": joints, "link": links}.get(element.tag, ()):
            robot.remove(element)
        for shape in element.findall("collision"):
            element.remove(shape)
    return ElementTree.tostring(robot)

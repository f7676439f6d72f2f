"""The engine of `fidelity="reference"`: stock PyBullet with two features of upstream's Bullet fork.

They are a gravity for each body, and joint limits on bodies made by `createMultiBody`.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from jaxrl_bridges.assistive_gym.engine import Engine
from jaxrl_bridges.assistive_gym.urdf import pybullet

Vector = tuple[float, ...]


class ReferenceEngine(Engine):
    """Stock PyBullet that takes the fork's arguments."""

    steps_by_hand = True

    def restart(self) -> None:
        super().restart()
        self.bodies: list[int] = []
        self._limits: dict[tuple[int, int], tuple[float, float]] = {}
        self._world_gravity: Vector = (0, 0, 0)
        self._own_gravity: dict[int, Vector] = {}
        # For each body, the links to push and the forces on them. None: out of date.
        self._pushes: dict[int, tuple[list[int], list[Vector]]] | None = None

    def loadURDF(self, path: str, **options: Any) -> int:
        return self._add(super().loadURDF(path, **options))

    def createMultiBody(
        self,
        linkLowerLimits: Sequence[float] = (),
        linkUpperLimits: Sequence[float] = (),
        **options: Any,
    ) -> int:
        made = pybullet.createMultiBody(**options)
        if "batchPositions" in options:
            # Stock returns every id where the fork returns the last, and knows only of the last.
            pybullet.syncBodyInfo(self.client)
            return [self._add(body) for body in (made if isinstance(made, tuple) else [made])][-1]
        for joint in range(len(linkLowerLimits)):
            info = pybullet.getJointInfo(made, joint, self.client)
            given = int(info[12].removeprefix(b"link")) - 1  # Bullet reorders links depth first
            lower, upper = self._limits[made, joint] = (
                linkLowerLimits[given],
                linkUpperLimits[given],
            )
            if info[2] != pybullet.JOINT_FIXED:
                self.changeDynamics(made, joint, jointLowerLimit=lower, jointUpperLimit=upper)
        return self._add(made)

    def getJointInfo(self, body: int, joint: int, physicsClientId: int = 0) -> tuple[Any, ...]:
        info = pybullet.getJointInfo(body, joint, self.client)
        limits = self._limits.get((body, joint))
        return info if limits is None else (*info[:8], *limits, *info[10:])

    def changeDynamics(self, body: int, link: int, **options: Any) -> None:
        pybullet.changeDynamics(body, link, **{**options, "physicsClientId": self.client})
        if "mass" in options:
            self._pushes = None

    def setGravity(
        self, x: float, y: float, z: float, body: int | None = None, physicsClientId: int = 0
    ) -> None:
        if body is None:
            self._world_gravity = (x, y, z)
        else:
            self._own_gravity[body] = (x, y, z)
        self._pushes = None

    def stepSimulation(self, physicsClientId: int = 0) -> None:
        if self.substeps == 1:
            self._substep()
            return
        # A force lasts one substep, so we take them by hand. The outer time step is put back
        # because motors' impulse caps and reported contact forces are computed from it.
        outer = pybullet.getPhysicsEngineParameters(self.client)["fixedTimeStep"]
        pybullet.setTimeStep(outer / self.substeps, self.client)
        for _ in range(self.substeps):
            self._substep()
        pybullet.setTimeStep(outer, self.client)

    def _add(self, body: int) -> int:
        self.bodies.append(body)
        self._pushes = None
        return body

    def _substep(self) -> None:
        if self._pushes is None:
            self._pushes = self._share_gravity()
        client, push, world = self.client, pybullet.applyExternalForce, pybullet.WORLD_FRAME
        for body, (links, forces) in self._pushes.items():
            for link, force in zip(links, forces, strict=True):
                if link < 0:
                    centre = pybullet.getBasePositionAndOrientation(body, client)[0]
                else:
                    centre = pybullet.getLinkState(body, link, 0, 0, client)[0]
                push(body, link, force, centre, world, client)
        pybullet.stepSimulation(client)

    def _share_gravity(self) -> dict[int, tuple[list[int], list[Vector]]]:
        """Give the engine the gravity that most links feel; the rest get m (g - g_engine)."""
        masses = {body: self._masses(body) for body in self.bodies}
        gravity = {body: self._own_gravity.get(body, self._world_gravity) for body in masses}
        votes = Counter(gravity[body] for body in masses for _ in masses[body])
        shared = max(votes, key=votes.__getitem__, default=self._world_gravity)
        pybullet.setGravity(*shared, self.client)
        pushes = {}
        for body, links in masses.items():
            if links and gravity[body] != shared:
                extra = [own - g for own, g in zip(gravity[body], shared, strict=True)]
                pushes[body] = (list(links), [tuple(m * g for g in extra) for m in links.values()])
        return pushes

    def _masses(self, body: int) -> dict[int, float]:
        """The links that have mass."""
        links = range(-1, pybullet.getNumJoints(body, self.client))
        masses = {link: pybullet.getDynamicsInfo(body, link, self.client)[0] for link in links}
        return {link: mass for link, mass in masses.items() if mass > 0}

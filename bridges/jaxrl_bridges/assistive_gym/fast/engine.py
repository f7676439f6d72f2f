"""The engine of `fidelity="fast"`: it skips links that cannot move or cannot collide."""

from typing import Any

import numpy as np

from jaxrl_bridges.assistive_gym import urdf
from jaxrl_bridges.assistive_gym.fast import hulls, links, shortcuts
from jaxrl_bridges.assistive_gym.fast.ik import IKSolver
from jaxrl_bridges.assistive_gym.reference import ReferenceEngine, Vector
from jaxrl_bridges.assistive_gym.urdf import pybullet

# Collision groups and masks. The first two are Bullet's own for moving and static objects.
_MOVING, _STILL, _SHAPELESS = (1, -1), (2, ~2), (0, 0)

_AT_REST = np.array([[0.005], [0.05]])  # m/s and rad/s: the jitter of a resting contact
_CLEARANCE = 0.05  # m: more than a robot covers in one substep


class FastEngine(ReferenceEngine):
    """The reference engine with convex hulls, collision filters and quicker inverse kinematics."""

    def __init__(self, visuals: bool = False) -> None:
        super().__init__(visuals)
        self.ik = IKSolver()

    def restart(self) -> None:
        super().restart()
        self._paths: dict[int, str] = {}
        self.moving: dict[int, set[int]] = {}
        self._solid: dict[int, set[int]] = {}
        self._pairs: dict[tuple[tuple[int, int], ...], bool] = {}
        self._idle: tuple[int, set[int]] | None = None
        self._resting: list[RestingObject] = []

    def begin(self, task: Any) -> Any:
        shortcuts.before_reset(task, self)
        obs = task.reset()
        shortcuts.after_reset(task, self)
        return obs

    def close(self) -> None:
        super().close()
        self.ik.close()

    def calculateInverseKinematics(
        self, body: int, hand: int, physicsClientId: int, **options: Any
    ) -> np.ndarray:
        return self.ik.solve(self._paths[body], body, hand, self.client, options)

    def loadURDF(self, path: str, **options: Any) -> int:
        body = self._add(urdf.load_urdf(*hulls.read_with_hulls(path, self.visuals), **options))
        self._paths[body] = path
        return body

    def setCollisionFilterPair(
        self, body_a: int, body_b: int, link_a: int, link_b: int, enable: bool, **options: Any
    ) -> None:
        """Kept for `apply_filters`: each of upstream's 2,700 calls would refresh two bodies."""
        self._pairs[tuple(sorted([(body_a, link_a), (body_b, link_b)]))] = enable

    def apply_filters(self) -> None:
        """Tell Bullet which links may collide. Upstream enables only pairs that already do."""
        for body in self.bodies:
            self._sort_links(body)
        for ((body_a, link_a), (body_b, link_b)), enable in self._pairs.items():
            a_solid, b_solid = link_a in self._solid[body_a], link_b in self._solid[body_b]
            if a_solid and b_solid and not enable:
                pybullet.setCollisionFilterPair(body_a, body_b, link_a, link_b, 0, self.client)
        self._pairs.clear()

    def freeze_idle_limbs(self, body: int, driven: list[int]) -> None:
        """From the next step, hold rigid the limbs of `body` that have no joint in `driven`."""
        self._idle = body, set(driven)
        self._pushes = None

    def park_when_alone(self, body: int, movers: list[int]) -> None:
        """Treat `body` as static while it is at rest and none of `movers` is near."""
        self._resting.append(RestingObject(self, body, movers))

    def _substep(self) -> None:
        for resting in self._resting:
            resting.update()
        super()._substep()

    def _share_gravity(self) -> dict[int, tuple[list[int], list[Vector]]]:
        if self._idle:
            self._freeze(*self._idle)
            self._idle = None
        self.apply_filters()
        return super()._share_gravity()

    def _masses(self, body: int) -> dict[int, float]:
        masses = super()._masses(body)
        return {link: mass for link, mass in masses.items() if link in self.moving[body]}

    def _freeze(self, body: int, driven: set[int]) -> None:
        # A limb that starts inside something is pushed out of it, so that one stays free.
        touching = {
            point[3]
            for other in self.bodies
            if other != body
            for point in pybullet.getClosestPoints(body, other, 0, physicsClientId=self.client)
        }
        for limb in links.limbs(body, self.client):
            if not limb & (driven | touching):
                for link in limb:
                    self.changeDynamics(body, link, mass=0)
                pybullet.setJointMotorControlArray(
                    body,
                    list(limb),
                    pybullet.VELOCITY_CONTROL,
                    forces=[0] * len(limb),
                    physicsClientId=self.client,
                )

    def _sort_links(self, body: int) -> None:
        """Keep still links from colliding with each other, and let a wholly still body sleep."""
        moving = links.movable(body, set(super()._masses(body)), self.client)
        if moving == self.moving.get(body):
            return
        self.moving[body] = moving
        if body not in self._solid:
            self._solid[body] = links.solid(body, self.client)
        for link in range(-1, pybullet.getNumJoints(body, self.client)):
            group = _MOVING if link in moving else _STILL
            if link not in self._solid[body]:
                group = _SHAPELESS
            pybullet.setCollisionFilterGroupMask(body, link, *group, self.client)
        if not moving and all(resting.body != body for resting in self._resting):
            asleep = (
                pybullet.ACTIVATION_STATE_ENABLE_SLEEPING
                | pybullet.ACTIVATION_STATE_SLEEP
                | pybullet.ACTIVATION_STATE_DISABLE_WAKEUP
            )
            self.changeDynamics(body, -1, activationState=asleep)


class RestingObject:
    """A loose object, such as the bowl, whose 70 hulls are slow to simulate at rest."""

    def __init__(self, engine: ReferenceEngine, body: int, movers: list[int]) -> None:
        self.body = body
        self._engine = engine
        self._movers = set(movers)
        self._mass = pybullet.getDynamicsInfo(body, -1, engine.client)[0]
        self._stepped = self._parked = False

    def update(self) -> None:
        client = self._engine.client
        if not self._parked:
            speed = np.abs(pybullet.getBaseVelocity(self.body, client))
            fresh, self._stepped = not self._stepped, True
            if fresh or (speed > _AT_REST).any():
                return
            low, high = pybullet.getAABB(self.body, -1, client)
            self._zone = [x - _CLEARANCE for x in low], [x + _CLEARANCE for x in high]
        near = pybullet.getOverlappingObjects(*self._zone, client) or ()
        alone = self._movers.isdisjoint(body for body, _ in near)
        if alone != self._parked:
            self._parked = alone
            pybullet.resetBaseVelocity(self.body, (0, 0, 0), (0, 0, 0), client)
            self._engine.changeDynamics(self.body, -1, mass=0 if alone else self._mass)

"""Hunt-Crossley contact between spheres and a floor, as Simbody computes it."""

import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from jaxrl_assist.physics.dynamics import Equations, shift_inertia
from jaxrl_assist.physics.geometry import cross_product
from jaxrl_assist.physics.model import GROUND, Site
from jaxrl_assist.physics.symbolic import where


class Material(NamedTuple):
    """A surface: its elastic modulus in Pa, its dissipation in s/m, and its friction."""

    stiffness: float
    dissipation: float
    static_friction: float
    dynamic_friction: float
    viscous_friction: float


class FloorContact(NamedTuple):
    """The contacts of some spheres, such as those of one foot, with a plane of the ground.

    For each of the `reported` bodies, it records the force and then the torque about the body's
    origin, in the world's axes.

    Attributes:
        origin, normal: (3,), a point of the plane and its upward unit normal.
        floor, materials: of the plane, and of each sphere.
        transition_velocity: the slip in m/s at which friction is fully developed.
    """

    name: str
    origin: np.ndarray
    normal: np.ndarray
    floor: Material
    spheres: tuple[Site, ...]
    materials: tuple[Material, ...]
    transition_velocity: float
    reported: tuple[str, ...] = ()

    def add_to(self, equations: Equations) -> None:
        motion = equations.motion
        pairs = zip(self.spheres, self.materials, strict=True)
        touches = [_Touch(self, equations, *pair) for pair in pairs]
        loads = {body: np.zeros(6) for body in (GROUND, *(s.body for s in self.spheres))}
        for touch, acts in zip(touches, self._acting(touches), strict=True):
            force = touch.add_to(equations, acts)
            pose = touch.link.pose
            for body, sign in ((touch.sphere.body, 1), (GROUND, -1)):
                push = sign * (pose.rotation @ force)
                arm = pose.point(touch.point) - motion.pose(body).position
                loads[body] = loads[body] + np.append(push, cross_product(arm, push))
        equations.records[self.name] = [x for body in self.reported for x in loads[body]]

    def _acting(self, touches: list["_Touch"]) -> list[Any]:
        """Whether each sphere pushes.

        Simbody goes through the spheres in order along the axis on which they and the plane's
        origin are most spread out. It stops at the first that rises too fast to push, and so drops
        the rest. Without this quirk, a walk strays from OpenSim's many times as fast.
        """
        centres = np.array([self.origin, *(touch.centre for touch in touches)])
        x, y, z = abs(centres - centres.sum(0) / len(centres)).sum(0)
        along = where(z > np.maximum(x, y), centres[1:, 2], where(x > y, *centres[1:, :2].T))
        starts = along - [sphere.radius for sphere in self.spheres]
        acting = []
        for index, touch in enumerate(touches):
            spared = [
                (starts[index] <= start) | (other.depth <= 0) | (other.damping > 0)
                for start, other in zip(starts, touches, strict=True)
                if other is not touch
            ]
            acting.append(functools.reduce(operator.and_, spared, touch.damping > 0))
        return acting


class _Touch:
    """One sphere against the plane. Vectors are in the axes of the sphere's link."""

    def __init__(
        self, contact: FloorContact, equations: Equations, sphere: Site, material: Material
    ) -> None:
        self.sphere, self.transition = sphere, contact.transition_velocity
        self.link, centre = equations.motion.on_link(sphere.body, sphere.location)
        self.centre = self.link.pose.point(centre)
        self.normal = contact.normal @ self.link.pose.rotation
        self.depth = np.maximum(sphere.radius - (self.centre - contact.origin) @ contact.normal, 0)
        # The two surfaces share the depth as springs in series do.
        floor, own = (m.stiffness ** (2 / 3) for m in (contact.floor, material))
        share = own / (floor + own)
        self.hertz = 4 / 3 * (floor * share) ** 1.5 * sphere.radius**0.5
        self.dissipation = 1.5 * (share * contact.floor[1] + (1 - share) * material.dissipation)
        frictions = zip(contact.floor[2:], material[2:], strict=True)
        self.friction = [2 * a * b / (a + b) if a + b else 0.0 for a, b in frictions]
        self.point = centre - (sphere.radius - (1 - share) * self.depth) * self.normal
        self.velocity = self.link.velocity_at(self.point)
        self.rise = self.velocity @ self.normal
        self.damping = 1 - self.dissipation * self.rise  # multiplies the elastic force

    def add_to(self, equations: Equations, acts: Any) -> np.ndarray:
        """Add the force (3,), and return it."""
        secant = where(acts, self.hertz * np.sqrt(self.depth), 0.0)
        push = secant * self.depth * self.damping
        slip = self.velocity - self.rise * self.normal
        speed, (static, dynamic, viscous) = np.sqrt(slip @ slip), self.friction
        friction = dynamic + 2 * (static - dynamic) / (1 + (speed / self.transition) ** 2)
        # Friction counts as a damper of its force over the slip. Its true tangent would chatter.
        drag = push * (friction / np.maximum(speed, self.transition) + viscous)
        normal = secant * (self.dissipation * self.depth + 1.5 * equations.lag * self.damping)
        force = push * self.normal - drag * slip
        line = np.append(cross_product(self.point, self.normal), self.normal)
        inertia = shift_inertia(equations.lag * drag * np.diag([0.0, 0, 0, 1, 1, 1]), self.point)
        inertia = inertia + np.outer(equations.lag * (normal - drag) * line, line)
        equations.add_wrench(self.link, np.append(cross_product(self.point, force), force), inertia)
        return force

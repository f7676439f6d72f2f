"""Where each body is and how it moves, given the coordinates.

Bodies that are welded or locked together form one link. A link's vectors are in its own axes, in
which most of them are sparse. A 6-vector holds its angular part first.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from jaxrl_assist.physics.geometry import Transform, cross_product, rotation_about
from jaxrl_assist.physics.model import GROUND, Joint, JointAxis, Model

_zeros = partial(np.zeros, 3)


@dataclass(eq=False)
class RigidLink:
    """Bodies that move as one. With no arguments, it is the ground.

    Attributes:
        offset: (3,), its origin in the parent's frame.
        turns: the rotations (3, 3) whose product is its orientation in the parent's frame.
        motions: for each free coordinate of its joint, by index, its velocity (6,) at unit speed.
        pose: in the world.
    """

    parent: "RigidLink | None" = None
    offset: np.ndarray = field(default_factory=_zeros)
    turns: list[np.ndarray] = field(default_factory=list)
    motions: dict[int, np.ndarray] = field(default_factory=dict)
    pose: Transform = field(default_factory=Transform)
    spin: np.ndarray = field(default_factory=_zeros)
    spin_rate: np.ndarray = field(default_factory=_zeros)
    velocity: np.ndarray = field(default_factory=_zeros)
    acceleration: np.ndarray = field(default_factory=_zeros)

    def to_parent(self, vector: np.ndarray) -> np.ndarray:
        """Express a vector (3,) in the parent's axes."""
        for turn in reversed(self.turns):
            vector = turn @ vector
        return vector

    def from_parent(self, vector: np.ndarray) -> np.ndarray:
        """Express a vector (3,) of the parent's in this link's axes."""
        for turn in self.turns:
            vector = vector @ turn
        return vector

    def velocity_at(self, point: np.ndarray) -> np.ndarray:
        return self.velocity + cross_product(self.spin, point)

    def acceleration_at(self, point: np.ndarray) -> np.ndarray:
        centripetal = cross_product(self.spin, cross_product(self.spin, point))
        return self.acceleration + cross_product(self.spin_rate, point) + centripetal

    def lineage(self) -> list["RigidLink"]:
        """This link, its parent, and so on to the ground."""
        found = [self]
        while (parent := found[-1].parent) is not None:
            found.append(parent)
        return found


class Kinematics(NamedTuple):
    """A model's motion at one instant.

    Attributes:
        coordinates: the value, speed and acceleration of each, by name.
        links: parents come first, and the ground before all.
        frames: for each body by name, its link and its pose in that.
    """

    model: Model
    coordinates: dict[str, tuple[Any, Any, Any]]
    links: list[RigidLink]
    frames: dict[str, tuple[RigidLink, Transform]]

    def on_link(self, body: str, location: np.ndarray) -> tuple[RigidLink, np.ndarray]:
        """The link of a body, and a point (3,) of the body in that link's frame."""
        link, frame = self.frames[body]
        return link, frame.point(location)

    def pose(self, body: str) -> Transform:
        """The pose of a body in the world."""
        link, frame = self.frames[body]
        return link.pose.then(frame)

    def point(self, body: str, location: np.ndarray) -> tuple[np.ndarray, ...]:
        """The position, velocity and acceleration (3,) in the world of a point on a body."""
        link, point = self.on_link(body, location)
        rates = link.velocity_at(point), link.acceleration_at(point)
        return link.pose.point(point), *(link.pose.rotation @ rate for rate in rates)


def forward_kinematics(model: Model, position: Any, velocity: Any, acceleration: Any) -> Kinematics:
    """Work out the motion of every body from that of the free coordinates, each (free,)."""
    coordinates = {name: (c.default, 0.0, 0.0) for name, c in model.coordinates.items()}
    coordinates |= zip(model.free, zip(position, velocity, acceleration, strict=True), strict=True)
    ground = RigidLink()
    motion = Kinematics(model, coordinates, [ground], {GROUND: (ground, Transform())})
    for joint in model.joints_from_ground:
        parent, frame = motion.frames[joint.parent]
        link = _across(motion, joint, parent, frame.then(joint.parent_frame))
        body = joint.child_frame.inverse()
        if link.motions:
            motion.links.append(link)
            motion.frames[joint.child] = link, body
        else:
            fixed = Transform(link.to_parent(np.eye(3)), link.offset)
            motion.frames[joint.child] = parent, fixed.then(body)
    return motion


def _across(motion: Kinematics, joint: Joint, parent: RigidLink, frame: Transform) -> RigidLink:
    """The link on the far side of a joint, whose near side is at `frame` in `parent`."""
    free = motion.model.free
    linear = {free[c.name]: np.zeros(3) for c in joint.coordinates if not c.locked}
    angular = dict(linear)

    def along(axis: JointAxis, direction: np.ndarray, motions: dict[int, Any]) -> tuple[Any, ...]:
        """How far the axis has moved, and its first two derivatives in time."""
        value, speed, acceleration = motion.coordinates.get(axis.coordinate or "", (0.0,) * 3)
        amount, slope, curvature = axis.function(value)
        if axis.coordinate in free:
            motions[free[axis.coordinate]] = motions[free[axis.coordinate]] + slope * direction
        return amount, slope * speed, slope * acceleration + curvature * speed * speed

    offset, sliding, sliding_rate = frame.position, np.zeros(3), np.zeros(3)
    for axis in joint.slides:
        direction = frame.rotation @ axis.direction
        amount, speed, rate = along(axis, direction, linear)
        offset, sliding = offset + amount * direction, sliding + speed * direction
        sliding_rate = sliding_rate + rate * direction

    turns = [frame.rotation]
    spin, spin_rate = parent.spin @ frame.rotation, parent.spin_rate @ frame.rotation
    for axis in joint.turns:
        angle, speed, rate = along(axis, axis.direction, angular)
        turns.append(turn := rotation_about(axis.direction, angle))
        spin = spin @ turn + speed * axis.direction
        spin_rate = spin_rate @ turn + rate * axis.direction
        spin_rate = spin_rate + speed * cross_product(spin, axis.direction)
        angular = {index: vector @ turn for index, vector in angular.items()}

    link = RigidLink(parent, offset, turns, spin=spin, spin_rate=spin_rate)
    coriolis = cross_product(parent.spin, 2 * sliding)
    link.velocity = link.from_parent(parent.velocity_at(offset) + sliding)
    link.acceleration = link.from_parent(parent.acceleration_at(offset) + coriolis + sliding_rate)
    link.motions = {i: np.append(angular[i], link.from_parent(linear[i])) for i in linear}
    link.pose = Transform(link.from_parent(parent.pose.rotation), parent.pose.point(offset))
    return link

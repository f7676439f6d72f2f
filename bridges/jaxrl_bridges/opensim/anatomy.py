"""Finds the pelvis, trunk and legs of a walking model from its tree of joints.

Parts are asked for by the names that osim-rl's models give them. Where a model has no part of such
a name, its structure decides. OpenSim's usual axes are assumed: x forward, y up and z to the right.
"""

import math
import re
from typing import NamedTuple

import numpy as np

from jaxrl_bridges.opensim.skeleton import Skeleton

NEARLY_VERTICAL = math.radians(5)  # a thigh or shank within this of vertical counts as vertical


class Segment(NamedTuple):
    """A thigh or a shank."""

    body: str
    upright: np.ndarray  # (3, 3): the pelvis's axes in the body's, when the segment hangs straight


class BodyTree:
    """The bodies of a model, each under the one that its joint attaches it to."""

    def __init__(self, skeleton: Skeleton) -> None:
        self.skeleton, self.masses, self.poses = skeleton, skeleton.masses, skeleton.pose({})
        joints = {joint.pivot.body: name for name, joint in skeleton.joints.items()}
        self.joint = {body: name for body, name in joints.items() if body in self.masses}
        self.parent = {body: skeleton.joints[name].parent for body, name in self.joint.items()}

    def subtree(self, body: str) -> list[str]:
        found = [body]
        for name in found:
            found += [child for child, parent in self.parent.items() if parent == name]
        return found

    def mass(self, body: str) -> float:
        """Of the body and all that is under it."""
        return sum(self.masses[name] for name in self.subtree(body))

    def children(self, body: str) -> list[str]:
        """Heaviest branch first."""
        found = [child for child, parent in self.parent.items() if parent == body]
        return sorted(found, key=self.mass, reverse=True)

    def chain(self, body: str) -> list[str]:
        """From `body` to the end of its heaviest branch."""
        return [body, *(name for child in self.children(body)[:1] for name in self.chain(child))]

    def moves(self, body: str) -> bool:
        return bool(self.skeleton.joints[self.joint[body]].coordinates)

    def pivot(self, body: str) -> np.ndarray:
        """Where the body's joint is."""
        return self.skeleton.joints[self.joint[body]].pivot.in_world(self.poses)

    def centre(self, body: str) -> np.ndarray:
        return self.skeleton.centres[body].in_world(self.poses)

    def is_limb(self, body: str) -> bool:
        """Whether a chain of two or more moving joints hangs down from this body's."""
        top = self.pivot(body)[1]
        sag = sum(self.masses[b] * (top - self.centre(b)[1]) for b in self.subtree(body))
        return sag > 0 and sum(map(self.moves, self.chain(body))) > 1


class Anatomy:
    """What the parts of one model are.

    Attributes:
        bodies: the model's names for "pelvis", "torso", "head", "talus_l", "toes_l" and so on. A
            part that it lacks has no entry. A foot of one body, as a prosthesis is, has neither.
        joints: its names for "back", "hip_l", "knee_l", "ankle_l" and so on.
        root_joints: the joints that carry the whole walker, from the ground up.
        root_bodies: the bodies between those joints, which are no part of the walker.
        legs: the bodies of each leg from the hip down, by side, "l" or "r".
        segments: the thigh and shank of each leg, by side.
    """

    def __init__(self, skeleton: Skeleton) -> None:
        tree = self._tree = BodyTree(skeleton)
        # The pelvis is the body from which the heaviest pair of limbs hangs.
        limbs = [list(filter(tree.is_limb, tree.children(body)))[:2] for body in tree.parent]
        hips = max(limbs, key=lambda pair: tree.mass(pair[1]) if pair[1:] else 0, default=[])
        hips = hips if hips[1:] else []
        self._skeleton, self._axes = skeleton, np.eye(3)
        self.bodies: dict[str, str] = {}
        self.joints: dict[str, str] = {}
        self._name_bodies(pelvis=tree.parent[hips[0]] if hips else None)
        self.root_bodies, self.root_joints = self._find_root()
        if "pelvis" in self.bodies:
            self._straighten()
            self._find_trunk(hips)
        legs = sorted(map(tree.chain, hips), key=self._rightness)
        self.legs = dict(zip("lr", legs, strict=False))
        self.segments = {side: self._find_leg(side, leg) for side, leg in self.legs.items()}

    @property
    def pelvis(self) -> str:
        """The name of the body that the legs hang from."""
        if "pelvis" not in self.bodies:
            raise ValueError("this needs a walker, and the model has no pelvis with two legs")
        return self.bodies["pelvis"]

    @property
    def prosthesis(self) -> set[str]:
        """The bodies whose names hold "pros", "pylon", "socket" or "blade", and all under them."""
        named = filter(
            re.compile("pros|pylon|socket|blade", re.IGNORECASE).search, self._tree.joint
        )
        return {body for name in named for body in self._tree.subtree(name)}

    def _find_root(self) -> tuple[list[str], list[str]]:
        """The root's bodies, and its joints."""
        tree, body = self._tree, self.bodies.get("pelvis")
        path: list[str] = []
        while body is not None and body in tree.parent:
            path = [body, *path] if len(tree.children(body)) == 1 else [body]  # restart at a fork
            body = tree.parent[body]
        return path[:-1], [tree.joint[body] for body in path]

    def _straighten(self) -> None:
        """Set every joint but the root's to zero, where OpenSim's models stand upright."""
        joints = [x for name, x in self._skeleton.joints.items() if name not in self.root_joints]
        zeros = {name: 0.0 for joint in joints for name in joint.coordinates}
        self._tree.poses = self._skeleton.pose(zeros)
        self._axes = self._tree.poses[self.pelvis][0]

    def _find_trunk(self, hips: list[str]) -> None:
        tree = self._tree
        spine = next((child for child in tree.children(self.pelvis) if child not in hips), None)
        trunk = tree.subtree(spine) if spine else []
        torso = max(trunk, key=tree.masses.__getitem__, default=None)
        top = max(trunk, key=lambda body: tree.pivot(body) @ self._axes[:, 1], default=None)
        # With no head the highest joint is a shoulder, which has more of the arm under it.
        head = top if top and top != torso and not tree.children(top) else None
        self._name_bodies(torso=torso, head=head)
        self._name_joints(back=spine)

    def _rightness(self, leg: list[str]) -> tuple[bool, float]:
        """Names decide first, as both hips of a planar model may be in one place."""
        names = " ".join(leg + [self._tree.joint[body] for body in leg])
        left = re.search(r"(?i)(?<![a-z])l(?![a-z])|left", names)
        return not left, round(self._tree.pivot(leg[-1]) @ self._axes[:, 2], 3)

    def _find_leg(self, side: str, leg: list[str]) -> tuple[Segment, Segment]:
        """Tell the knee and the ankle from the joints of a socket by how far down they are."""
        tree = self._tree
        hip, *lower = filter(tree.moves, leg)
        depth = {body: math.dist(tree.pivot(body), tree.pivot(hip)) for body in leg}
        length = max(*depth.values(), math.dist(tree.centre(leg[-1]), tree.pivot(hip)))
        knee = min(lower, key=lambda body: abs(depth[body] - length / 2))
        foot = [body for body in leg[leg.index(knee) + 1 :] if depth[body] > 0.75 * length]
        ankle = max(foot, key=tree.moves, default=None)
        talus, toes = (ankle, leg[-1]) if ankle and ankle != leg[-1] else (None, None)
        self._name_bodies(f"_{side}", talus=talus, toes=toes)
        self._name_joints(f"_{side}", hip=hip, knee=knee, ankle=ankle)
        shank, end = (tree.parent[ankle], tree.pivot(ankle)) if ankle else (knee, tree.centre(knee))
        return (
            self._segment(tree.parent[knee], tree.pivot(knee) - tree.pivot(hip)),
            self._segment(shank, end - tree.pivot(knee)),
        )

    def _segment(self, body: str, bone: np.ndarray) -> Segment:
        forward, up, _ = bone @ self._axes
        slope = math.atan2(forward, -up)
        cos, sin = (math.cos(slope), math.sin(slope)) if abs(slope) > NEARLY_VERTICAL else (1, 0)
        axes = self._axes @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
        return Segment(body, self._tree.poses[body][0].T @ axes)

    def _name_bodies(self, suffix: str = "", **found: str | None) -> None:
        for role, body in found.items():
            if name := role + suffix if role + suffix in self._skeleton.masses else body:
                self.bodies[role + suffix] = name

    def _name_joints(self, suffix: str = "", **found: str | None) -> None:
        """`found` gives the body under each joint."""
        for role, body in found.items():
            joint = body and self._tree.joint[body]
            if name := role + suffix if role + suffix in self._skeleton.joints else joint:
                self.joints[role + suffix] = name

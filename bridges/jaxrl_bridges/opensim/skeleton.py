"""What tasks and pictures need to know of a model, whichever simulator moves it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

# For each body by name, and the ground: its axes (3, 3) as columns, and its origin (3,).
BodyPoses = Mapping[str, tuple[np.ndarray, np.ndarray]]


class BodyPoint(NamedTuple):
    """A point (3,) in the frame of a body. A contact sphere has a radius."""

    body: str
    location: np.ndarray
    radius: float = 0.0

    def in_world(self, poses: BodyPoses) -> np.ndarray:
        axes, origin = poses[self.body]
        return origin + axes @ self.location


class Articulation(NamedTuple):
    """A joint: the body above it, its place on the body below, and its coordinates' names."""

    parent: str
    pivot: BodyPoint
    coordinates: tuple[str, ...]


class Skeleton(NamedTuple):
    """A model's parts by name, in the model's order.

    Attributes:
        masses, centres: of the bodies.
        defaults: the default value of every coordinate.
        locked: the coordinates that keep it.
        pose: maps values of some coordinates to the bodies' poses. The rest have their defaults.
    """

    masses: dict[str, float]
    centres: dict[str, BodyPoint]
    joints: dict[str, Articulation]
    defaults: dict[str, float]
    locked: frozenset[str]
    markers: dict[str, BodyPoint]
    spheres: tuple[BodyPoint, ...]
    muscles: tuple[str, ...]
    pose: Callable[[Mapping[str, float]], BodyPoses]

    def lowest(self, poses: BodyPoses) -> float:
        """The height of the lowest point of a contact sphere, or else of the lowest body."""
        soles = [sphere.in_world(poses)[1] - sphere.radius for sphere in self.spheres]
        return min(soles or [poses[body][1][1] for body in self.masses])

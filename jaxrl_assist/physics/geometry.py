"""Vectors, rotations and rigid transforms, over numbers or recorded scalars."""

from typing import Any, NamedTuple

import numpy as np


class Transform(NamedTuple):
    """The pose of one frame in another.

    Attributes:
        rotation: (3, 3), whose columns are the frame's axes.
        position: (3,), of its origin.
    """

    rotation: np.ndarray = np.eye(3)
    position: np.ndarray = np.zeros(3)

    def point(self, location: np.ndarray) -> np.ndarray:
        """Express a point (3,) of this frame in the outer one."""
        return self.rotation @ location + self.position

    def then(self, inner: "Transform") -> "Transform":
        """The pose in the outer frame of a frame that is at `inner` in this one."""
        return Transform(self.rotation @ inner.rotation, self.point(inner.position))

    def inverse(self) -> "Transform":
        return Transform(self.rotation.T, -self.position @ self.rotation)


def cross_matrix(v: np.ndarray) -> np.ndarray:
    """(3, 3), whose product with any vector is the cross product of `v` with it."""
    x, y, z = v
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def cross_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return cross_matrix(a) @ b


def rotation_about(axis: np.ndarray, angle: Any) -> np.ndarray:
    """(3, 3): Rodrigues' rotation by `angle` about the unit vector `axis`."""
    along = np.outer(axis, axis)
    return along + np.cos(angle) * (np.eye(3) - along) + np.sin(angle) * cross_matrix(axis)


def symmetric(matrix: np.ndarray) -> np.ndarray:
    """A symmetric matrix from its upper triangle, so that the lower is never computed."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix.T, matrix)

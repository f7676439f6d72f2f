"""Vectors, frames and distances, for a batch at a time.

Throughout this package the batch is the last axis, which is the one that a CPU vectorises.
All is float32, in JAX's 64-bit mode too.
A vector has shape (..., 3, batch). A frame has shape (..., 3, 4, batch): its axes, then its origin.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_assist.native.kernels import contract, materialise, reduce_unrolled


def dot(a: Array, b: Array) -> Array:
    return contract(a, b, -2)


def norm(a: Array) -> Array:
    return jnp.sqrt(dot(a, a))


def scale(vector: Array, factor: Array) -> Array:
    return vector * factor[..., None, :]


def cross(a: Array, b: Array) -> Array:
    pairs = ((1, 2), (2, 0), (0, 1))
    parts = [a[..., i, :] * b[..., j, :] - a[..., j, :] * b[..., i, :] for i, j in pairs]
    return jnp.stack(parts, -2)


def matvec(matrix: Array, vector: Array) -> Array:
    """(..., m, n, batch) by (..., n, batch)."""
    return dot(matrix, vector[..., None, :, :])


def translation(frame: Array) -> Array:
    return frame[..., 3, :]


def rotate(frame: Array, vector: Array) -> Array:
    return matvec(frame[..., :3, :], vector)


def unrotate(frame: Array, vector: Array) -> Array:
    return contract(frame[..., :3, :], vector[..., None, :], -3)


def to_world(frame: Array, point: Array) -> Array:
    return rotate(frame, point) + translation(frame)


def to_local(frame: Array, point: Array) -> Array:
    return unrotate(frame, point - translation(frame))


def compose(outer: Array, inner: Array) -> Array:
    """The frame that is `inner` as seen from `outer`."""
    turned = sum(outer[..., k, None, :] * inner[..., None, k, :, :] for k in range(3))
    return materialise(turned + outer * np.array([[0], [0], [0], [1]], np.float32))


def upright(position: Array, yaw: Array) -> Array:
    """The frame at `position` (3, batch), turned by `yaw` (batch,) about the vertical."""
    cos, sin, zero = jnp.cos(yaw), jnp.sin(yaw), jnp.zeros_like(yaw)
    x, y, z = position
    return jnp.array([[cos, -sin, zero, x], [sin, cos, zero, y], [zero, zero, zero + 1, z]])


def quaternion(base: Array, frame: Array) -> Array:
    """(4, batch), xyzw: how `frame` is turned from `base`, with the sign that Bullet chooses."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = contract(base[:, :3, None], frame[:, None, :3])
    about_x = [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz]
    about_y = [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx]
    about_z = [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy]
    slight = [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz]
    cases = jnp.array([slight, about_z, about_y, about_x])
    found = jnp.where(zz > jnp.maximum(xx, yy), cases[1], jnp.where(yy > xx, cases[2], cases[3]))
    found = jnp.where(xx + yy + zz > 0, cases[0], found)
    return found / norm(found)


def nearest_on_segment(start: Array, span: Array, point: Array) -> Array:
    along = dot(point - start, span) / (dot(span, span) + 1e-12)
    return start + scale(span, jnp.clip(along, 0, 1))


def nearest_to_box(start: Array, span: Array, half: Array) -> Array:
    """The point of a segment that is nearest to the box from -`half` to `half`.

    Along the segment, the slope of the squared distance rises, and is straight between the places
    where the segment crosses a face's plane. So its zero is found exactly, with no iteration.
    """
    run = jnp.where(jnp.abs(span) < 1e-9, 1e-9, span)
    crossings = [(half - start) / run, (-half - start) / run]
    ends = jnp.zeros_like(start[..., :2, :]) + np.array([[0], [1]], np.float32)
    knots = jnp.concatenate([*(jnp.clip(x, 0, 1) for x in crossings), ends], -2)
    points = start[..., None, :, :] + scale(span[..., None, :, :], knots)
    half = half[..., None, :, :]
    slope = dot(points - jnp.clip(points, -half, half), span[..., None, :, :])
    falling = slope <= 0
    before = reduce_unrolled(lax.max, jnp.where(falling, knots, 0), -2)
    after = reduce_unrolled(lax.min, jnp.where(falling, 1, knots), -2)
    low = reduce_unrolled(lax.max, jnp.where(falling, slope, -1e3), -2)
    high = reduce_unrolled(lax.min, jnp.where(falling, 1e3, slope), -2)
    along = (after * low - before * high) / jnp.minimum(low - high, -1e-20)
    return start + scale(span, along)


def argmin_mask(distances: Array) -> Array:
    """A mask of the one least of up to 64 `distances` (..., n, batch), to 10 micrometres."""
    # XLA does not vectorise argmin, so the index is packed into the low bits of a plain minimum.
    index = np.arange(distances.shape[-2], dtype=np.int32)[:, None]
    coded = (jnp.clip(distances, -99, 99) * 1e5).astype(jnp.int32) * 64 + index
    return (
        index
        == materialise((reduce_unrolled(lax.min, coded, -2) & 63).astype(jnp.float32))[..., None, :]
    )


def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse and the determinant of positive definite matrices (n, n, batch)."""
    size = len(matrix)
    determinant = jnp.ones_like(matrix[0, 0])
    for k, unit in enumerate(np.eye(size, dtype=np.float32)[..., None]):
        pivot, rest = matrix[k, k], 1 - unit
        column, row = matrix[:, k] * rest - unit, matrix[k] * rest + unit
        # Dividing last makes XLA store each pass rather than recompute it in the next.
        matrix = (matrix * (rest[:, None] * rest) * pivot - column[:, None] * row) / pivot
        determinant *= pivot
    return matrix, determinant

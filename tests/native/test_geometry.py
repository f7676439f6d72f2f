import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from jaxrl_assist.native import contacts
from jaxrl_assist.native import geometry as g


def test_no_point_of_a_segment_is_nearer_to_the_box():
    rng = np.random.default_rng(0)
    start, span, half = rng.uniform(-1, 1, (3, 3, 500)).astype(np.float32)
    half = np.abs(half) * rng.integers(2, size=half.shape) / 2  # plates, rods and points too
    span *= rng.integers(2, size=span.shape)  # along faces, and of no length

    def distance(points):
        return np.linalg.norm(points - np.clip(points, -half, half), axis=-2)

    best = distance(start + np.linspace(0, 1, 2001)[:, None, None] * span).min(0)
    found = distance(np.array(jax.jit(g.nearest_to_box)(start, span, half)))
    np.testing.assert_allclose(found, best, atol=1e-3)


def test_invert():
    root = np.random.default_rng(0).normal(size=(20, 7, 12))
    matrices = root @ root.swapaxes(1, 2)
    inverse, determinant = jax.jit(g.invert)(np.moveaxis(matrices, 0, -1))
    np.testing.assert_allclose(np.moveaxis(inverse, -1, 0), np.linalg.inv(matrices), atol=1e-4)
    np.testing.assert_allclose(determinant, np.linalg.det(matrices), rtol=1e-4)


def test_argmin_mask_picks_one_even_among_equals():
    distances = np.float32([[0.2, -0.1, np.inf], [0.1, -0.1, 5], [0.1, -0.05, np.inf]])
    assert jax.jit(g.argmin_mask)(distances).T.tolist() == [[0, 1, 0], [1, 0, 0], [0, 1, 0]]


def test_quaternions_have_bullets_sign():
    pybullet = pytest.importorskip("pybullet", reason="needs the pybullet extra")
    turns, zero = Rotation.from_quat(np.random.default_rng(0).normal(size=(200, 4))), (0, 0, 0)
    theirs = [pybullet.multiplyTransforms(zero, (*zero, 1), zero, q)[1] for q in turns.as_quat()]
    ours = jax.jit(g.quaternion)(np.eye(3)[..., None], np.moveaxis(turns.as_matrix(), 0, -1))
    np.testing.assert_allclose(ours.T, theirs, atol=1e-5)


def test_contact_directions_are_orthonormal():
    normals = np.c_[np.random.default_rng(0).normal(size=(3, 50)), np.eye(3), -np.eye(3)]
    axes = np.moveaxis(
        jax.jit(contacts.directions)(normals / np.linalg.norm(normals, axis=0)), -1, 0
    )
    assert np.abs(axes @ axes.swapaxes(1, 2) - np.eye(3)).max() < 1e-5

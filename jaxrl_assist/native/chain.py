"""Kinematics and dynamics of a chain of hinges without gravity: an arm or a person's limb."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import contract, materialise
from jaxrl_assist.native.tables import Chain

DRAG = 0.04  # Bullet slows each link by DRAG (1 + |v|) v, and its angular velocity likewise
ARMATURE = 1e-5  # kg m^2: keeps the mass matrix regular when massless hinges line up


def frames(chain: Chain, root: Array, angles: Array) -> Array:
    """The links' frames (n, 3, 4, batch), at `angles` (n, batch)."""
    cos, sin = (materialise(f(angles))[:, None, None] for f in (jnp.cos, jnp.sin))
    found = [root]
    for local in materialise(chain.hinge[0] + chain.hinge[1] * cos + chain.hinge[2] * sin):
        found.append(g.compose(found[-1], local))
    return jnp.stack(found[1:])


def jacobian(chain: Chain, links: Array, point: Array) -> tuple[Array, Array]:
    """The linear Jacobian of `point` and the angular one of the last link, each (n, 3, batch)."""
    axes = g.rotate(links, chain.axis)
    return g.cross(axes, point - g.translation(links)), axes


def dynamics(chain: Chain, links: Array, speeds: Array) -> tuple[Array, Array]:
    """The inverse mass matrix (n, n, batch), and the drag and Coriolis torques (n, batch)."""
    size, identity = len(links), np.eye(3, dtype=np.float32)[..., None]
    moves = np.tri(size, dtype=np.float32)[..., None, None]  # [link, joint]

    def outwards(x: Array) -> Array:  # each link's sum over the joints that move it
        return contract(moves, materialise(x), 1)

    def inwards(x: Array) -> Array:  # each joint's sum over the links that it moves
        return contract(moves, materialise(x)[:, None])

    # Motions and moments are taken about the last joint, which keeps the wrist's accurate.
    # A joint's motion there has an angular part, its axis, and a linear one.
    pivots = materialise(g.translation(links) - g.translation(links[-1]))
    axes, centres = g.rotate(links, chain.axis), materialise(pivots + g.rotate(links, chain.centre))
    linear_axes, rotations = materialise(g.cross(pivots, axes)), links[:, :, :3]
    inertia = g.matvec(rotations[:, None], g.matvec(chain.inertia[:, None], rotations))

    # The mass matrix, from composite rigid bodies.
    shift = (
        g.dot(centres, centres)[:, None, None] * identity - centres[:, None] * centres[:, :, None]
    )
    second = inwards((inertia + chain.mass[:, None, None] * shift).reshape(size, 9, -1))
    first, mass = inwards(g.scale(centres, chain.mass)), inwards(chain.mass[:, None])
    linear = materialise(mass * linear_axes + g.cross(axes, first))
    angular = g.matvec(second.reshape(size, 3, 3, -1), axes) + g.cross(first, linear_axes)
    lower = materialise(g.matvec(axes, materialise(angular)) + g.matvec(linear_axes, linear))
    matrix = jnp.where(moves[..., 0], lower, lower.swapaxes(0, 1))
    inverse, _ = g.invert(
        materialise(matrix + ARMATURE * np.eye(size, dtype=np.float32)[..., None])
    )

    # The torques, by the recursive Newton-Euler algorithm.
    angular_vel, linear_vel = (outwards(g.scale(x, speeds)) for x in (axes, linear_axes))
    linear_rates = g.cross(angular_vel, linear_axes) + g.cross(linear_vel, axes)
    angular_acc = outwards(g.scale(g.cross(angular_vel, axes), speeds))
    linear_acc = outwards(g.scale(linear_rates, speeds))
    velocity = materialise(linear_vel + g.cross(angular_vel, centres))
    acceleration = linear_acc + g.cross(angular_acc, centres) + g.cross(angular_vel, velocity)
    force = materialise(g.scale(acceleration + _drag(velocity), chain.mass))
    gyroscopic = g.cross(angular_vel, g.matvec(inertia, angular_vel))
    torque = g.matvec(inertia, angular_acc + _drag(angular_vel)) + gyroscopic
    moment = inwards(torque + g.cross(centres, force))
    return inverse, -g.dot(axes, moment) - g.dot(linear_axes, inwards(force))


def _drag(velocity: Array) -> Array:
    return g.scale(velocity, DRAG * (1 + g.norm(velocity)))

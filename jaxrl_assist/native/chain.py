"""Kinematics and dynamics of a row of hinges without gravity: a robot's arm, or a person's limb."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import contract, materialise
from jaxrl_assist.native.tables import Chain

DRAG = 0.04  # Bullet slows each link by DRAG (1 + |v|) v, and its spin likewise
ARMATURE = 1e-5  # kg m^2: keeps the mass matrix regular when massless hinges line up


def frames(chain: Chain, root: Array, angles: Array) -> Array:
    """The links' frames (n, 3, 4, batch), at `angles` (n, batch)."""
    cos, sin = (materialise(f(angles))[:, None, None] for f in (jnp.cos, jnp.sin))
    found = [root]
    for local in materialise(chain.hinge[0] + chain.hinge[1] * cos + chain.hinge[2] * sin):
        found.append(g.compose(found[-1], local))
    return jnp.stack(found[1:])


def jacobian(chain: Chain, links: Array, point: Array) -> tuple[Array, Array]:
    """Each joint's share (n, 3, batch) in the velocity of `point`, and in the last link's spin."""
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
    pivots = materialise(g.translation(links) - g.translation(links[-1]))
    axes, centres = g.rotate(links, chain.axis), materialise(pivots + g.rotate(links, chain.centre))
    slides, turn = materialise(g.cross(pivots, axes)), links[:, :, :3]
    inertia = g.matvec(turn[:, None], g.matvec(chain.inertia[:, None], turn))

    # The mass matrix, from composite rigid bodies.
    shift = (
        g.dot(centres, centres)[:, None, None] * identity - centres[:, None] * centres[:, :, None]
    )
    second = inwards((inertia + chain.mass[:, None, None] * shift).reshape(size, 9, -1))
    first, mass = inwards(g.scale(centres, chain.mass)), inwards(chain.mass[:, None])
    linear = materialise(mass * slides + g.cross(axes, first))
    angular = materialise(g.matvec(second.reshape(size, 3, 3, -1), axes) + g.cross(first, slides))
    lower = materialise(g.matvec(axes, angular) + g.matvec(slides, linear))
    matrix = jnp.where(moves[..., 0], lower, lower.swapaxes(0, 1))
    inverse, _ = g.invert(
        materialise(matrix + ARMATURE * np.eye(size, dtype=np.float32)[..., None])
    )

    # The torques, by Newton and Euler.
    spin, glide = outwards(g.scale(axes, speeds)), outwards(g.scale(slides, speeds))
    swing = outwards(g.scale(g.cross(spin, axes), speeds))
    surge = outwards(g.scale(g.cross(spin, slides) + g.cross(glide, axes), speeds))
    velocity = materialise(glide + g.cross(spin, centres))
    acceleration = surge + g.cross(swing, centres) + g.cross(spin, velocity)
    force = materialise(g.scale(acceleration + _drag(velocity), chain.mass))
    torque = g.matvec(inertia, swing + _drag(spin)) + g.cross(spin, g.matvec(inertia, spin))
    moment = inwards(torque + g.cross(centres, force))
    return inverse, -g.dot(axes, moment) - g.dot(slides, inwards(force))


def _drag(velocity: Array) -> Array:
    return g.scale(velocity, DRAG * (1 + g.norm(velocity)))

"""Impulses of motors, joint limits and contacts, by projected Gauss-Seidel as in Bullet."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import contract

# Bullet takes 50 sweeps from zero impulses. Here a substep starts from the last one's impulses, and
# begins with cheap sweeps over the first chain's motors alone.
ARM_SWEEPS, SWEEPS = 12, 5


class Motors(NamedTuple):
    """Velocity motors with joint limits. Each field has shape (joints, batch)."""

    speed: Array  # the motor's target
    cap: Array  # the largest impulse
    slowest: Array  # what the joint's limits allow
    fastest: Array


class Contacts(NamedTuple):
    """Contact constraints. They do not move chains that the Jacobian leaves off its end."""

    jacobian: Array  # (contacts, 3, joints, batch): along the normal, then two tangents
    separation_speed: Array  # (contacts, batch): the least speed along the normal
    friction: Array


def solve_impulses(
    inverses: Sequence[Array],
    free: Array,
    motors: Motors,
    contacts: Contacts,
    guess: tuple[Array, Array],
) -> tuple[Array, tuple[Array, Array]]:
    """Find impulses that meet the motors' targets, the joints' limits and the contacts.

    Args:
        inverses: the inverse mass matrix of each chain, whose joints follow one another.
        free: the joints' speeds if there were no impulses.
        motors: the constraints at joints.
        contacts: the constraints at contacts.
        guess: impulses to start from, at joints (joints, batch) and at contacts (n, 3, batch).

    Returns:
        The joints' new speeds (joints, batch), and the impulses in the form of `guess`.
    """
    *_, joints, batch = contacts.jacobian.shape
    edges = np.cumsum([0, *map(len, inverses)])
    chains = list(zip(inverses, edges[:-1], edges[1:], strict=True))

    def speed_change(impulse: Array) -> Array:
        parts = [g.matvec(m, impulse[..., a:b, :]) for m, a, b in chains if a < impulse.shape[-2]]
        return jnp.concatenate(parts, -2)

    jacobian = contacts.jacobian.reshape(-1, joints, batch)
    response = speed_change(jacobian)
    coupling, drift = g.matvec(jacobian, response), g.matvec(jacobian, free[:joints])

    # Each impulse is an array of its own and ends in a division: XLA then emits one loop a row.
    def sweep_motors(chain: Any, at_joints: list[Array], others: Any) -> list[Array]:
        (inverse, first, last), at_joints = chain, list(at_joints)
        for i in range(first, last):
            row, diagonal = inverse[i - first], inverse[i - first, i - first]
            speed = others(i) + _dot(row, at_joints[first:last], i - first)
            limit = motors.cap[i] * diagonal
            change = jnp.clip(motors.speed[i] - speed, -limit, limit)
            change = jnp.clip(change, motors.slowest[i] - speed, motors.fastest[i] - speed)
            at_joints[i] = change / diagonal
        return at_joints

    def sweep(_: int, impulses: tuple[list[Array], list[Array]]) -> tuple[list[Array], list[Array]]:
        at_joints, at_contacts = map(list, impulses)

        def without_motors(i: int) -> Array:
            return free[i] + (_dot(response[:, i], at_contacts) if i < joints else 0)

        for chain in chains:
            at_joints = sweep_motors(chain, at_joints, without_motors)

        def impulse_for(i: int, wanted: Array | float) -> Array:
            speed = drift[i] + _dot(response[i], at_joints[:joints])
            speed += _dot(coupling[i], at_contacts, i)
            return (wanted - speed) / (coupling[i, i] + 1e-6)

        for k, i in enumerate(range(0, len(at_contacts), 3)):
            at_contacts[i] = jnp.maximum(impulse_for(i, contacts.separation_speed[k]), 0)
            at_contacts[i + 1] = impulse_for(i + 1, 0.0)
            at_contacts[i + 2] = impulse_for(i + 2, 0.0)
            limit = contacts.friction[k] * at_contacts[i]
            size = jnp.sqrt(at_contacts[i + 1] ** 2 + at_contacts[i + 2] ** 2) + 1e-12
            for j in (i + 1, i + 2):
                at_contacts[j] = at_contacts[j] * jnp.minimum(limit, size) / size
        return at_joints, at_contacts

    def speeds_after(at_contacts: Array) -> Array:
        change = contract(response, at_contacts[:, None])
        return free + jnp.pad(change, ((0, len(free) - joints), (0, 0)))

    at_contacts = guess[1].reshape(-1, batch)
    speeds = speeds_after(at_contacts)
    rows = jax.lax.fori_loop(
        0, ARM_SWEEPS, lambda _, x: sweep_motors(chains[0], x, lambda i: speeds[i]), list(guess[0])
    )
    solved = jax.lax.fori_loop(0, SWEEPS, sweep, (rows, list(at_contacts)))
    at_joints, at_contacts = map(jnp.stack, solved)
    impulses = (at_joints, at_contacts.reshape(-1, 3, batch))
    return speeds_after(at_contacts) + speed_change(at_joints), impulses


def _dot(row: Array, impulses: list[Array], skip: int = -1) -> Array:
    first, *rest = (row[j] * impulse for j, impulse in enumerate(impulses) if j != skip)
    return sum(rest, first)

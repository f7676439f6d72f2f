"""Impulses of motors, joint limits and contacts, by projected Gauss-Seidel as in Bullet."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import contract

# Bullet takes 50 sweeps from nothing. Here a substep starts from the last one's impulses, and
# begins with cheap sweeps over the first chain's motors alone.
ARM_SWEEPS, SWEEPS = 12, 5


class Motors(NamedTuple):
    """Each has shape (joints, batch)."""

    speed: Array  # what the motor wants
    cap: Array  # on its impulse
    slowest: Array  # what the joint's limits allow
    fastest: Array


class Contacts(NamedTuple):
    """The Jacobian may leave out the last chains. Contacts then do not move them."""

    jacobian: Array  # (contacts, 3, joints, batch): along the normal, then two tangents
    parting: Array  # (contacts, batch): the least speed along the normal
    friction: Array


def solve_impulses(
    inverses: Sequence[Array],
    free: Array,
    motors: Motors,
    contacts: Contacts,
    guess: tuple[Array, Array],
) -> tuple[Array, tuple[Array, Array]]:
    """The joints' speeds, and the impulses at joints (joints, batch) and contacts (n, 3, batch).

    Args:
        inverses: the inverse mass matrix of each chain, whose joints follow one another.
        free: the joints' speeds if there were no impulses.
        guess: impulses to start from.
    """
    *_, joints, batch = contacts.jacobian.shape
    edges = np.cumsum([0, *map(len, inverses)])
    chains = list(zip(inverses, edges[:-1], edges[1:], strict=True))

    def respond(impulse: Array) -> Array:
        parts = [g.matvec(m, impulse[..., a:b, :]) for m, a, b in chains if a < impulse.shape[-2]]
        return jnp.concatenate(parts, -2)

    jacobian = contacts.jacobian.reshape(-1, joints, batch)
    response = respond(jacobian)
    coupling, drift = g.matvec(jacobian, response), g.matvec(jacobian, free[:joints])

    # Each impulse is an array of its own and ends in a division: XLA then emits one loop a row.
    def drive(chain: tuple[Array, int, int], turn: list[Array], others: Any) -> list[Array]:
        (inverse, first, last), turn = chain, list(turn)
        for i in range(first, last):
            row, own = inverse[i - first], inverse[i - first, i - first]
            speed, most = others(i) + _weigh(row, turn[first:last], i - first), motors.cap[i] * own
            change = jnp.clip(motors.speed[i] - speed, -most, most)
            change = jnp.clip(change, motors.slowest[i] - speed, motors.fastest[i] - speed)
            turn[i] = change / own
        return turn

    def sweep(_: int, impulses: tuple[list[Array], list[Array]]) -> tuple[list[Array], list[Array]]:
        turn, push = map(list, impulses)
        for chain in chains:
            turn = drive(
                chain, turn, lambda i: free[i] + (_weigh(response[:, i], push) if i < joints else 0)
            )

        def stopping(i: int, wanted: Array | float) -> Array:
            speed = drift[i] + _weigh(response[i], turn[:joints]) + _weigh(coupling[i], push, i)
            return (wanted - speed) / (coupling[i, i] + 1e-6)

        for k, i in enumerate(range(0, len(push), 3)):
            push[i] = jnp.maximum(stopping(i, contacts.parting[k]), 0)
            push[i + 1] = stopping(i + 1, 0.0)
            push[i + 2] = stopping(i + 2, 0.0)
            limit = contacts.friction[k] * push[i]
            size = jnp.sqrt(push[i + 1] ** 2 + push[i + 2] ** 2) + 1e-12
            for j in (i + 1, i + 2):
                push[j] = push[j] * jnp.minimum(limit, size) / size
        return turn, push

    def pushed(push: Array) -> Array:
        return free + jnp.pad(contract(response, push[:, None]), ((0, len(free) - joints), (0, 0)))

    push = guess[1].reshape(-1, batch)
    held = pushed(push)
    rows = jax.lax.fori_loop(
        0, ARM_SWEEPS, lambda _, turn: drive(chains[0], turn, lambda i: held[i]), list(guess[0])
    )
    turn, push = map(jnp.stack, jax.lax.fori_loop(0, SWEEPS, sweep, (rows, list(push))))
    return pushed(push) + respond(turn), (turn, push.reshape(-1, 3, batch))


def _weigh(row: Array, impulses: list[Array], skip: int = -1) -> Array:
    first, *rest = (row[j] * impulse for j, impulse in enumerate(impulses) if j != skip)
    return sum(rest, first)

"""Bring a spoon with eight morsels to the mouth, without spilling."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrl_assist.native import contacts
from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import contract, materialise, reduce_unrolled
from jaxrl_assist.native.tables import Person, TaskModel, column
from jaxrl_assist.native.tasks import shared
from jaxrl_assist.native.world import DT, SUBSTEPS, StepSettings, World, WorldView, velocity

BITE, SPILL = 0.03, 0.1  # m: from the mouth, and from the spoon
EATEN, SPILLED, HIT = 20.0, -5.0, -1.0  # rewards for a morsel
SUCCESS_AT = 6  # morsels
RADIUS, MASS = 0.005, 0.001  # m and kg

# Measured in PyBullet, in the spoon's frame, whose y is up. A seat is the x and z in mm at which a
# morsel settles, and the tilt in radians at which it rolls off from there. The lowest come first.
SEATS = column(
    [
        [0, -2, 0.68],
        [-3, -8, 0.64],
        [5, 2, 0.61],
        [5, -7, 0.58],
        [0, 10, 0.53],
        [0, -17, 0.5],
        [-9, 9, 0.47],
        [-11.5, -2, 0.42],
    ]
) * column([1e-3, 1e-3, 1])
BOTTOM, CURVE = 0.0098, column([48, 13])  # a morsel's y is BOTTOM + CURVE . (x^2, z^2), in m
SLIDE = column([0.005, 0.015, 0])  # m that the seats move downhill, by the sine of a tilt
ROLL = 0.5  # of the way to its seat, that a morsel covers in a step
GRAVITY = column([0, 0, -9.81])


class Food(NamedTuple):
    seat: Array  # (8, 3, batch), as in SEATS
    position: Array  # (8, 3, batch)
    velocity: Array
    loose: Array  # (8, batch): it has left the spoon
    counted: Array  # as eaten or as spilled
    harmless: Array  # it is eaten, or has hit the person already
    eaten: Array  # (batch,)


def mouth(person: Person, limb: Array) -> Array:
    return g.to_world(limb[-1], person.landmark)[None]


def begin(key: Array, view: WorldView) -> Food:
    position = _seated(view.arm[-1], SEATS)
    no = jnp.zeros_like(position[:, 0], bool)
    seat, eaten = jnp.broadcast_to(SEATS, (8, 3, no.shape[1])), jnp.zeros_like(no[0], jnp.int32)
    return Food(seat, position, jnp.zeros_like(position), no, no, no, eaten)


def observe(model: TaskModel, world: World, view: WorldView, food: Food) -> list[Array]:
    base, head = world.start.base, view.limb[-1]
    position, turn = shared.tool_pose(model, world, view)
    return [
        position,
        turn,
        position - g.to_local(base, mouth(view.person, view.limb)[0]),
        shared.joint_angles(model, world),
        g.to_local(base, g.translation(head)),
        g.quaternion(base, head),
        _spoon_force(model, view)[None],
    ]


def score(model: TaskModel, world: World, view: WorldView, food: Food) -> tuple[Food, Array, Array]:
    food = _carry(model, world, view, food)
    target, spoon = mouth(view.person, view.limb)[0], g.translation(view.arm[-1])
    eaten = ~food.counted & (g.norm(food.position - target) < BITE * world.physics.bite)
    spilled = ~food.counted & ~eaten & (g.norm(food.position - spoon) > SPILL)
    body, points = contacts.body_capsules(model, view.person, view.limb), food.position[:, None]
    nearest = g.nearest_on_segment(body[:, :3], body[:, 3:6] - body[:, :3], points)
    hit = (
        food.loose
        & ~food.harmless
        & (reduce_unrolled(lax.min, g.norm(points - nearest) - body[:, 6], 1) < RADIUS)
    )
    food = food._replace(
        counted=food.counted | eaten | spilled,
        harmless=food.harmless | eaten | hit,
        eaten=food.eaten + eaten.sum(0, jnp.int32),
    )
    gain = (eaten * (EATEN - g.norm(food.velocity)) + SPILLED * spilled + HIT * hit).sum(0)
    cost = shared.preference_cost(
        model, world, view, view.force_on_person, _spoon_force(model, view)
    )
    return food, gain - g.norm(target - spoon) - cost, food.eaten >= SUCCESS_AT


def markers(view: WorldView, food: Food) -> tuple[Array, Array]:
    # The model's bowl is solid, so morsels are drawn on top of it.
    return food.position + 2 * RADIUS * view.arm[-1, :, 1], ~food.harmless


def weight(food: Food) -> Array:
    return MASS * GRAVITY * _riding(food).sum(0)


def _riding(food: Food) -> Array:
    return ~food.loose & ~food.counted


def _seated(spoon: Array, seat: Array) -> Array:
    height = BOTTOM + g.dot(CURVE, seat[:, :2] ** 2)
    return g.to_world(spoon, jnp.stack([seat[:, 0], height, seat[:, 1]], 1))


def _carry(model: TaskModel, world: World, view: WorldView, food: Food) -> Food:
    """A morsel rides in the lowest free seat until tilt and acceleration tip it out."""
    spoon, seconds = view.arm[-1], DT * SUBSTEPS
    speed = velocity(model, world, view, g.translation(spoon))
    ahead = contract(column(np.tri(8, k=-1)), _riding(food), 1)
    vacant = contract(ahead[:, None, None] == np.arange(8)[:, None, None], SEATS, 1)
    seat = materialise(food.seat + ROLL * (vacant - SLIDE * spoon[2, (0, 2, 1), :] - food.seat))
    falling = food.velocity + seconds * GRAVITY
    support = speed - falling
    hold = jnp.cos(jnp.minimum(seat[:, 2] * world.physics.food_hold, np.pi))
    tips = g.dot(support, spoon[:, 1]) < g.norm(support) * hold
    loose = food.loose[:, None]
    flown = food.position + seconds * (food.velocity + falling) / 2
    return food._replace(
        seat=seat,
        position=jnp.where(loose, flown, _seated(spoon, seat)),
        velocity=jnp.where(loose, falling, speed),
        loose=food.loose | tips,
    )


def _spoon_force(model: TaskModel, view: WorldView) -> Array:
    return (view.force * view.pairs.on_person * shared.tool_pairs(model)).sum(0)


FEEDING = shared.TaskDefinition(
    StepSettings(
        0.025, np.radians(20), steady_gain=None, yields=True, contacts=2, furniture_friction=0.5
    ),
    ((1, False, True), (1, True, False)),
    18,
    mouth,
    begin,
    observe,
    score,
    markers,
    weight,
)

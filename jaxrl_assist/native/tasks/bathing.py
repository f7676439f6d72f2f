"""Wipe as much as possible of the right arm of a person in bed."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import contacts
from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.tables import TaskModel
from jaxrl_assist.native.tasks import shared
from jaxrl_assist.native.world import StepSettings, World, WorldView

SPACING = 0.03  # m between spots, along the arm and around it
WIPED = 5.0  # the reward for each
SUCCESS_AT = 0.3  # of the spots

# The most rings, and spots in a ring, that either sex has.
GRIDS = {shared.UPPER_ARM: (9, 9), shared.FOREARM: (8, 6)}


class Spots(NamedTuple):
    place: Array  # (spots, 3, batch), in their links' frames
    dirty: Array  # (spots, batch)
    total: Array  # (batch,)


def begin(key: Array, view: WorldView) -> Spots:
    places, present = [], []
    for link, grid in GRIDS.items():
        length, radius = shared.arm_size(view.person, link)
        ring, spot = np.indices(grid, np.float32).reshape(2, -1, 1)
        rings = length // SPACING
        along = length * (ring + 1) / (rings + 1)
        places.append(shared.on_arm(radius, along, spot * SPACING / radius))
        present.append((ring < rings) & (spot < 2 * np.pi * radius // SPACING))
    dirty = jnp.concatenate(present)
    return Spots(jnp.concatenate(places), dirty, dirty.sum(0, jnp.int32))


def observe(model: TaskModel, world: World, view: WorldView, spots: Spots) -> list[Array]:
    return [
        *shared.tool_pose(model, world, view),
        shared.joint_angles(model, world),
        *g.to_local(world.start.base, shared.arm_landmarks(view.person, view.limb)),
        (view.force * shared.tool_pairs(model)).sum(0, keepdims=True),
    ]


def score(
    model: TaskModel, world: World, view: WorldView, spots: Spots
) -> tuple[Spots, Array, Array]:
    cloth = shared.tool_pairs(model, 1)
    wiping = cloth & view.pairs.on_person & view.touching
    places, wiped = markers(view, spots)[0], jnp.zeros_like(spots.dirty)
    for pair in np.flatnonzero(cloth):
        wiped |= (
            spots.dirty & wiping[pair] & (g.norm(places - view.touch.point[pair]) < shared.NEAR)
        )
    spots = spots._replace(dirty=spots.dirty & ~wiped)
    force = (view.force * wiping).sum(0)
    gaps = contacts.measure(model, view.person, view.pairs, view.arm, view.limb).gap
    cost = shared.preference_cost(model, world, view, view.force_on_person - force, force)
    reward = WIPED * wiped.sum(0) - gaps[: model.tool_parts].min(0) - cost
    return spots, reward, spots.total - spots.dirty.sum(0) >= SUCCESS_AT * spots.total


def markers(view: WorldView, spots: Spots) -> tuple[Array, Array]:
    halves = jnp.split(spots.place, [math.prod(GRIDS[shared.UPPER_ARM])])
    places = [g.to_world(view.limb[link], x) for link, x in zip(GRIDS, halves, strict=True)]
    return jnp.concatenate(places), spots.dirty


BED_BATHING = shared.TaskDefinition(
    StepSettings(
        0.05, np.radians(10), steady_gain=None, yields=False, contacts=3, furniture_friction=2.5
    ),
    shared.ARM_GOALS,
    17,
    shared.arm_landmarks,
    begin,
    observe,
    score,
    markers,
)

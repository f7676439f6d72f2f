"""Scratch an itch somewhere on the right arm of a seated person."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.tables import TaskModel
from jaxrl_assist.native.tasks import shared
from jaxrl_assist.native.world import StepSettings, World, WorldView

STROKE = 0.01  # m that the contact must move from the last scratch
SCRATCHED = 5.0  # the reward for each
SUCCESS_AT = 25  # scratches


class Itch(NamedTuple):
    on_forearm: Array  # (batch,)
    place: Array  # (3, batch), in its link's frame
    last: Array  # (3, batch): where the last scratch was
    scratches: Array  # (batch,)


def begin(key: Array, view: WorldView) -> Itch:
    which, along, around = jax.random.uniform(key, (3, view.arm.shape[-1]), np.float32)
    sizes = (jnp.array(shared.arm_size(view.person, x)) for x in (shared.FOREARM, shared.UPPER_ARM))
    length, radius = jnp.where(which < 0.5, *sizes)
    place = shared.on_arm(radius, radius + along * (length - radius), 2 * np.pi * around)
    return Itch(which < 0.5, place, jnp.zeros_like(place), jnp.zeros_like(which, jnp.int32))


def observe(model: TaskModel, world: World, view: WorldView, itch: Itch) -> list[Array]:
    position, turn = shared.tool_pose(model, world, view)
    target = g.to_local(world.start.base, _target(view, itch))
    return [
        position,
        turn,
        position - target,
        target,
        shared.joint_angles(model, world),
        *g.to_local(world.start.base, shared.arm_landmarks(view.person, view.limb)),
        (view.force * shared.tool_pairs(model)).sum(0, keepdims=True),
    ]


def score(model: TaskModel, world: World, view: WorldView, itch: Itch) -> tuple[Itch, Array, Array]:
    target, working = _target(view, itch), shared.tool_pairs(model, 2)  # the tip and the shaft
    near = g.norm(view.touch.point - target) < shared.NEAR
    at_target = working & view.pairs.on_person & view.touching & near
    force, contact = (view.force * at_target).sum(0), itch.last
    for pair in np.flatnonzero(working)[::-1]:
        contact = jnp.where(at_target[pair], view.touch.point[pair], contact)
    scratch = (g.norm(contact - itch.last) > STROKE) & (force < shared.HIGH_FORCE)
    itch = itch._replace(
        last=jnp.where(scratch, contact, itch.last), scratches=itch.scratches + scratch
    )
    cost = shared.preference_cost(model, world, view, view.force_on_person - force, force)
    reward = SCRATCHED * scratch - g.norm(target - shared.tool_point(model, view)) - cost
    return itch, reward, itch.scratches >= SUCCESS_AT


def markers(view: WorldView, itch: Itch) -> tuple[Array, Array]:
    return _target(view, itch)[None], jnp.ones_like(itch.on_forearm)[None]


def _target(view: WorldView, itch: Itch) -> Array:
    link = jnp.where(itch.on_forearm, view.limb[shared.FOREARM], view.limb[shared.UPPER_ARM])
    return g.to_world(link, itch.place)


SCRATCH_ITCH = shared.TaskDefinition(
    StepSettings(
        0.05, np.radians(10), steady_gain=0.01, yields=True, contacts=3, furniture_friction=0.25
    ),
    shared.ARM_GOALS,
    23,
    shared.arm_landmarks,
    begin,
    observe,
    score,
    markers,
)

"""What a task is, and the terms that the tasks have in common."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import contacts
from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.tables import Person, TaskModel, column
from jaxrl_assist.native.world import StepSettings, World, WorldView, velocity

UPPER_ARM, FOREARM = 5, 6  # links of the person's arm
HIGH_FORCE = 10.0  # N
NEAR = 0.025  # m: how close to a target a contact must be

# The person's preferences: the cost of each m/s of the hand, of each N away from the target, and
# of each N at the target once that is high.
SPEED_COST, STRAY_FORCE_COST, HIGH_FORCE_COST = 0.25, 0.01, 0.05

# The robot's base is placed so that the hand reaches goals. Each is 1 + the index of a landmark,
# whether the hand must keep its first orientation there, and whether a base must reach it.
ARM_GOALS = ((1, False, False), (2, False, False), (3, False, False))


class TaskDefinition(NamedTuple):
    """The settings and functions that make one task of the shared physics.

    `progress` is the task's own state. Its leaves, like all others, end in the batch axis.
    """

    rules: StepSettings
    goals: tuple[tuple[int, bool, bool], ...]  # for placing the robot's base; see ARM_GOALS
    observations: int  # the size of an observation, not counting the arm's angles
    landmarks: Callable[[Person, Array], Array]  # the limb's frames -> points (n, 3, batch)
    begin: Callable[[Array, WorldView], Any]  # a key and the first view -> progress
    observe: Callable[[TaskModel, World, WorldView, Any], list[Array]]  # pieces (n, batch)
    score: Callable[
        [TaskModel, World, WorldView, Any], tuple[Any, Array, Array]
    ]  # progress, reward, success
    markers: Callable[[WorldView, Any], tuple[Array, Array]]  # to draw: (n, 3, batch), and which
    load: Callable[[Any], Array | None] = lambda progress: None  # a force on the tool, (3, batch)


def arm_landmarks(person: Person, limb: Array) -> Array:
    """The shoulder, the elbow and the wrist."""
    wrist = g.to_world(limb[FOREARM], person.landmark)
    return jnp.stack([g.translation(limb[UPPER_ARM]), g.translation(limb[FOREARM]), wrist])


def arm_size(person: Person, link: int) -> tuple[Array, Array]:
    """The length and the radius of the upper arm or the forearm, which point along -z."""
    capsule = person.limb_capsules[1 + link - UPPER_ARM]
    return -capsule[5], capsule[6]


def on_arm(radius: Any, along: Any, around: Any) -> Array:
    """A point on the skin, in its link's frame."""
    parts = jnp.broadcast_arrays(-radius * jnp.sin(around), -radius * jnp.cos(around), -along)
    return jnp.stack(parts, -2)


def tool_point(model: TaskModel, view: WorldView) -> Array:
    return g.to_world(view.arm[-1], column(model.scene["tool"]["point"]))


def tool_pose(model: TaskModel, world: World, view: WorldView) -> list[Array]:
    """The position and the quaternion, as the robot's base sees them."""
    base = world.start.base
    return [g.to_local(base, tool_point(model, view)), g.quaternion(base, view.arm[-1])]


def joint_angles(model: TaskModel, world: World) -> Array:
    return (world.angles[: model.joints] + np.pi) % (2 * np.pi) - np.pi


def tool_pairs(model: TaskModel, boxes: int | None = None) -> np.ndarray:
    """(pairs, 1): which pairs belong to the tool, or to its first `boxes`."""
    index = np.arange(len(contacts.pair_boxes(model).link))[:, None]
    parts = model.tool_parts
    return (index < contacts.TOOL_PAIRS * parts) & (index % parts < (boxes or parts))


def preference_cost(
    model: TaskModel, world: World, view: WorldView, stray: Array, at_target: Array
) -> Array:
    """The cost (batch,) of a fast hand, `stray` forces, and a high force `at_target`."""
    hand = g.to_world(view.arm[-2], g.translation(model.hand))
    return (
        SPEED_COST * g.norm(velocity(model, world, view, hand))
        + STRAY_FORCE_COST * stray
        + HIGH_FORCE_COST * jnp.where(at_target < HIGH_FORCE, 0, at_target)
    )

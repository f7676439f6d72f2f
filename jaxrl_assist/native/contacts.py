"""Where the robot and its tool touch the person and the furniture.

Once a step, each solid part of the robot is paired with the capsule that is nearest to it. Only
those pairs are measured in the substeps.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import contract, stored
from jaxrl_assist.native.tables import Boxes, Model, Person

MARGIN = 0.02  # Bullet makes a contact within this share of a shape's size


class Pairs(NamedTuple):
    """The capsule that each of `parts(model)` faces."""

    on_limb: Array  # (pairs, limb capsules, batch): which, if it is one of those
    still: Array  # (pairs, 7, batch): the capsule itself if it is not, else zeros
    on_person: Array  # (pairs, batch)


class Touch(NamedTuple):
    """For each pair."""

    gap: Array  # (pairs, batch); negative where they overlap
    point: Array  # (pairs, 3, batch) on the capsule
    normal: Array  # out of the capsule


def parts(model: Model) -> Boxes:
    """The robot's side of each pair.

    First the tool's boxes, facing the person. Then the tool's again and the arm's, facing whatever
    else is nearest.
    """
    solid = np.flatnonzero(model.boxes.link >= model.robot["first_solid_link"])
    return Boxes(*(x[np.r_[: model.tool_parts, solid]] for x in model.boxes))


def margins(boxes: Boxes) -> np.ndarray:
    """(pairs, 1): the gaps below which pairs are in contact."""
    return MARGIN * np.linalg.norm(boxes.half + boxes.radius[:, None], axis=1)


def body(model: Model, person: Person, limb: Array) -> Array:
    """The person's capsules (n, 7, batch), given the `limb`'s frames. Its own come first."""
    return _join(_limb_capsules(model, person, limb), person.capsules)


def pair_up(model: Model, person: Person, arm: Array, limb: Array) -> Pairs:
    """Choose the pairs, from the frames of the `arm` (the tool's last) and of the `limb`."""
    boxes, tool, moving = parts(model), model.tool_parts, len(model.limb_links)
    capsules = stored(_join(body(model, person, limb), model.furniture))
    start, span, radius = capsules[:, :3], capsules[:, 3:6] - capsules[:, :3], capsules[:, 6]
    is_person = np.arange(len(capsules))[:, None] < len(capsules) - len(model.furniture)

    # To choose, it is enough to treat a box as its longest axis and to project twice.
    frames = _rows(arm, boxes.link[tool:])
    half = boxes.half[tool:] * (np.arange(3)[:, None] == boxes.half[tool:].argmax(1)[:, None])
    centre, reach = g.to_world(frames, boxes.centre[tool:]), g.rotate(frames, half)
    there = g.nearest_on_segment(start, span, centre[:, None])
    here = g.nearest_on_segment((centre - reach)[:, None], 2 * reach[:, None], there)
    distance = g.norm(here - g.nearest_on_segment(start, span, here)) - radius

    first = g.least(jnp.where(is_person, distance[:tool], jnp.inf))
    others = jnp.concatenate([jnp.where(first, jnp.inf, distance[:tool]), distance[tool:]])
    chosen = stored(jnp.concatenate([first, g.least(others)]).astype(jnp.float32))
    still = contract(chosen[:, moving:, None], capsules[moving:], 1)
    return Pairs(chosen[:, :moving], still, contract(chosen, is_person, 1) > 0)


def measure(model: Model, person: Person, pairs: Pairs, arm: Array, limb: Array) -> Touch:
    boxes = parts(model)
    moving = contract(pairs.on_limb[:, :, None], _limb_capsules(model, person, limb), 1)
    capsule, frames = pairs.still + moving, _rows(arm, boxes.link)
    start = g.to_local(frames, capsule[:, :3]) - boxes.centre
    point = g.nearest_to_box(
        start, g.unrotate(frames, capsule[:, 3:6] - capsule[:, :3]), boxes.half
    )
    # The last term points the way out even if a capsule's axis has entered the box.
    offset = jnp.clip(point, -boxes.half, boxes.half) - point - 1e-5 * point
    distance = g.norm(offset) + 1e-12
    normal = g.rotate(frames, offset) / distance[:, None]
    surface = g.to_world(frames, point + boxes.centre) + g.scale(normal, capsule[:, 6])
    return Touch(distance - boxes.radius - capsule[:, 6], surface, normal)


def directions(normal: Array) -> Array:
    """(..., 3, 3, batch): `normal` and two tangents (Duff et al. 2017)."""
    x, y, z = (normal[..., i, :] for i in range(3))
    sign = jnp.where(z < 0, -1.0, 1.0)
    a = -1 / (sign + z)
    first = jnp.stack([1 + sign * x * x * a, sign * x * y * a, -sign * x], -2)
    return jnp.stack([normal, first, jnp.stack([x * y * a, sign + y * y * a, -y], -2)], -3)


def _limb_capsules(model: Model, person: Person, limb: Array) -> Array:
    frames, local = _rows(limb, model.limb_links), person.limb_capsules
    ends = [g.to_world(frames, local[:, i : i + 3]) for i in (0, 3)]
    return stored(jnp.concatenate([*ends, local[:, 6:] + 0 * ends[0][:, :1]], 1))


def _join(batched: Array, other: Array) -> Array:
    return jnp.concatenate([batched, jnp.broadcast_to(other, (len(other), *batched.shape[1:]))])


def _rows(array: Array, index: np.ndarray) -> Array:
    return stored(jnp.stack([array[i] for i in index]))

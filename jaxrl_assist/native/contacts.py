"""Where the robot and its tool touch the person and the furniture.

Once a step, each solid part of the robot is paired with the capsules nearest to it. Only those
pairs are measured in the substeps.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import contract, materialise
from jaxrl_assist.native.tables import Boxes, Person, TaskModel, column

TOOL_PAIRS = 3  # how many capsules each of the tool's boxes is paired with
MARGIN = 0.02  # Bullet makes a contact within this share of a shape's size


class Pairs(NamedTuple):
    """The capsule that each of `pair_boxes(model)` is paired with."""

    on_limb: Array  # (pairs, limb capsules, batch): which, if it is one of those
    still: Array  # (pairs, 7, batch): the capsule itself if it is not, else zeros
    on_person: Array  # (pairs, batch)
    on_furniture: Array  # both are false for the arm on its own trunk, and the limb on a prop


class Proximity(NamedTuple):
    """How near each pair is to touching, and where."""

    gap: Array  # (pairs, batch); negative where they overlap
    point: Array  # (pairs, 3, batch) on the capsule
    normal: Array  # out of the capsule


def pair_boxes(model: TaskModel) -> Boxes:
    """The box of each pair.

    The tool's boxes come `TOOL_PAIRS` times: for the person's capsule with the nearest surface, for
    their other capsule with the nearest axis, and for whatever else is nearest. The arm's boxes
    follow, and pair with anything. Last come the props, the furniture that stops the person's
    limb; each counts as a link after the tool.
    """
    solid = np.flatnonzero(model.boxes.link >= model.robot["first_solid_link"])
    rows = np.r_[np.tile(np.arange(model.tool_parts), TOOL_PAIRS - 1), solid]
    capsules = model.furniture[: len(model.props)]
    half = np.linalg.norm(capsules[:, 3:6] - capsules[:, :3], axis=1)[:, None] * column([0.5, 0, 0])
    props = (model.joints + 1 + np.arange(len(half)), 0 * half, half, capsules[:, 6])
    return Boxes(*(np.concatenate([x[rows], y]) for x, y in zip(model.boxes, props, strict=True)))


def margins(boxes: Boxes) -> np.ndarray:
    """(pairs, 1): the gaps below which pairs are in contact."""
    return MARGIN * np.linalg.norm(boxes.half + boxes.radius[:, None], axis=1)


def body_capsules(model: TaskModel, person: Person, limb: Array) -> Array:
    """The person's capsules (n, 7, batch), given the `limb`'s frames. Its own come first."""
    return _join(_limb_capsules(model, person, limb), person.capsules)


def choose_pairs(model: TaskModel, person: Person, base: Array, arm: Array, limb: Array) -> Pairs:
    """Choose the pairs, from the frames of the `base`, `arm` (the tool's last) and `limb`."""
    boxes, tool, moving = pair_boxes(model), model.tool_parts, len(model.limb_links)
    body = body_capsules(model, person, limb)
    capsules = materialise(_join(_join(body, model.furniture), _placed(base, model.trunk)))
    start, span, radius = capsules[:, :3], capsules[:, 3:6] - capsules[:, :3], capsules[:, 6]
    index = np.arange(len(capsules))[:, None]
    is_person = index < len(body)
    is_furniture = ~is_person & (index < len(body) + len(model.furniture))

    # To choose, it is enough to treat a box as its longest axis and to project twice.
    is_prop = boxes.link[:, None] > model.joints
    boxes = Boxes(*(x[(TOOL_PAIRS - 1) * tool :] for x in boxes))
    frames = _rows([*arm, *model.props], boxes.link)
    half = boxes.half * (np.arange(3)[:, None] == boxes.half.argmax(1)[:, None])
    centre, reach = g.to_world(frames, boxes.centre), g.rotate(frames, half)
    there = g.nearest_on_segment(start, span, centre[:, None])
    here = g.nearest_on_segment((centre - reach)[:, None], 2 * reach[:, None], there)
    distance = g.norm(here - g.nearest_on_segment(start, span, here)) - radius
    distance = jnp.where(is_prop[-len(frames) :, None] & (index >= moving), jnp.inf, distance)

    first = g.argmin_mask(jnp.where(is_person, distance[:tool], jnp.inf))
    # Going by the axis favours thin limbs, which are the ones that a fast tool could cross.
    second = g.argmin_mask(jnp.where(is_person & ~first, distance[:tool] + radius, jnp.inf))
    others = jnp.concatenate([jnp.where(first | second, jnp.inf, distance[:tool]), distance[tool:]])
    chosen = materialise(
        jnp.concatenate([first, second, g.argmin_mask(others)]).astype(jnp.float32)
    )
    still = contract(chosen[:, moving:, None], capsules[moving:], 1)
    kinds = ((contract(chosen, kind, 1) > 0) & ~is_prop for kind in (is_person, is_furniture))
    return Pairs(chosen[:, :moving], still, *kinds)


def measure(model: TaskModel, person: Person, pairs: Pairs, arm: Array, limb: Array) -> Proximity:
    """The gap, nearest point and normal of `pairs`, given the frames of the `arm` and `limb`."""
    boxes = pair_boxes(model)
    moving = contract(pairs.on_limb[:, :, None], _limb_capsules(model, person, limb), 1)
    capsule, frames = pairs.still + moving, _rows([*arm, *model.props], boxes.link)
    start = g.to_local(frames, capsule[:, :3]) - boxes.centre
    point = g.nearest_to_box(
        start, g.unrotate(frames, capsule[:, 3:6] - capsule[:, :3]), boxes.half
    )
    # The last term points the way out even if a capsule's axis has entered the box.
    offset = jnp.clip(point, -boxes.half, boxes.half) - point - 1e-5 * point
    distance = g.norm(offset) + 1e-12
    normal = g.rotate(frames, offset) / distance[:, None]
    surface = g.to_world(frames, point + boxes.centre) + g.scale(normal, capsule[:, 6])
    return Proximity(distance - boxes.radius - capsule[:, 6], surface, normal)


def directions(normal: Array) -> Array:
    """(..., 3, 3, batch): `normal` and two tangents (Duff et al. 2017)."""
    x, y, z = (normal[..., i, :] for i in range(3))
    sign = jnp.where(z < 0, -1.0, 1.0)
    a = -1 / (sign + z)
    first = jnp.stack([1 + sign * x * x * a, sign * x * y * a, -sign * x], -2)
    return jnp.stack([normal, first, jnp.stack([x * y * a, sign + y * y * a, -y], -2)], -3)


def _limb_capsules(model: TaskModel, person: Person, limb: Array) -> Array:
    return _placed(_rows(limb, model.limb_links), person.limb_capsules)


def _placed(frames: Array, local: Array) -> Array:
    ends = [g.to_world(frames, local[:, i : i + 3]) for i in (0, 3)]
    return materialise(jnp.concatenate([*ends, local[:, 6:] + 0 * ends[0][:, :1]], 1))


def _join(batched: Array, other: Array) -> Array:
    return jnp.concatenate([batched, jnp.broadcast_to(other, (len(other), *batched.shape[1:]))])


def _rows(frames: Any, index: np.ndarray) -> Array:
    return materialise(jnp.stack(jnp.broadcast_arrays(*(frames[i] for i in index))))

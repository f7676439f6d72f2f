"""Pictures of an episode, by ray marching in NumPy. Every shape is a rounded box."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image, ImageDraw

from jaxrl_algorithms.tuning import parallel
from jaxrl_assist.native import contacts, world
from jaxrl_assist.native.tables import TaskModel, along
from jaxrl_assist.native.tasks import TaskDefinition

WIDTH, HEIGHT, FOCAL = 640, 480, 640.0  # pixels
MARKER_RADIUS, RING_RADIUS = 0.007, 13  # m, pixels
MARCHES, CLOSE = 24, 5e-4  # a ray's most steps, and the distance in m that counts as a hit

WALL, FLOOR = (232, 237, 242), (205, 211, 218)
SCENERY, SKIN, CLOTHES = (150, 160, 175), (214, 165, 128), (86, 130, 180)
ROBOT, TOOL, MARKER = (205, 72, 60), (250, 250, 250), (40, 200, 90)
BARE = 0.076  # m: capsules thinner than this are drawn as skin


class Shape(NamedTuple):
    axes: np.ndarray  # (3, 3), as columns
    centre: np.ndarray
    half: np.ndarray
    radius: float
    colour: tuple[int, int, int]


class Canvas:
    """What a camera at `eye` that faces `target` sees."""

    def __init__(self, eye: list[float], target: list[float]) -> None:
        self.eye, ahead = np.array(eye, "f"), np.subtract(target, eye)
        right = np.cross(ahead, [0, 0, 1])
        self.axes = _unit(np.array([right, np.cross(ahead, right), ahead]))
        x, y = np.meshgrid(np.arange(WIDTH) - WIDTH / 2, np.arange(HEIGHT) - HEIGHT / 2)
        self.rays = _unit(np.dstack([x, y, np.full_like(x, FOCAL)]) @ self.axes).astype(np.float32)
        nearness = np.clip(-2 * self.rays[..., 2:], 0, 1)
        self.colour = (WALL + nearness * np.subtract(FLOOR, WALL)).astype(np.uint8)
        self.depth = np.full((HEIGHT, WIDTH), np.inf, np.float32)

    def fix(self, shapes: list[Shape]) -> None:
        """Add `shapes` to the background."""
        for shape in shapes:
            self._paint(shape, self.colour, self.depth)

    def picture(self, shapes: list[Shape], markers: np.ndarray, shown: np.ndarray) -> Image.Image:
        """The background and `shapes`, with those of `markers` (n, 3) that are `shown` (n,)."""
        colour, depth = self.colour.copy(), self.depth.copy()
        dots = [Shape(np.eye(3), x, np.zeros(3), MARKER_RADIUS, MARKER) for x in markers[shown]]
        for shape in shapes + dots:
            self._paint(shape, colour, depth)
        picture = Image.fromarray(colour)
        if len(markers) == 1:  # a lone target may lie behind the arm, so nothing hides its ring
            (centre,) = self._pixels(markers).tolist()
            ImageDraw.Draw(picture).circle(centre, RING_RADIUS, outline=MARKER, width=3)
        return picture

    def _pixels(self, points: np.ndarray) -> np.ndarray:
        seen = (points - self.eye) @ self.axes.T
        return FOCAL * seen[:, :2] / np.maximum(seen[:, 2:], 1e-3) + (WIDTH / 2, HEIGHT / 2)

    def _paint(self, shape: Shape, colour: np.ndarray, depth: np.ndarray) -> None:
        outer = (shape.half + shape.radius).astype("f")[:, None]
        corners = (
            shape.centre + (outer * (2 * np.indices((2, 2, 2)).reshape(3, 8) - 1)).T @ shape.axes.T
        )
        pixels = self._pixels(corners)
        (left, top), (right, bottom) = np.clip(
            [pixels.min(0), pixels.max(0) + 2], 0, (WIDTH, HEIGHT)
        ).astype(int)
        rows, columns = np.mgrid[top:bottom, left:right].reshape(2, -1)

        # March in the shape's frame, from where each ray enters the box around it.
        axes, half = shape.axes.T.astype("f"), shape.half.astype("f")[:, None]
        eye = (axes @ (self.eye - shape.centre).astype("f"))[:, None]
        rays = axes @ self.rays[rows, columns].T + np.float32(1e-12)
        walls = np.array([(-outer - eye) / rays, (outer - eye) / rays])
        near, far = walls.min(0).max(0), np.minimum(walls.max(0).min(0), depth[rows, columns])
        live = np.flatnonzero((near < far) & (far > 0))
        for march in range(MARCHES):
            if not len(live):
                break
            point = eye + near[live] * rays[:, live]
            offset = point - np.clip(point, -half, half)
            length = np.sqrt((offset * offset).sum(0)) + np.float32(1e-9)
            near[live] += length - shape.radius
            hit = length - shape.radius < (CLOSE if march < MARCHES - 1 else 10 * CLOSE)
            normal = (offset[:, hit] / length[hit]).T @ axes
            light = 0.55 + 0.25 * normal[:, 2] - 0.28 * normal @ self.axes[2]
            at = rows[live[hit]], columns[live[hit]]
            colour[at], depth[at] = np.minimum(light[:, None], 1) * shape.colour, near[live[hit]]
            live = live[~hit & (near[live] < far[live])]


def picture(model: TaskModel, task: TaskDefinition, state: Any) -> np.ndarray:
    """Draw the first environment of a native task's `state`, as an array (HEIGHT, WIDTH, 3)."""
    base, arm, body, markers, shown = jax.device_get(_locate(model, task)(state))
    moving = len(model.limb_links)
    canvas = _background(model, base.tobytes(), body[moving:].tobytes())
    shapes = [*_robot(model, arm), *map(_capsule, body[:moving])]
    return np.asarray(canvas.picture(shapes, markers, shown))


@functools.lru_cache(maxsize=1)
def _locate(model: TaskModel, task: TaskDefinition) -> Any:
    """Compile a function that finds where everything is in the first environment of a state."""

    def locate(state: Any) -> Any:
        view = world.initial_view(model, state.world.start._replace(angles=state.world.angles))
        body = contacts.body_capsules(model, view.person, view.limb)
        found = (state.world.start.base, view.arm, body, *task.markers(view, state.progress))
        return jax.tree.map(
            lambda x: jnp.float32(x[..., 0]) if x.dtype != bool else x[..., 0], found
        )

    return parallel.jit(locate, once=True)


@functools.lru_cache(maxsize=1)
def _background(model: TaskModel, base: bytes, still_capsules: bytes) -> Canvas:
    """Paint what stays still in an episode. The arrays come as bytes so that they can be cached."""
    canvas = Canvas(*model.scene["camera"])
    capsules = np.frombuffer(still_capsules, np.float32).reshape(-1, 7)
    frame = np.frombuffer(base, np.float32).reshape(3, 4)
    canvas.fix([*_fixtures(model, frame), *map(_capsule, capsules)])
    return canvas


def _fixtures(model: TaskModel, base: np.ndarray) -> Iterator[Shape]:
    yield from (_box(np.eye(3, 4), row, SCENERY) for row in model.scene["scenery"])
    yield from (_box(base, row, (90, 92, 98)) for row in model.robot["stand"])


def _robot(model: TaskModel, arm: np.ndarray) -> Iterator[Shape]:
    for ends in itertools.pairwise(arm[:-1, :, 3]):  # rods bridge the gaps between boxes
        yield _capsule(np.r_[*ends, 0.03])._replace(colour=ROBOT)
    for link, *row in zip(*model.boxes, strict=True):
        colour = TOOL if link == model.joints else ROBOT
        yield _box(arm[link], np.concatenate(row, None), colour)


def _box(frame: np.ndarray, row: Any, colour: tuple[int, int, int]) -> Shape:
    return Shape(frame[:, :3], frame @ [*row[:3], 1], np.array(row[3:6]), float(row[6]), colour)


def _capsule(row: np.ndarray) -> Shape:
    box = [0, 0, 0, np.linalg.norm(row[3:6] - row[:3]) / 2, 0, 0, row[6]]
    return _box(along(row), box, SKIN if row[6] < BARE else CLOTHES)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)

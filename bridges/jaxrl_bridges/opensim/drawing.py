"""Draws any model's skeleton and muscles from the side and from the front, with no display."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from jaxrl_bridges.opensim.skeleton import BodyPoses
from jaxrl_bridges.opensim.view import StateView

WIDTH, HEIGHT, KEY_HEIGHT = 640, 480, 24
VIEW = np.array([WIDTH // 2, HEIGHT - KEY_HEIGHT])  # pixels, of each of the two
OVERSAMPLING = 2
BACKGROUND, GROUND, TEXT, TARGET = (250, 250, 247), (222, 222, 214), (60, 60, 66), (30, 150, 80)
BONE, FAR_BONE, PROSTHESIS = (70, 70, 78), (160, 160, 168), (230, 150, 20)
SLACK, TENSE = (110, 150, 225), (220, 35, 35)


class Stroke(NamedTuple):
    points: list[Any]  # in the world; one point is a ball
    radius: float  # metres
    colour: tuple[int, ...]


def draw(sim: StateView, target: np.ndarray, seconds: float) -> np.ndarray:
    """(HEIGHT, WIDTH, 3) uint8. Muscles go from blue to red as they activate."""
    poses = {x: (sim.axes(x), np.array(sim.read("body_pos", x))) for x in sim.skeleton.masses}
    poses["ground"] = np.eye(3), np.zeros(3)
    strokes = _muscles(sim) + _skeleton(sim, poses)
    walker = "pelvis" in sim.anatomy.bodies
    if walker:
        x, _, z = sim.read("body_pos", sim.anatomy.pelvis)
        centre, span = np.array([x, 0.88, z]), 2.1
    else:
        first = next(iter(sim.skeleton.joints.values()))
        centre, span = first.pivot.in_world(poses) - [0, 0.1, 0], 1.5
    if walker and target.size == 3:
        above = centre + np.array([0, 0.88, 0])
        tip = (above + 0.3 * target).tolist()
        strokes += [Stroke([above.tolist(), tip], 0.006, TARGET), Stroke([tip], 0.018, TARGET)]
    picture = Image.new("RGB", (WIDTH, HEIGHT), BACKGROUND)
    picture.paste(_view(strokes, centre, span, (1, 0, 0), walker))
    picture.paste(_view(strokes, centre, span, (0, 0, -1), walker), (WIDTH // 2, 0))
    pen = ImageDraw.Draw(picture)
    pen.line([WIDTH // 2, 0, WIDTH // 2, HEIGHT - KEY_HEIGHT], GROUND)
    pen.text((10, 8), f"side   {seconds:.2f} s", TEXT, font_size=14)
    pen.text((WIDTH // 2 + 10, 8), "front", TEXT, font_size=14)
    key = {PROSTHESIS: "prosthesis", FAR_BONE: "left side", TARGET: "target" + walker * " velocity"}
    drawn = {stroke.colour for stroke in strokes}
    used = {colour: name for colour, name in key.items() if colour in drawn}
    _key(pen, {SLACK: "slack muscle", TENSE: "active muscle"} | used)
    return np.array(picture)


def _key(pen: ImageDraw.ImageDraw, names: dict[tuple[int, int, int], str]) -> None:
    y = HEIGHT - KEY_HEIGHT // 2
    for index, (colour, name) in enumerate(names.items()):
        x = 10 + 124 * index
        pen.line([x, y, x + 16, y], colour, 4)
        pen.text((x + 22, y), name, TEXT, anchor="lm", font_size=13)


def _view(
    strokes: list[Stroke], centre: np.ndarray, span: float, right: Any, floor: bool
) -> Image.Image:
    """A parallel projection `span` metres high, with the world's axis `right` to the right."""
    size = VIEW * OVERSAMPLING
    scale, axes = size[1] / span, np.array([right, (0, -1, 0)])
    # Slide sideways, if need be, to keep a limb that swings far out in view.
    across = (np.concatenate([stroke.points for stroke in strokes]) - centre) @ axes[0]
    reach = size[0] / 2 / scale - 0.1
    centre = centre + axes[0] * np.clip(0, across.max() - reach, across.min() + reach)
    picture = Image.new("RGB", tuple(size), BACKGROUND)
    pen = ImageDraw.Draw(picture)
    if floor:
        level, along = size[1] / 2 + scale * centre[1], axes[0] @ centre
        pen.rectangle([0, level, *size], GROUND)
        for mark in np.arange(-4, 5) / 2 + round(along):
            x = size[0] / 2 + scale * (mark - along)
            pen.line([x, level, x, level + 0.05 * scale], FAR_BONE, OVERSAMPLING)
    for points, radius, colour in strokes:
        pixels = [tuple(p) for p in (np.array(points) - centre) @ axes.T * scale + size / 2]
        pen.line(pixels, colour, round(2 * radius * scale))
        for pixel in pixels:
            pen.circle(pixel, radius * scale, colour)
    return picture.reduce(OVERSAMPLING)


def _skeleton(sim: StateView, poses: BodyPoses) -> list[Stroke]:
    """A bone runs from a body's own joint to each joint, marker and contact sphere on it.

    On a body with none of those, it runs to the centre of mass.
    """
    parts = sim.skeleton
    roots = {joint.pivot.body: joint.pivot.in_world(poses) for joint in parts.joints.values()}
    ends = [(joint.parent, roots[joint.pivot.body], 0.0) for joint in parts.joints.values()]
    ends += [
        (x.body, x.in_world(poses), x.radius) for x in (*parts.markers.values(), *parts.spheres)
    ]
    for body in sorted(parts.centres.keys() - {end[0] for end in ends}):
        ends.append((body, parts.centres[body].in_world(poses), 0.0))
    strokes, left = [], {*sim.anatomy.legs.get("l", []), *(b for b in roots if b.endswith("_l"))}
    artificial = sim.anatomy.prosthesis
    for body, point, radius in sorted(ends, key=lambda end: end[0] not in left):
        if body in roots and body not in sim.anatomy.root_bodies:
            colour = PROSTHESIS if body in artificial else FAR_BONE if body in left else BONE
            strokes += [
                Stroke([roots[body], point], 0.012, colour),
                Stroke([point], radius, colour),
            ]
    head = sim.anatomy.bodies.get("head", "head")
    for body, radius, colour in ((head, 0.09, BONE), ("target", 0.025, TARGET)):
        if body in roots:
            strokes.append(Stroke([sim.read("body_pos", body)], radius, colour))
    return strokes


def _muscles(sim: StateView) -> list[Stroke]:
    strokes = []
    levels = dict(zip(sim.skeleton.muscles, sim.each("muscles", "getActivation"), strict=True))
    for name, points in sim.muscle_paths().items():
        colour = SLACK + np.subtract(TENSE, SLACK) * np.clip(levels[name], 0, 1)
        strokes.append(Stroke(points, 0.004, tuple(colour.astype(int).tolist())))
    return strokes

"""Reads a reference gait from a pose tracker's CSV file or an OpenSim .mot or .sto file."""

import os
import re
from collections.abc import Iterable

import numpy as np

from jaxrl_bridges.opensim import gait_poses
from jaxrl_bridges.text_table import TextTable, read_table, words

MIN_CONFIDENCE = 0.2

SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}
JOINTS = ("hip", "knee", "ankle")
AXES = ("x", "y", "z")
CONFIDENCE = ("c", "conf", "confidence", "likelihood", "prob", "score", "vis", "visibility")
LABELS = ("bodypart", "joint", "keypoint", "landmark", "name", "part")  # of one point a row
ANGLES = ("hip_flexion_l", "hip_flexion_r", "knee_angle_l", "knee_angle_r")
PELVIS = ("pelvis_tilt", "pelvis_list", "pelvis_rotation")  # each is 0 if it has no column
NO_HEADER = (
    "no header names keypoints such as left_hip_x, left_knee_y and right_ankle_x "
    "(numbered ones need renaming), or angles such as hip_flexion_l and knee_angle_r"
)

Points = dict[str, np.ndarray]  # (frames,) by names such as "left hip x"; "c" is the confidence


def read_gait(path: str | os.PathLike[str], aspect: float | None = None) -> np.ndarray:
    """Read the reference gait in a file of keypoints or of joint angles.

    Units, origin, frame rate and the direction of travel do not matter.

    Args:
        path: a CSV, .mot or .sto file.
        aspect: the video's width over its height, for keypoints that are fractions of the frame.

    Returns:
        (frames, 4): the angles in radians from straight down of the left thigh, right thigh, left
        shank and right shank, positive where the lower end is ahead. Frames with a gap or a
        tracking error are left out.
    """
    return read_gaits([path], aspect)[0]


def read_gaits(paths: Iterable[str | os.PathLike[str]], aspect: float | None) -> list[np.ndarray]:
    """`read_gait` for each file. `aspect` applies to those that need it, and one must."""
    if aspect is not None and not (isinstance(aspect, int | float) and 0.1 <= aspect <= 10):
        raise ValueError(f"the aspect must be a number from 0.1 to 10, such as 1.778: {aspect!r}")
    gaits, needs = zip(*(_read_poses(path, aspect) for path in paths), strict=True)
    if aspect is not None and not any(needs):
        raise ValueError("gait_aspect has no effect, as no keypoints are fractions of a frame")
    return list(gaits)


def _read_poses(path: str | os.PathLike[str], aspect: float | None) -> tuple[np.ndarray, bool]:
    """The poses, and whether they needed `aspect`."""
    try:
        table = read_table(path, _is_header, NO_HEADER, decimal="either")
        if not any(_coordinate(name) in ANGLES for name in table.names):
            return gait_poses.from_keypoints(_legs(_points(table)), aspect)
        stated = re.search(r"indegrees\W*(yes|true|no|false)", table.preamble.casefold())
        degrees = stated[1] in ("yes", "true") if stated else None
        return gait_poses.from_angles(_angle_columns(table), degrees), False
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _is_header(cells: list[str]) -> bool:
    if sum(bool(_coordinate(cell) in ANGLES or _keypoint(cell)) for cell in cells) > 1:
        return True
    axes = set(map(_quantity, cells))
    framed = any("frame" in words(cell) for cell in cells)
    return {"x", "y"} <= axes and framed and any(map(_is_label, cells))


def _coordinate(name: str) -> str:
    """OpenSim 4 calls a state /jointset/hip_r/hip_flexion_r/value."""
    name = re.sub(r"\s*[(\[].*", "", name).strip().removesuffix("/value").rpartition("/")[2]
    return "_".join(words(name))


def _angle_columns(table: TextTable) -> np.ndarray:
    def column(name: str) -> np.ndarray:
        values = table.column(name, _coordinate)
        if values is not None and np.isfinite(values).any():
            return values
        if name in ANGLES:
            raise ValueError(f"it has no column {name} with numbers in it")
        return np.zeros(len(table.lines))

    return np.stack([column(name) for name in ANGLES + PELVIS], 1)


def _side_and_joint(name: str) -> str | None:
    """The side and the joint that `name` holds, such as "left hip"."""
    found = _part_words(name)
    sides, joints = {SIDES[w] for w in found if w in SIDES}, set(JOINTS) & set(found)
    return f"{sides.pop()} {joints.pop()}" if len(sides) == len(joints) == 1 else None


def _quantity(name: str) -> str | None:
    found = _part_words(name)
    if {"vel", "velocity", "acc", "acceleration", "angle"} & set(found):
        return None
    axes = [word for word in found if word in AXES]
    return axes[0] if len(axes) == 1 else "c" if set(CONFIDENCE) & set(found) else None


def _part_words(name: str) -> list[str]:
    """A joint is a word of its own even in lhipx."""
    return words(re.sub(r"(?i)(hip|knee|ankle)", r" \1 ", name))


def _keypoint(name: str) -> str | None:
    place, quantity = _side_and_joint(name), _quantity(name)
    return f"{place} {quantity}" if place and quantity else None


def _is_label(name: str) -> bool:
    return bool(set(LABELS) & set(words(name))) and not {"id", "index"} & set(words(name))


def _points(table: TextTable) -> Points:
    found = {key: table.column(key, _keypoint) for key in map(_keypoint, table.names) if key}
    return {key: x for key, x in found.items() if x is not None} or _points_by_row(table)


def _points_by_row(table: TextTable) -> Points:
    """From a table with the columns frame, keypoint, x and y."""
    frame = next(i for i, name in enumerate(table.names) if "frame" in words(name))
    label = next(i for i, name in enumerate(table.names) if _is_label(name))
    rows: dict[str, dict[str, int]] = {}  # by place, and then by frame
    places = {name: _side_and_joint(name) for name in set(table.cells(label))}
    for index, (name, when) in enumerate(zip(table.cells(label), table.cells(frame), strict=True)):
        place = places[name]
        if place and rows.setdefault(place, {}).setdefault(when, index) != index:
            raise ValueError(
                f"line {table.lines[index]} repeats {name} in one frame: keep one person"
            )
    frames = list(dict.fromkeys(table.cells(frame)))
    points = {}
    for quantity in (*AXES, "c"):
        if (column := table.column(quantity, _quantity)) is not None:
            values = np.append(column, np.nan)
            for place, at in rows.items():
                points[f"{place} {quantity}"] = values[[at.get(name, -1) for name in frames]]
    return points


def _legs(points: Points) -> np.ndarray:
    """(frames, 6, 2 or 3), with NaN for each point that was lost."""
    parts = [f"{side} {joint}" for joint in JOINTS for side in ("left", "right")]
    for key in (f"{part} {axis}" for part in parts for axis in "xy"):
        if not np.isfinite(points.get(key, np.nan)).any():
            raise ValueError(f"it has no {key}: both hips, knees and ankles are needed")
    axes = AXES if all(np.isfinite(points.get(f"{p} z", np.nan)).any() for p in parts) else "xy"
    legs = np.array([[points[f"{p} {axis}"] for axis in axes] for p in parts]).transpose(2, 0, 1)
    for index, part in enumerate(parts):
        # Trackers write 0, 0 or -1, -1 for a point that they lost.
        lost = np.isin(legs[:, index, 0], (0, -1)) & (legs[:, index, 0] == legs[:, index, 1])
        legs[lost | (points.get(f"{part} c", 1.0) < MIN_CONFIDENCE), index] = np.nan
    return legs

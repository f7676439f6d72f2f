"""Reads a reference gait from a pose tracker's CSV file or an OpenSim .mot or .sto file."""

import math
import os
import re

import numpy as np

from jaxrl_bridges.text_table import TextTable, read_table, words

MIN_FRAMES = 10
MIN_CONFIDENCE = 0.2
MIN_SWING = math.radians(5)  # of each thigh, from one extreme to the other

SIDES = {"l": "left", "left": "left", "r": "right", "right": "right"}
JOINTS = ("hip", "knee", "ankle")
AXES = ("x", "y", "z")
CONFIDENCE = ("c", "conf", "confidence", "likelihood", "prob", "score", "vis", "visibility")
LABELS = ("bodypart", "joint", "keypoint", "landmark", "name", "part")  # of one point a row
ANGLES = ("hip_flexion_l", "hip_flexion_r", "knee_angle_l", "knee_angle_r")
NO_HEADER = (
    "no header names keypoints such as left_hip_x, left_knee_y and right_ankle_x "
    "(numbered ones need renaming), or angles such as hip_flexion_l and knee_angle_r"
)

Points = dict[str, np.ndarray]  # (frames,) by names such as "left hip x"; "c" is the confidence


def read_gait(path: str | os.PathLike[str], aspect: float | None = None) -> np.ndarray:
    """The poses (frames, 4) in a file, as `gait` defines them. Frames with a gap are left out.

    Units, origin, frame rate and the direction of travel do not matter. `aspect` is the video's
    width over its height, for keypoints that are fractions of the frame.
    """
    if aspect is not None and not (isinstance(aspect, int | float) and 0.1 <= aspect <= 10):
        raise ValueError(f"the aspect must be a number from 0.1 to 10, such as 1.778: {aspect!r}")
    try:
        table = read_table(path, _is_header, NO_HEADER, decimal="either")
        has_angles = any(_coordinate(name) in ANGLES for name in table.names)
        poses = _from_angles(table) if has_angles else _from_points(_points(table), aspect)
        _check_plausible(poses)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return poses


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


def _from_angles(table: TextTable) -> np.ndarray:
    def column(name: str) -> np.ndarray:
        values = table.column(name, _coordinate)
        if values is None and name in ANGLES:
            raise ValueError(f"it has no column {name}")
        return np.zeros(len(table.lines)) if values is None else values

    angles = _whole(np.stack([column(name) for name in (*ANGLES, "pelvis_tilt")], 1))
    # A knee bends by over 2 pi degrees in any gait, and never by 2 pi radians.
    degrees = np.percentile(abs(angles[:, 2:4]), 95) > 2 * math.pi
    stated = re.search(r"indegrees\W*(yes|true|no|false)", table.preamble.casefold())
    if stated and (stated[1] in ("yes", "true")) != degrees:
        unit = "degrees" if degrees else "radians, or hardly move"
        raise ValueError(f"its header says inDegrees={stated[1]}, but the knees are in {unit}")
    angles = np.radians(angles) if degrees else angles
    thighs, knees = angles[:, :2] + angles[:, 4:], angles[:, 2:4]
    # Some models count the knee's flexion as positive, and others as negative.
    return np.hstack([thighs, thighs - knees * np.sign(knees.mean(0))])


def _place(name: str) -> str | None:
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
    place, quantity = _place(name), _quantity(name)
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
    places = {name: _place(name) for name in set(table.cells(label))}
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


def _from_points(points: Points, aspect: float | None) -> np.ndarray:
    parts = [f"{side} {joint}" for joint in JOINTS for side in ("left", "right")]
    for key in (f"{part} {axis}" for part in parts for axis in "xy"):
        if key not in points:
            raise ValueError(f"it has no {key}: both hips, knees and ankles are needed")
    axes = AXES if all(np.isfinite(points.get(f"{p} z", np.nan)).any() for p in parts) else "xy"
    legs = np.array([[points[f"{p} {axis}"] for axis in axes] for p in parts]).transpose(2, 0, 1)
    for index, part in enumerate(parts):
        # Trackers write 0, 0 or -1, -1 for a point that they lost.
        lost = np.isin(legs[:, index, 0], (0, -1)) & (legs[:, index, 0] == legs[:, index, 1])
        legs[lost | (points.get(f"{part} c", 1.0) < MIN_CONFIDENCE), index] = np.nan
    legs = _whole(legs)
    segments = legs[:, 2:] - legs[:, :-2]  # (frames, 4, axes)
    drop = np.median(segments, (0, 1))
    in_frame = np.mean(abs(legs[..., :2] - 0.5) <= 0.5) > 0.95 and drop[1] > abs(drop[0])
    if in_frame and aspect is None:
        raise ValueError(
            "its keypoints are fractions of the frame, which distorts angles: "
            "give gait_aspect, the video's width over its height"
        )
    if in_frame:
        segments, drop = segments[..., :2] * [aspect, 1], drop[:2]
    vertical = int(abs(drop).argmax())
    down, level = (
        segments[..., vertical] * np.sign(drop[vertical]),
        np.delete(segments, vertical, 2),
    )
    swing = (level - level.mean(0)).reshape(-1, level.shape[2])
    poses = np.arctan2(level @ np.linalg.eigh(swing.T @ swing)[1][:, -1], down)
    # Knees bend backwards, which tells which way the person faces.
    bend = (poses[:, :2] - poses[:, 2:]).mean(1)
    bent = bend[abs(bend) > np.median(abs(bend))]
    if bent.size and 0.15 < np.mean(bent > 0) < 0.85:
        raise ValueError("the knees bend both ways: keep one pass, filmed from the side")
    return poses * np.sign(bend.sum())


def _whole(frames: np.ndarray) -> np.ndarray:
    whole = frames[np.isfinite(frames).reshape(len(frames), -1).all(1)]
    if len(whole) < MIN_FRAMES:
        raise ValueError(
            f"{len(whole)} of its {len(frames)} frames show both legs whole and with confidence: "
            f"a gait needs {MIN_FRAMES}"
        )
    return whole


def _check_plausible(poses: np.ndarray) -> None:
    if np.ptp(poses[:, :2], axis=0).min() < MIN_SWING:
        raise ValueError(
            "the legs hardly swing: a gait must be a walk or a run, seen from the side"
        )
    if np.percentile(abs(poses[:, :2]), 95) > math.pi / 2:
        raise ValueError("the thighs rise above the hips: check the columns' names and units")

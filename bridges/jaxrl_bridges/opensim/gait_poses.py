"""Turns recorded joint angles or keypoints into the poses of a gait, as `gait` defines them."""

import math

import numpy as np

MIN_FRAMES = 10
MIN_SWING = math.radians(5)  # of each thigh, from one extreme to the other
USUAL_LEAN = math.radians(-5)  # the mean of the thigh's and shank's angles over a stride
COMMON_ASPECTS = (9 / 16, 3 / 4, 4 / 3, 16 / 9)
# These two are distances, in lengths of a thigh or shank.
SWAP_COST = (
    0.005  # of calling one frame swapped: labels are trusted unless the motion accelerations
)
HARMLESS_SWAP = 0.05  # two points this near each other give the same angles either way
MAX_SWAPPED = 0.4  # of the frames; beyond it, the swapped ones cannot be told from the right ones


def from_angles(angles: np.ndarray, degrees: bool | None) -> np.ndarray:
    """Poses from OpenSim's coordinates.

    Args:
        angles: (frames, 7): hip flexion and then knee angle, each left and right, and the pelvis's
            tilt, list and rotation. NaN is a gap.
        degrees: whether the file says that they are in degrees, or None if it does not say.

    Returns:
        (kept frames, 4).
    """
    angles = angles[_complete(angles)]
    # A knee bends by over 2 pi degrees in any gait, and never by 2 pi radians.
    large = np.percentile(abs(angles[:, 2:4]), 95) > 2 * math.pi
    if degrees is not None and degrees != large:
        said, unit = ("no", "degrees") if large else ("yes", "radians, or hardly move")
        raise ValueError(f"its header says inDegrees={said}, but the knees are in {unit}")
    hips, knees, tilt, list_, turn = np.hsplit(
        np.radians(angles) if large else angles, [2, 4, 5, 6]
    )
    # The pelvis turns about z, x and y in that order. Its pitch is the slope of its forward axis,
    # which is its tilt only when it faces along x.
    pitch = np.arcsin(np.sin(tilt) * np.cos(turn) + np.cos(tilt) * np.sin(list_) * np.sin(turn))
    # A knee's flexion is counted as positive or as negative, and a straight knee as 0 or as 180.
    knees = knees * np.sign(knees.mean(0))
    knees = np.where(np.median(knees, 0) > math.pi / 2, math.pi - knees, knees)
    thighs = pitch + hips * _hip_sign(hips, knees, pitch)
    return _plausible(np.hstack([thighs, thighs - knees]))


def _hip_sign(hips: np.ndarray, knees: np.ndarray, pitch: np.ndarray) -> int:
    """-1 if the columns (frames, 2) of hip flexion plainly hold extension, and else 1."""
    if np.ptp(hips, axis=0).min() < math.radians(25) or not np.ptp(knees, axis=0).all():
        return 1  # too little of a stride to tell
    if _correlation(*hips.T) > 0.5 and _correlation(*knees.T) < 0:
        raise ValueError("the hips swing together and the knees in turn: check each hip's sign")
    # A walker's legs are on average under the hips. Each swings forward with its knee bent, and is
    # ahead rather than behind while it is bent.
    lean = pitch.mean() - knees.mean() / 2 - USUAL_LEAN
    gain = math.degrees(abs(lean + hips.mean()) - abs(lean - hips.mean()))
    swings_back = _correlation(np.gradient(hips, axis=0), knees) < -0.5
    bends_behind = _correlation(hips, knees) < -0.1
    return -1 if gain > (25 if not swings_back else -3 if bends_behind else 10) else 1


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    a, b = a - a.mean(), b - b.mean()
    return float(np.sum(a * b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-12))


def from_keypoints(legs: np.ndarray, aspect: float | None) -> tuple[np.ndarray, bool]:
    """Poses from a tracker's points.

    Args:
        legs: (frames, 6, 2 or 3): hips, knees and ankles, each left and right. NaN is a gap.
        aspect: the video's width over its height, if the points may be fractions of its frame.

    Returns:
        The poses (kept frames, 4), and whether the points needed `aspect`.
    """
    times = _complete(legs)
    legs = legs[times]
    if stretched := _is_stretched(legs, aspect):
        if aspect is None:
            raise ValueError(
                "its keypoints are fractions of the frame, which distorts angles: "
                "give gait_aspect, the video's width over its height"
            )
        legs = legs[..., :2] * [aspect, 1]
    legs = legs[_well_tracked(legs, times)]
    bones = _bones(legs)
    drop = np.median(bones, (0, 1))
    vertical = int(abs(drop).argmax())
    level, across = (np.delete(x, vertical, -1) for x in (bones, legs[:, 1] - legs[:, 0]))
    poses = np.arctan2(
        _forward_reach(level, across), bones[..., vertical] * np.sign(drop[vertical])
    )
    # Knees bend backwards, which tells which way the person faces.
    bend = (poses[:, :2] - poses[:, 2:]).mean(1)
    bent = bend[abs(bend) > np.median(abs(bend))]
    if bent.size and 0.15 < np.mean(bent > 0) < 0.85:
        raise ValueError("the knees bend both ways: keep one pass, filmed from the side")
    return _plausible(poses * np.sign(bend.sum())), stretched


def _bones(legs: np.ndarray) -> np.ndarray:
    """(frames, 4, axes): both thighs and both shanks, each from its upper end to its lower."""
    return legs[:, 2:] - legs[:, :-2]


def _is_stretched(legs: np.ndarray, aspect: float | None) -> bool:
    """Whether x and y are in different units, as fractions of a frame's width and height are.

    Such points may stray outside [0, 1], or have another range. Then it shows in the bones, whose
    lengths seem to change as they swing.
    """
    bones = _bones(legs)
    flat, drop = bones[..., :2], np.median(bones, (0, 1))
    if np.mean(abs(legs[..., :2] - 0.5) <= 0.5) > 0.95 and drop[1] > abs(drop[0]):
        return True

    def unsteadiness(vectors: np.ndarray) -> float:
        lengths = np.log(np.linalg.norm(vectors, axis=2) + 1e-12)
        return np.percentile(abs(lengths - np.median(lengths, 0)), 75, axis=0).mean() + 1e-4

    as_given = min(unsteadiness(bones), unsteadiness(flat))
    small = float(np.median(abs(flat[..., 1]))) < 1  # no bone is under a pixel long
    if aspect is not None:
        # Small numbers get the benefit of the doubt, as noise can hide the difference.
        return aspect == 1 or unsteadiness(flat * [aspect, 1]) < as_given * (1.2 if small else 1)
    return small and min(unsteadiness(flat * [x, 1]) for x in COMMON_ASPECTS) < 0.7 * as_given


def _well_tracked(legs: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The indices of the frames in which no point has changed sides or jumped off its bone."""
    lengths = np.linalg.norm(_bones(legs), axis=2)
    usual = np.median(lengths, 0)
    if not usual.all():
        raise ValueError("two of its joints are in one place: check the columns' names")
    # The knees are searched twice: by their motion, and by the shanks' lengths as well, which show
    # a swap even if it begins and ends as the legs cross.
    shanks = np.stack([lengths[:, 2:], np.linalg.norm(legs[:, :3:-1] - legs[:, 2:4], axis=2)])
    shanks = shanks / lengths[:, :2].mean(1, keepdims=True)
    as_given, crossed = abs(shanks - np.median(shanks[0], 0)).sum(2)
    costs = SWAP_COST + np.outer(crossed - as_given, [0, 0, 0, 1])
    gaps = (legs[:, ::2] - legs[:, 1::2])[:, [0, 1, 2, 1]] / usual.mean()
    swapped = _swapped(gaps, times, costs)
    if swapped.mean() > MAX_SWAPPED:
        raise ValueError(
            f"left and right change places in {swapped.mean():.0%} of its frames, or the knees "
            "bend both ways: keep one well tracked pass"
        )
    # Bones are compared within a frame, as all of them grow when the person nears the camera.
    ratios = lengths / usual
    steady = ratios.max(1) < 1.6 * ratios.min(1)
    return _complete(np.where(steady & ~swapped, 0, np.nan))


def _swapped(gaps: np.ndarray, times: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """(frames,): whether a frame has left for right at any joint.

    `gaps` (frames, joints, axes) runs from each right point to the left one, so a swap negates it.
    Viterbi's algorithm finds the signs under which it accelerates least, where each swap
    adds its entry of `costs` (frames, joints).
    """
    signed = gaps[:, None] * np.array([1, -1])[:, None, None]  # (frames, sign, joints, axes)
    spans = np.diff(times) / np.median(np.diff(times))
    speeds = (signed[1:, None] - signed[:-1, :, None]) / spans.reshape(-1, 1, 1, 1, 1)
    # (frames - 2, and the signs of three frames in a row, joints)
    accelerations = np.linalg.norm(speeds[1:, None] - speeds[:-1, :, :, None], axis=-1)
    costs = costs[:, None] * [[0], [1]]
    best, choices = costs[0, :, None] + costs[1], []
    for acceleration, cost in zip(accelerations, costs[2:], strict=True):
        totals = best[:, :, None] + acceleration + cost
        best = totals.min(0)
        choices.append(totals.argmin(0))
    joints = np.arange(gaps.shape[1])
    path = list(np.divmod(best.reshape(4, -1).argmin(0), 2))[::-1]
    for choice in reversed(choices):
        path.append(choice[path[-1], path[-2], joints])
    # Where two points are nearer than the tracker's noise, the search only fits that noise.
    noise = np.median(accelerations.min((1, 2, 3)), 0).max()
    apart = np.linalg.norm(gaps, axis=2) > np.maximum(HARMLESS_SWAP, noise)
    return (apart & (np.array(path[::-1]) == 1)).any(1)


def _forward_reach(level: np.ndarray, across: np.ndarray) -> np.ndarray:
    """How far each bone (frames, 4) reaches along the direction of travel, or against it.

    `level` holds the bones' horizontal parts, and `across` that of the line between the hips.
    """
    if level.shape[2] == 2 and np.median(np.hypot(*across.T)) > 0.2 * np.median(abs(level).max(1)):
        heading = np.unwrap(np.arctan2(*across.T))
        steady = np.percentile(abs(np.diff(heading)), 90) < math.radians(10)
        if steady and np.ptp(heading) > math.radians(30):  # the path turns: follow the hips
            return (
                level[..., 0] * np.cos(heading)[:, None] - level[..., 1] * np.sin(heading)[:, None]
            )
    swing = (level - level.mean(0)).reshape(-1, level.shape[2])
    return level @ np.linalg.eigh(swing.T @ swing)[1][:, -1]


def _complete(frames: np.ndarray) -> np.ndarray:
    """The indices of the frames that hold no NaN."""
    (kept,) = np.isfinite(frames).reshape(len(frames), -1).all(1).nonzero()
    if len(kept) < MIN_FRAMES:
        raise ValueError(
            f"{len(kept)} of its {len(frames)} frames show both legs whole and with confidence: "
            f"a gait needs {MIN_FRAMES}"
        )
    return kept


def _plausible(poses: np.ndarray) -> np.ndarray:
    if np.ptp(poses[:, :2], axis=0).min() < MIN_SWING:
        raise ValueError(
            "the legs hardly swing: a gait must be a walk or a run, seen from the side"
        )
    if np.percentile(abs(poses[:, :2]), 95) > math.pi / 2:
        raise ValueError("the thighs rise above the hips: check the columns' names and units")
    return poses

"""Draws episodes ahead of time, in NumPy: their targets, and the poses that they start in."""

from typing import NamedTuple

import numpy as np

from jaxrl_assist.native.musculoskeletal.subject import Parameters, Subject
from jaxrl_assist.native.musculoskeletal.view import DataView
from jaxrl_assist.physics.simulate import blank_data
from jaxrl_assist.physics.symbolic import Computation
from jaxrl_bridges.opensim import gait, pelvis
from jaxrl_bridges.opensim.tasks import Reaching, Task, arm
from jaxrl_bridges.opensim.tasks.walkers import SLOWEST_TARGET

STRIDE_FRAMES = 100
SOLE_DEPTH = 0.005  # metres by which the lower foot starts in the floor


class TargetSchedules(NamedTuple):
    """The targets of many episodes, each as a few constant stretches.

    Attributes:
        times: (episodes, stretches), the step at which each stretch begins.
        targets, goals: (episodes, stretches, size). The goal is what `info` measures against.
    """

    times: np.ndarray
    targets: np.ndarray
    goals: np.ndarray


def draw_targets(task: Task, rng: np.random.Generator, joined: np.ndarray) -> TargetSchedules:
    """Draw the task's own targets for as many episodes as `joined` (episodes,) has entries.

    Where that is true, the episode joins its targets at a random time, and at their end goes back
    through them. So it can begin with any speed and heading that the task comes to ask for.
    """
    times, values = [], []
    for joins in joined:
        targets = task.targets(rng)
        if joins:
            targets = np.vstack([targets[rng.integers(task.steps) :], targets[::-1]])
        changed = np.diff(targets[: task.steps + 1], axis=0) != 0
        times.append(np.unique(np.append(0, changed.nonzero()[0] + 1)))
        values.append([(target, task.goal(target)) for target in targets[times[-1]]])
    count = max(map(len, times))
    padded = np.array([own + own[-1:] * (count - len(own)) for own in values], np.float32)
    late = [[*own, *[task.steps] * (count - len(own))] for own in times]
    return TargetSchedules(np.array(late, np.int32), padded[:, :, 0], padded[:, :, 1])


def draw_poses(
    task: Task, subject: Subject, rng: np.random.Generator, target: np.ndarray, striding: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The position and the velocity (episodes, free coordinates) that each episode starts with.

    Args:
        target: (episodes, size), the first of each.
        striding: (episodes,), whether it starts in mid-stride and not in the default pose.
    """
    start = subject.start
    position, velocity = (np.repeat(x, len(target), 0) for x in (start.position, start.velocity))
    if isinstance(task, Reaching):
        _, *slides = subject.skeleton.joints[arm.BALL_JOINT].coordinates
        position[:, [subject.model.free[name] for name in slides]] = target
    if striding.any():
        position[striding], velocity[striding] = _strides(subject, rng, target[striding])
    return position, velocity


def _strides(
    subject: Subject, rng: np.random.Generator, target: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Random instants of the synthetic gait, at about the target velocity."""
    count, start = len(target), subject.start
    travel = target if target.size else np.tile([gait.USUAL_SPEED, 0, 0], (count, 1))
    travel = travel * rng.uniform(0.5, 1.2, (count, 1))
    speeds = np.linalg.norm(travel, axis=1).clip(SLOWEST_TARGET)
    frames = rng.integers(STRIDE_FRAMES, size=count)
    poses, rates = (
        np.array([curves(x, STRIDE_FRAMES)[i] for x, i in zip(speeds, frames, strict=True)])
        for curves in (gait.synthetic_gait, gait.synthetic_rates)
    )
    nominal = Parameters(muscle_strength=np.ones(len(subject.model.muscles)))
    blank = blank_data(subject.model)

    def measure(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both hips, both knees, the heading and the place; and the heights of the soles."""
        view = DataView(subject, blank._replace(position=position), nominal)
        right, place = (
            view.axes(view.anatomy.pelvis)[:, 2],
            view.read("body_pos", view.anatomy.pelvis),
        )
        values = [*_joint_angles(pelvis.leg_pose(view)), np.arctan2(right[0], right[2]), *place]
        spheres = view.skeleton.spheres or view.skeleton.centres.values()
        soles = [view.motion.point(x.body, x.location)[0][1] - x.radius for x in spheres]
        return np.array(values), np.array(soles)

    # Models name and sign their coordinates in their own ways. So each quantity is set through the
    # coordinate of its joint that moves it most, or is left alone if none does.
    measured, anatomy, free = (
        Computation(measure, blank.position),
        subject.anatomy,
        subject.model.free,
    )
    (usual,), _ = measured(start.position)
    slopes = (measured(start.position + 1e-4 * np.eye(len(free)))[0] - usual) / 1e-4
    joints = [[anatomy.joints[role]] for role in ("hip_l", "hip_r", "knee_l", "knee_r")]
    levers = np.zeros_like(slopes.T)
    for row, names in enumerate(joints + [anatomy.root_joints] * 4):
        own = [free[c] for x in names for c in subject.skeleton.joints[x].coordinates if c in free]
        if own and abs(slopes[best := own[abs(slopes[own, row]).argmax()], row]) > 0.5:
            levers[row, best] = 1 / slopes[best, row]
    heading = np.arctan2(-travel[:, 2], travel[:, 0])
    wanted = np.column_stack([_joint_angles(poses.T).T, heading])
    position = start.position + (wanted - usual[:5]) @ levers[:5]
    position -= (measured(position)[1].min(1, keepdims=True) + SOLE_DEPTH) * levers[6]
    return position, np.column_stack([_joint_angles(rates.T).T, 0 * heading, travel]) @ levers


def _joint_angles(pose: np.ndarray) -> np.ndarray:
    """From the thighs and shanks (4, ...) to the thighs and knees."""
    return np.concatenate([pose[:2], pose[2:] - pose[:2]])

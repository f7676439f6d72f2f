"""A walker as seen from its own pelvis: the same wherever it stands and whichever way it faces."""

import numpy as np

from jaxrl_bridges.opensim.view import StateView

SLOW_SPEED = 0.1  # m/s; below this a path has hardly a direction, and its turning rate fades out


def relative(sim: StateView, target: np.ndarray) -> np.ndarray:
    """Posture, motion, muscles and the target velocity, in axes that follow the heading."""
    axes, pelvis = _pelvis_axes(sim), sim.anatomy.pelvis
    others = [name for name in _bodies(sim) if name != pelvis]
    position, velocity = sim.read("body_pos", pelvis), sim.read("body_vel", pelvis)
    positions = [sim.read("body_pos", name) for name in others] + [
        sim.read("misc", "mass_center_pos")
    ]
    speeds = [sim.read("body_vel", name) for name in others] + [sim.read("misc", "mass_center_vel")]
    vectors = np.vstack(
        [
            velocity,
            sim.read("body_vel_rot", pelvis),
            np.subtract(positions, position),
            np.subtract(speeds, velocity),
            target.reshape(-1, 3),
        ]
    )
    joints = [
        value
        for name, joint in sim.skeleton.joints.items()
        if name not in sim.anatomy.root_joints
        for coordinate, *values in zip(
            joint.coordinates, sim.read("joint_pos", name), sim.read("joint_vel", name), strict=True
        )
        if coordinate not in sim.skeleton.locked
        for value in values
    ]
    muscles = sim.each("muscles", "getActivation") + sim.each("muscles", "getNormalizedFiberLength")
    return np.concatenate(
        [position[1:2], axes[1], (vectors @ _heading_axes(axes)).ravel(), joints, muscles]
    )


def features(sim: StateView) -> np.ndarray:
    """Each body's acceleration, then the turning rates of the pelvis and of the walker's path."""
    vx, _, vz = sim.read("misc", "mass_center_vel")
    ax, _, az = centre = sim.read("misc", "mass_center_acc")
    accelerations = [sim.read("body_acc", name) for name in _bodies(sim)] + [centre]
    path = (vz * ax - vx * az) / (vx**2 + vz**2 + SLOW_SPEED**2)
    turning = [sim.read("body_vel_rot", sim.anatomy.pelvis)[1], path]
    return np.append(np.array(accelerations) @ _heading_axes(_pelvis_axes(sim)), turning)


def leg_pose(sim: StateView) -> np.ndarray:
    """The angles (4,) of both thighs and shanks, as in a row of a reference gait.

    They are measured on the bodies, so it does not matter how the model defines its coordinates.
    """
    if not sim.anatomy.segments:
        raise ValueError(
            "gait needs two legs, each with a hip and a knee, and the model lacks them"
        )
    pelvis, angles = _pelvis_axes(sim), []
    pitch = np.arcsin(np.minimum(np.maximum(pelvis[1, 0], -1.0), 1.0))
    for side in "lr":
        above, angle = pelvis, pitch
        for body, upright in sim.anatomy.segments[side]:
            axes = sim.axes(body) @ upright
            back, up, _ = axes[:, 1] @ above * [-1, 1, 1]
            above, angle = axes, angle + np.arctan2(back, up)
            angles.append(angle)
    return np.array(angles[::2] + angles[1::2])


def leg_rates(sim: StateView) -> np.ndarray:
    """How fast (4,) the segments of `leg_pose` swing forward, in radians a second."""
    right = _pelvis_axes(sim)[:, 2]
    legs = zip(*(sim.anatomy.segments[side] for side in "lr"), strict=True)
    return np.array([sim.read("body_vel_rot", x.body) for pair in legs for x in pair]) @ right


def _bodies(sim: StateView) -> list[str]:
    return [name for name in sim.skeleton.masses if name not in sim.anatomy.root_bodies]


def _pelvis_axes(sim: StateView) -> np.ndarray:
    return sim.axes(sim.anatomy.pelvis)


def _heading_axes(axes: np.ndarray) -> np.ndarray:
    """(3, 3) with the columns forward, up and right. The hips' axis stays level in a stoop."""
    size = np.maximum(np.sqrt(axes[0, 2] ** 2 + axes[2, 2] ** 2), 1e-12)
    cos, sin = axes[2, 2] / size, axes[0, 2] / size
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])

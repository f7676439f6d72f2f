"""A walker as seen from its own pelvis: the same wherever it stands and whichever way it faces."""

import math

import numpy as np

from jaxrl_bridges.opensim.readout import rotation
from jaxrl_bridges.opensim.simulation import Simulation

SLOW_SPEED = 0.1  # m/s; below this a path has hardly a direction, and its turning rate fades out


def relative(sim: Simulation, target: np.ndarray) -> np.ndarray:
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
        for name, joint in sim.parts["joints"].items()
        for coordinate in joint
        if name not in sim.anatomy.root_joints and not coordinate.getDefaultLocked()
        for value in (coordinate.getValue(sim.state), coordinate.getSpeedValue(sim.state))
    ]
    muscles = sim.each("muscles", "getActivation") + sim.each("muscles", "getNormalizedFiberLength")
    return np.concatenate(
        [position[1:2], axes[1], (vectors @ _heading_axes(axes)).ravel(), joints, muscles]
    )


def features(sim: Simulation) -> np.ndarray:
    """Each body's acceleration, then the turning rates of the pelvis and of the walker's path."""
    vx, _, vz = sim.read("misc", "mass_center_vel")
    ax, _, az = centre = sim.read("misc", "mass_center_acc")
    accelerations = [sim.read("body_acc", name) for name in _bodies(sim)] + [centre]
    path = (vz * ax - vx * az) / (vx**2 + vz**2 + SLOW_SPEED**2)
    turning = [sim.read("body_vel_rot", sim.anatomy.pelvis)[1], path]
    return np.append(np.array(accelerations) @ _heading_axes(_pelvis_axes(sim)), turning)


def leg_pose(sim: Simulation) -> np.ndarray:
    """The angles (4,) of both thighs and shanks, as in a row of a reference gait.

    They are measured on the bodies, so it does not matter how the model defines its coordinates.
    """
    if not sim.anatomy.segments:
        raise ValueError(
            "gait needs two legs, each with a hip and a knee, and the model lacks them"
        )
    pelvis, angles = _pelvis_axes(sim), []
    for side in "lr":
        above, angle = pelvis, math.asin(np.clip(pelvis[1, 0], -1, 1))
        for body, upright in sim.anatomy.segments[side]:
            axes = rotation(sim.parts["bodies"][body], sim.state) @ upright
            back, up, _ = axes[:, 1] @ above * [-1, 1, 1]
            above, angle = axes, angle + math.atan2(back, up)
            angles.append(angle)
    return np.array(angles[::2] + angles[1::2])


def _bodies(sim: Simulation) -> list[str]:
    return [name for name in sim.parts["bodies"] if name not in sim.anatomy.root_bodies]


def _pelvis_axes(sim: Simulation) -> np.ndarray:
    return rotation(sim.parts["bodies"][sim.anatomy.pelvis], sim.state)


def _heading_axes(axes: np.ndarray) -> np.ndarray:
    """(3, 3) with the columns forward, up and right. The hips' axis stays level in a stoop."""
    heading = math.atan2(axes[0, 2], axes[2, 2])
    cos, sin = math.cos(heading), math.sin(heading)
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])

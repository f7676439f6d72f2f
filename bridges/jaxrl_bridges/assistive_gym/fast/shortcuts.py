"""Cheaper versions of a few of upstream's methods, set on one episode's objects."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jaxrl_bridges.assistive_gym.urdf import pybullet

_WIPING_REACH = 0.026  # m: upstream wipes a target within 0.025 of a contact


def before_reset(task: Any, engine: Any) -> None:
    """Replace the methods that `task.reset()` spends most time in."""
    task.config = functools.cache(task.config)
    for agent in (task.robot, task.human):
        agent.set_joint_angles = functools.partial(_set_joint_angles, agent)
    task.robot.get_motor_joint_states = _motor_states(task.robot)
    if not engine.visuals:
        _drop_markers(task)
    place, ik = task.init_robot_pose, task.robot.ik

    def ik_with_trial(*args: Any, randomize_limits: bool = False, **options: Any) -> Any:
        engine.ik.may_give_up = randomize_limits
        return ik(*args, randomize_limits=randomize_limits, **options)

    def place_and_freeze(*args: Any, **options: Any) -> Any:
        # Upstream puts the person back in the same pose before each try, though none moves them.
        with _replaced(task.human, set_joint_angles=_first_call_only(task.human.set_joint_angles)):
            position = place(*args, **options)
        engine.apply_filters()  # this also clears the contacts from before the robot was placed
        if not task.robot.mobile:
            engine.freeze_idle_limbs(task.robot.body, task.robot.controllable_joint_indices)
        return position

    task.init_robot_pose, task.robot.ik = place_and_freeze, ik_with_trial


def after_reset(task: Any, engine: Any) -> None:
    """Replace the methods that `task.step()` spends most time in."""
    human = task.human
    # Only these joints have mass, so no other can leave its limits.
    human.enforce_joint_limits = functools.partial(
        human.enforce_joint_limits, human.controllable_joint_indices
    )
    if task.task == "bed_bathing":
        _shorten_wiping(task)
    for particle in getattr(task, "foods", []) + getattr(task, "waters", []):
        particle.get_closest_points = _nearby_first(particle.get_closest_points, 0.002)
        particle.set_base_pos_orient = functools.partial(_fix_in_place, particle, engine)
    if hasattr(task, "bowl"):
        engine.park_when_alone(task.bowl.body, [task.robot.body, task.tool.body])
    _move_targets_once_a_step(task, engine)


def _set_joint_angles(
    agent: Any, indices: Sequence[int], angles: Sequence[float], use_limits: bool = True
) -> None:
    """Poses the joints, at rest, in one call rather than one each."""
    if use_limits:
        low, high = agent.lower_limits, agent.upper_limits
        angles = [min(max(a, low[j]), high[j]) for j, a in zip(indices, angles, strict=False)]
    if len(angles):
        pybullet.resetJointStatesMultiDof(
            agent.body,
            indices,
            [[angle] for angle in angles],
            [[0.0]] * len(angles),
            agent.id,
        )


@contextlib.contextmanager
def _replaced(agent: Any, **methods: Any) -> Iterator[None]:
    """Give `agent` these methods within a block, for shortcuts that suit one caller only."""
    usual = {name: getattr(agent, name) for name in methods}
    vars(agent).update(methods)
    try:
        yield
    finally:
        vars(agent).update(usual)


def _first_call_only(function: Callable[..., None]) -> Callable[..., None]:
    waiting = [function]
    return lambda *args: waiting.pop()(*args) if waiting else None


def _motor_states(robot: Any) -> Callable[[], Any]:
    """Upstream's method, less its search on every call for the joints that are not fixed."""
    search = functools.cache(robot.get_motor_joint_states)

    def states() -> Any:
        joints = search()[0]
        positions, speeds, _, torques = zip(
            *pybullet.getJointStates(robot.body, joints, robot.id), strict=True
        )
        return joints, positions, speeds, torques

    return states


class _Marker:
    """Takes the place of a sphere that is only there to be seen."""

    def set_base_pos_orient(self, position: Any, orientation: Any) -> None:
        pass


def _drop_markers(task: Any) -> None:
    one, many = task.create_sphere, task.create_spheres
    task.create_sphere = lambda **options: one(**options) if options["collision"] else _Marker()
    task.create_spheres = lambda **options: (
        many(**options) if options["collision"] else [_Marker()] * len(options["batch_positions"])
    )


def _nearby_first(search: Callable[..., Any], metres: float) -> Callable[..., Any]:
    """Make `get_closest_points` search within `metres` first, which is cheaper.

    This suits callers that read only the least distance.
    """

    def closest(other: Any, distance: float) -> Any:
        points = search(other, distance=metres)
        return points if points[-1] else search(other, distance=distance)

    return closest


def _shorten_wiping(task: Any) -> None:
    """Upstream measures each contact against each target in turn, unless it is on link -1."""
    tool, search = task.tool, task.tool.get_contact_points

    def contacts(other: Any = None) -> Any:
        links, limbs, on_tool, on_other, forces = search(other)
        if links and other is task.human:
            targets = task.targets_pos_upperarm_world + task.targets_pos_forearm_world
            gaps = np.linalg.norm(np.reshape(targets, (-1, 1, 3)) - on_other, axis=-1)
            limbs = np.where((gaps < _WIPING_REACH).any(0), limbs, -1).tolist()
        return links, limbs, on_tool, on_other, forces

    closest = _nearby_first(tool.get_closest_points, 0.05)
    task.step = _replaced(tool, get_contact_points=contacts, get_closest_points=closest)(task.step)


def _fix_in_place(particle: Any, engine: Any, position: Any, orientation: Any) -> None:
    """Upstream sends a swallowed particle a mile away to fall for ever. It may as well stay put."""
    pybullet.resetBasePositionAndOrientation(particle.body, position, orientation, particle.id)
    engine.changeDynamics(particle.body, -1, mass=0)


def _move_targets_once_a_step(task: Any, engine: Any) -> None:
    """Upstream moves the targets with the person at every substep, and reads them at the last."""
    take_step, update_targets = task.take_step, task.update_targets

    def step_then_update(action: Any) -> None:
        take_step(action)
        if engine.moving[task.human.body]:
            update_targets()

    task.update_targets = lambda: None
    task.take_step = step_then_update

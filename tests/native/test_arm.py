"""The arms against PyBullet, built from the same tables."""

import jax
import numpy as np
import pytest

from jaxrl_assist.native import world
from tests.native.episodes import BATCH, CASES, recorded_start, simulator

pybullet = pytest.importorskip("pybullet", reason="needs the pybullet extra")


def urdf(model):
    def numbers(values):
        return " ".join(map(str, np.ravel(values)))

    text = '<robot name="arm"><link name="-1"><inertial><mass value="0"/><inertia ixx="0" ixy="0" '
    text += 'ixz="0" iyy="0" iyz="0" izz="0"/></inertial></link>'
    for i, joint in enumerate(model.robot["joints"]):
        inertia = " ".join(
            f'i{"xyz"[a]}{"xyz"[b]}="{model.arm.inertia[i, a, b, 0]}"'
            for a, b in zip(*np.triu_indices(3), strict=True)
        )
        text += f"""
        <link name="{i}"><inertial>
          <origin xyz="{numbers(model.arm.centre[i])}"/>
          <mass value="{model.arm.mass[i, 0]}"/><inertia {inertia}/>
        </inertial></link>
        <joint name="joint{i}" type="revolute">
          <parent link="{i - 1}"/><child link="{i}"/><axis xyz="{numbers(joint["axis"])}"/>
          <origin xyz="{numbers(joint["origin"][:3])}" rpy="{numbers(joint["origin"][3:])}"/>
          <limit lower="{joint["limits"][0]}" upper="{joint["limits"][1]}" effort="9" velocity="9"/>
          <dynamics damping="{joint["damping"]}"/>
        </joint>"""
    return text + "</robot>"


def in_pybullet(model, gain, file, angles, actions):
    """The angles (steps, joints) that `actions` lead to from `angles`."""
    client, joints = pybullet.connect(pybullet.DIRECT), range(model.joints)
    here = {"physicsClientId": client}
    pybullet.setTimeStep(world.DT, **here)
    flags = pybullet.URDF_USE_INERTIA_FROM_FILE
    body = pybullet.loadURDF(str(file), useFixedBase=True, flags=flags, **here)
    for joint in joints:
        pybullet.resetJointState(body, joint, angles[joint], **here)
    path = []
    for action in actions:
        pybullet.setJointMotorControlArray(
            body,
            joints,
            pybullet.POSITION_CONTROL,
            np.clip(angles + 0.25 * action, model.arm.lower[:, 0], model.arm.upper[:, 0]),
            forces=[1] * len(joints),
            positionGains=[gain] * len(joints),
            **here,
        )
        for _ in range(5):
            pybullet.stepSimulation(**here)
        angles = np.array([state[0] for state in pybullet.getJointStates(body, joints, **here)])
        path.append(angles)
    pybullet.disconnect(client)
    return np.array(path)


@pytest.mark.parametrize(("task", "robot"), CASES)
def test_five_seconds_of_free_motion_follow_pybullet(task, robot, tmp_path):
    env, step = simulator(task, robot)
    model, state = env.model, recorded_start(task, robot)
    if task == "Feeding":  # an empty spoon
        state = state._replace(progress=state.progress._replace(counted=~state.progress.counted))
    far = state.world.start._replace(base=state.world.start.base.at[2, 3].add(5))
    angles = np.array(state.world.angles)
    angles[5, ::3] = model.arm.upper[5, 0] - 0.05  # some episodes run into a limit
    state = state._replace(world=state.world._replace(start=far, angles=jax.device_put(angles)))
    actions = np.random.default_rng(0).uniform(-1, 1, (50, BATCH, 7)).astype(np.float32)
    actions[:, ::2] = np.repeat(actions[::5, ::2], 5, 0)  # half change every step, half rarely
    actions[:20, ::3, 5] = 1
    ours, free = [], np.ones(BATCH, bool)
    for action in actions:
        state, _, view = step(state, action)
        free &= ~np.any(view.touching[: len(view.touching) - len(model.props)], 0)  # its own trunk
        ours.append(state.world.angles[:7].T)
    (file := tmp_path / "arm.urdf").write_text(urdf(model))
    limited = np.arange(BATCH) % 3 == 0
    chosen = [*np.flatnonzero(free & limited)[:2], *np.flatnonzero(free & ~limited)[:6]]
    assert len(chosen) == 8
    for i in chosen:
        theirs = in_pybullet(model, env.task.rules.gain, file, angles[:7, i], actions[:, i])
        assert np.ptp(theirs, axis=0).max() > 0.1
        assert np.abs(np.array(ours)[:, i] - theirs).max() < 0.02

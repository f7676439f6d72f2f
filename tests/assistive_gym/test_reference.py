"""The fork's features against what plain PyBullet does when it can express the same scene."""

import numpy as np
import pytest

from tests.assistive_gym.scenes import angles, ball, loosen, motors, p, position, run, tree

# isort: split
from jaxrl_bridges.assistive_gym.engine import Engine
from jaxrl_bridges.assistive_gym.fast.engine import FastEngine
from jaxrl_bridges.assistive_gym.reference import ReferenceEngine

pytestmark = pytest.mark.parametrize("kind", [ReferenceEngine, FastEngine])


@pytest.mark.parametrize("substeps", [0, 4])
@pytest.mark.parametrize("seed", range(3))
def test_each_body_swings_as_in_a_world_of_its_own_gravity(start, kind, substeps, seed):
    rng = np.random.default_rng(seed)
    gravities, masses = rng.uniform(-10, 10, (3, 3)), rng.uniform(0.1, 2, (3, 2))

    def swing(engine, bodies):
        engine.setPhysicsEngineParameter(numSubSteps=substeps, physicsClientId=engine.client)
        for body in bodies:
            loosen(engine, body)
        run(engine, 20)
        return [angles(engine, body) for body in bodies]

    expected = []
    for gravity, mass in zip(gravities, masses, strict=True):
        plain = start(Engine)
        plain.setGravity(*gravity, physicsClientId=plain.client)
        expected += swing(plain, [tree(plain, [0, 1], mass)])
    engine = start(kind)
    bodies = [tree(engine, [0, 1], mass, (0, 3 * i, 0)) for i, mass in enumerate(masses)]
    engine.setGravity(*gravities[1], body=bodies[1])
    engine.setGravity(*gravities[0])  # leaves a body's own gravity alone
    engine.setGravity(*gravities[2], body=bodies[2])
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(swing(engine, bodies), expected, atol=1e-8)


def test_every_particle_of_a_batch_falls(start, kind):
    engine = start(kind)
    engine.setGravity(0, 0, -9.81)
    weightless = tree(engine, list(range(10)), [1] * 10, (0, 5, 0))
    engine.setGravity(0, 0, 0, body=weightless)
    last = ball(engine, batchPositions=[(i, 0, 0) for i in range(8)])
    run(engine, 10)
    heights = [position(engine, body)[2] for body in range(last - 7, last + 1)]
    np.testing.assert_allclose(heights, -9.81 * 0.02**2 * 55, rtol=0.02)


def test_gravity_follows_a_change_of_mass(start, kind):
    engine = start(kind)
    engine.setGravity(0, 0, -9.81)
    floating, *_ = (ball(engine, (i, 0, 0)) for i in range(3))
    engine.setGravity(0, 0, 0, body=floating)
    run(engine, 2)
    engine.changeDynamics(floating, -1, mass=5)
    run(engine, 10)
    np.testing.assert_allclose(position(engine, floating), 0, atol=1e-12)


def test_substeps_keep_motor_caps_and_reported_forces(start, kind):
    results = []
    for engine in (start(Engine), start(kind)):
        client = engine.client
        engine.setGravity(0, 0, -9.81, physicsClientId=client)
        engine.setPhysicsEngineParameter(numSubSteps=4, physicsClientId=client)
        ball(engine, (0, 5, -1), mass=0, radius=1)
        resting, arm = ball(engine, (0, 5, 0.05)), tree(engine, [0], [1])
        for _ in range(10):
            motors(engine, arm, p.POSITION_CONTROL, targetPositions=-3, forces=1)
            run(engine, 1)
        force = p.getContactPoints(resting, physicsClientId=client)[0][9]
        results.append([force, *angles(engine, arm)])
    np.testing.assert_allclose(*results, rtol=1e-6)


def test_limits_reach_the_right_joints_and_hold(start, kind):
    engine = start(kind)
    engine.setGravity(0, 0, -1)  # Bullet does not undo the overshoot of a hard landing
    # Bullet numbers links depth first, so the third that we give becomes the second.
    body = tree(
        engine,
        [0, 0, 1],
        [1, 1, 1],
        linkLowerLimits=[-0.4, -0.5, -0.6],
        linkUpperLimits=[0.1, 0.2, 0.3],
    )
    limits = [engine.getJointInfo(body, joint)[8:10] for joint in range(3)]
    assert limits == [(-0.4, 0.1), (-0.6, 0.3), (-0.5, 0.2)]
    loosen(engine, body)
    run(engine, 200)
    np.testing.assert_allclose(angles(engine, body), [0.1, 0.3, 0.2], atol=0.01)

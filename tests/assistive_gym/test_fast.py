"""Each speed-up against plain PyBullet, on small scenes."""

import numpy as np
import pytest

from tests.assistive_gym.scenes import angles, ball, loosen, p, position, run, tree

# isort: split
from jaxrl_bridges.assistive_gym.engine import Engine
from jaxrl_bridges.assistive_gym.fast import hulls, links
from jaxrl_bridges.assistive_gym.fast.engine import FastEngine

data = pytest.importorskip("pybullet_data").getDataPath()


@pytest.mark.parametrize("seed", range(10))
def test_bullet_moves_no_link_that_we_call_still(start, seed):
    rng = np.random.default_rng(seed)
    engine = start(Engine)
    engine.setGravity(3, 0, -9.81, physicsClientId=engine.client)
    body = tree(engine, [rng.integers(i + 1) for i in range(6)], [1] * 6)
    massive = set(rng.choice(6, 2).tolist())
    for link in set(range(6)) - massive:
        p.changeDynamics(body, link, mass=0, physicsClientId=engine.client)
    loosen(engine, body)

    def centres():
        return np.array([p.getLinkState(body, i, 0, 1, engine.client)[0] for i in range(6)])

    before = centres()
    run(engine, 10)
    moved = np.flatnonzero(np.abs(centres() - before).max(1) > 1e-9)
    assert massive <= set(moved) <= links.movable(body, massive, engine.client)


def test_a_link_moves_if_it_hangs_from_a_joint_that_carries_mass(start):
    engine = start(Engine)
    body = tree(engine, [0, 1, 2, 0, 4], [1] * 5)
    assert links.movable(body, {1}, engine.client) == {0, 1, 2}
    assert links.movable(body, {-1}, engine.client) == set(range(-1, 5))
    assert links.limbs(body, engine.client) == [{0, 1, 2}, {3, 4}]


@pytest.mark.parametrize("enable", [False, True])
def test_the_last_word_on_a_pair_counts(start, enable):
    engine = start(FastEngine)
    engine.setGravity(0, 0, -9.81)
    post, falling = ball(engine, mass=0), ball(engine, (0, 0, 0.1))
    engine.setCollisionFilterPair(post, falling, -1, -1, not enable)
    engine.setCollisionFilterPair(falling, post, -1, -1, enable)
    run(engine, 20)
    assert (position(engine, falling)[2] > 0.09) == enable


def test_an_idle_limb_is_rigid_but_still_solid(start):
    engine = start(FastEngine)
    engine.setGravity(0, 0, -9.81)
    robot = tree(engine, [0, 0], [1, 1])
    loosen(engine, robot)
    centre = np.array(p.getLinkState(robot, 1, 0, 1, engine.client)[0])
    dropped = ball(engine, centre + np.array([0, 0, 0.08]))
    engine.freeze_idle_limbs(robot, driven=[0])
    run(engine, 15)
    driven, idle = angles(engine, robot)
    assert driven > 0.5 and idle == 0
    assert position(engine, dropped)[2] == pytest.approx(centre[2] + 0.07, abs=0.005)


def test_a_parked_prop_is_knocked_away_as_usual(start):
    ends = []
    for engine in (start(Engine), start(FastEngine)):
        prop, mover = ball(engine, mass=0.1), ball(engine, (-0.5, 0, 0))
        p.resetBaseVelocity(mover, (1, 0, 0), physicsClientId=engine.client)
        if isinstance(engine, FastEngine):
            engine.park_when_alone(prop, [mover])
        run(engine, 5)
        mass = p.getDynamicsInfo(prop, -1, engine.client)[0]
        assert mass == (0 if isinstance(engine, FastEngine) else 0.1)
        run(engine, 45)
        ends.append(position(engine, prop))
    assert ends[0][0] > 0.2
    np.testing.assert_allclose(*ends, atol=1e-6)


def test_a_hull_has_the_shape_of_its_mesh(start, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "cloud.stl").write_bytes(hulls._stl(rng.normal(size=(600, 3))))
    shape = '<geometry><mesh filename="{}" scale="0.1 0.2 0.3"/></geometry>'
    (tmp_path / "cloud.urdf").write_text(
        '<robot name="cloud"><link name="cloud"><inertial><mass value="1"/>'
        '<inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/></inertial>'
        f"<visual>{shape.format('absent.dae')}</visual>"
        f'<collision><origin xyz="0.1 0 0" rpy="1 0 0"/>{shape.format("package://cloud.stl")}'
        "</collision></link></robot>"
    )
    probes, distances = rng.normal(size=(20, 3)) * 3, []
    for engine in (start(Engine), start(FastEngine)):
        client = engine.client
        cloud = engine.loadURDF(str(tmp_path / "cloud.urdf"), physicsClientId=client)
        points = [
            p.getClosestPoints(cloud, ball(engine, probe), 99, physicsClientId=client)
            for probe in probes
        ]
        distances.append([found[0][8] for found in points])
    np.testing.assert_allclose(*distances, atol=3e-4)  # Bullet rounds to 1e-4 of the size


LOW, HIGH = [-2.5] * 7 + [0] * 2, [2.5] * 7 + [0.04] * 2


def reach(engine, target, rest, iterations):
    """A Panda's arm angles for `target`."""
    robot = engine.loadURDF(
        f"{data}/franka_panda/panda.urdf",
        basePosition=(0.1, -0.1, 0),
        baseOrientation=(0, 0, 0.6, 0.8),
        useFixedBase=True,
        physicsClientId=engine.client,
    )
    p.resetJointState(robot, 3, -1.0, physicsClientId=engine.client)
    return engine.calculateInverseKinematics(
        robot,
        11,
        targetPosition=target,
        targetOrientation=(1, 0, 0, 0),
        lowerLimits=LOW,
        upperLimits=HIGH,
        jointRanges=np.subtract(HIGH, LOW).tolist(),
        restPoses=rest,
        maxNumIterations=iterations,
        physicsClientId=engine.client,
    )[:7]


@pytest.mark.parametrize("seed", range(3))
def test_the_arm_alone_gives_the_whole_robots_inverse_kinematics(start, seed):
    rng = np.random.default_rng(seed)
    problem = rng.uniform(0.2, 0.5, 3), rng.uniform(LOW, HIGH).tolist(), 100
    answers = [reach(start(kind), *problem) for kind in (Engine, FastEngine)]
    np.testing.assert_allclose(*answers, atol=1e-6)


@pytest.mark.parametrize(
    ("target", "iterations"), [((0.2, 0.3, 0.6), 1000), ((0.1, 0.2, 0.8), 200), ((0, 1.2, 0.4), 50)]
)
def test_a_restart_is_cut_short_only_if_it_is_far_off(start, target, iterations):
    engine, rest = start(FastEngine), [1] * 7 + [0] * 2
    engine.ik.may_give_up = True
    expected = reach(start(Engine), target, rest, iterations)
    np.testing.assert_allclose(reach(engine, target, rest, 1000), expected, atol=1e-6)

"""The environments as Gymnasium users meet them."""

import copy
import os
import pickle
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal

from jaxrl_bridges.opensim import NAMES
from jaxrl_bridges.opensim.library import model_path, opensim
from jaxrl_bridges.opensim.tasks import Reaching, Task

RECIPE = {"observation": "relative", "features": True, "gait": "synthetic", "gamma": 0.9}
HALF = np.full(19, 0.5)


@pytest.fixture(scope="module")
def walker(make):
    return make(fidelity="fast", render_mode="rgb_array")


@pytest.mark.filterwarnings("ignore:.*(infinity|normalized)")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in NAMES),
        (NAMES[1], RECIPE | {"reward": "speed", "planar": True, "prosthetic": False}),
        (NAMES[1], {"observation": "dict"}),
        (NAMES[2], RECIPE),
        (NAMES[3], {"observation": "relative", "features": True, "reward": "distance"}),
    ],
)
def test_gymnasium_accepts_it(make, name, options):
    env = gymnasium.make(name, fidelity="fast", **options).unwrapped
    check_env(env, skip_render_check=True, skip_close_check=True)


def test_it_is_silent_and_leaves_no_trace(make, tmp_path):
    script = """
import os, sys, gymnasium, jaxrl_bridges
assert "opensim" not in sys.modules
before = dict(os.environ)
env = gymnasium.make("opensim/Run-v1")
env.reset()
env.step(env.action_space.sample())
from jaxrl_bridges.opensim.challenge import L2RunEnv
L2RunEnv().reset()
assert dict(os.environ) == before
"""
    clean = {name: os.environ[name] for name in {"PATH", "HOME", "PYTHONPATH"} & set(os.environ)}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=clean, text=True, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir())


def test_each_instance_has_its_own_seed_and_shows_its_target(make, walker):
    other, before = make(), np.random.get_state()[1].copy()

    def targets(env, seed):
        env.reset(seed=seed)
        return env.save_state().targets

    assert_array_equal(targets(walker, 0), targets(other, 0))
    assert (targets(walker, 0) != targets(other, 1)).any()
    assert (targets(walker, 0) != targets(walker, None)).any()
    assert_array_equal(np.random.get_state()[1], before)
    moment, schedule = walker.save_state()
    obs = walker.restore_state(walker.save_state()._replace(moment=moment._replace(steps=900)))
    assert_array_equal(obs[160:], schedule[900, ::2])
    assert walker.get_state_desc()["target_vel"] == schedule[900].tolist() != [1.25, 0, 0]


def test_a_time_limit_is_not_a_fall(make):
    env = make(fidelity="fast", action_repeat=4)
    env.reset(seed=0)
    saved = env.save_state()
    env.restore_state(saved._replace(moment=saved.moment._replace(steps=998)))
    _, reward, terminated, truncated, info = env.step(HALF)
    assert (terminated, truncated, info["fall"], info["failed"]) == (False, True, 0, 0)
    assert reward == pytest.approx(2 * (10 - 1.25**2), abs=4)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(HALF)


def test_a_repeated_action_is_the_same_action_several_times(make):
    once, thrice = make(), make(action_repeat=3)
    once.reset(seed=0), thrice.reset(seed=0)
    obs, rewards, *_ = zip(*(once.step(HALF) for _ in range(3)), strict=True)
    together, reward, *_ = thrice.step(HALF)
    assert_array_equal(together, obs[-1])
    assert reward == pytest.approx(sum(rewards))


@pytest.mark.parametrize("task", ["Prosthetics-v2", "Arm-v1"])
def test_a_saved_state_goes_on_in_any_instance(make, task):
    env, other = make(task), make(task)
    env.reset(seed=0), other.reset(seed=1)
    actions = np.random.default_rng(0).random((4, *env.action_space.shape))
    seen = [env.step(action)[0] for action in actions[:2]][-1]
    saved = env.save_state()

    def rewards(env):
        return [env.step(action)[1] for action in actions[2:]]

    original = rewards(env)
    assert_allclose(other.restore_state(saved), seen, atol=1e-4)
    env.restore_state(saved)
    again = rewards(env)
    assert again == rewards(other)
    assert_allclose(again, original, atol=0.02)
    with pytest.raises(ValueError, match="another"):
        make("Run-v1").restore_state(saved)


def test_a_bad_state_is_refused_and_the_episode_goes_on(make):
    env = make(fidelity="fast")
    env.reset(seed=0)
    env.step(HALF)
    saved = env.save_state()
    wanted, moment = env.step(HALF)[0], saved.moment
    env.restore_state(saved)
    for bad in ({"steps": -1}, {"steps": 1001}, {"variables": moment.variables * np.nan}):
        with pytest.raises(ValueError, match="this state"):
            env.restore_state(saved._replace(moment=moment._replace(**bad)))
    assert_array_equal(env.step(HALF)[0], wanted)  # at `fast` a restore is exact


def test_environments_may_share_a_task(make):
    task = Reaching()
    env, other = make(task), make(task)
    env.reset(seed=0)
    wanted = env.step(HALF[:6])[4]
    env.reset(seed=0), other.reset(seed=1)
    assert env.step(HALF[:6])[4] == wanted


@pytest.mark.parametrize("task", ["Prosthetics-v2", "Arm-v1"])  # each has its own integrator
def test_a_failed_integration_costs_one_episode(make, capfd, task):
    env = make(task, fidelity="fast")
    action = HALF[: env.action_space.shape[0]]
    env.reset(seed=0)
    wanted = env.step(action)[0]
    saved, coordinates = env.save_state(), env.sim.state.getNQ()
    saved.moment.variables[coordinates : 2 * coordinates] = 1e6  # the speeds
    env.restore_state(saved)
    obs, reward, terminated, truncated, info = env.step(action)
    assert (reward, terminated, truncated, info["failed"]) == (0, False, True, 1)
    assert np.isfinite(obs).all()
    env.reset(seed=0)
    assert_array_equal(env.step(action)[0], wanted)
    assert capfd.readouterr() == ("", "")


def test_the_arms_distance_is_to_what_it_can_reach(make):
    env = make("Arm-v1")

    def distance(beyond):
        hand = np.array(env.get_state_desc()["markers"]["r_radius_styloid"]["pos"][:2])
        outward = hand - env.get_state_desc()["body_pos"]["r_humerus"][:2]
        target = hand + beyond * outward / np.linalg.norm(outward)
        env.task.targets = lambda rng: np.tile(target, (201, 1))
        return env.reset()[1]["distance"]

    assert distance(0.2) < 0.01  # it starts outstretched
    assert distance(-0.2) == pytest.approx(0.2)


def test_a_task_of_your_own_drives_motors_as_well_as_muscles(make, tmp_path):
    class Lift(Task):
        def reward(self, sim, target):
            return sim.read("joint_pos", "r_elbow")[0]

    model = opensim().Model(str(model_path("arm2dof6musc.osim")))
    motor = opensim().CoordinateActuator("r_elbow_flex")
    motor.setName("motor"), motor.setMinControl(-20), motor.setMaxControl(20)
    model.addForce(motor)
    model.finalizeConnections()
    model.printToXML(str(path := tmp_path / "powered.osim"))
    env = make(Lift(), model_file=path, action_repeat=5)
    assert env.action_space.low.tolist() == [0] * 6 + [-20]

    def lifted(torque):
        env.reset()
        return env.step([0] * 6 + [torque])[1]

    assert lifted(-20) < lifted(0) < lifted(20) == lifted(99)
    with pytest.raises(ValueError, match="no pelvis with two legs"):
        make(model_file=path)
    path.write_text("not a model")
    with pytest.raises(ValueError, match="cannot load"):
        make(model_file=path)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("Walk-v1", {}, "not an OpenSim task"),
        ("Arm-v1", {"planar": True}, "only the Prosthetics"),
        ("Arm-v1", {"gait": "synthetic", "gamma": 0.9}, "two legs"),
        ("Run-v1", {"reward": "speed"}, "reward must be"),
        ("Run-v1", {"gait": "synthetic"}, "gamma"),
        ("Run-v1", {"gamma": 0.9}, "gamma has no effect"),
        ("Run-v1", {"gait_weight": 10}, "gait_weight has no effect"),
        ("Run-v1", {"gait_aspect": 1.5}, "gait_aspect has no effect"),
        ("Run-v1", {"gait": "synthetic", "gamma": 0.9, "gait_aspect": 1.5}, "has no effect"),
        ("Run-v1", {"action_repeat": 0}, "action_repeat"),
        ("Run-v1", {"features": "no"}, "features"),
        ("Run-v1", {"fidelity": "best"}, "fidelity"),
    ],
)
def test_bad_options_are_named(make, task, options, message):
    with pytest.raises(ValueError, match=message):
        make(task, **options)


@pytest.mark.parametrize("action", [np.zeros(18), np.full(19, np.nan)])
def test_bad_actions_are_refused(walker, action):
    walker.reset()
    with pytest.raises(ValueError, match="19 finite numbers"):
        walker.step(action)


def test_reset_takes_no_options(walker):
    with pytest.raises(ValueError, match=r"no options.*pose"):
        walker.reset(options={"pose": 0})


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_no_copy_can_step_the_original(walker, duplicate):
    with pytest.raises(TypeError, match="save_state"):
        duplicate(walker)


def test_the_picture_shows_the_muscles_at_work(walker):
    def red_pixels(excitation):
        walker.reset(seed=0)
        for _ in range(5):
            walker.step(np.full(19, excitation))
        picture = walker.render()
        assert (picture.shape, picture.dtype) == ((480, 640, 3), np.uint8)
        red = (picture[..., 0] > 180) & (picture[..., 1] < 80)
        assert red[-24:].any()  # the key
        return red[:-24].sum()

    assert red_pixels(0) == 0 and red_pixels(1) > 500

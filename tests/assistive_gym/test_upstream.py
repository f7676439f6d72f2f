"""Assistive Gym's own environments. These tests need a checkout.

recordings/ holds the first 10 steps of episodes of Assistive Gym v1.0 on its authors' Bullet fork.
"""

import copy
import pickle
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from benchmarks.fidelity import FIDELITIES, FORK_RETURNS, episode, recording_errors, scripted
from benchmarks.upstream import make_upstream
from jaxrl_bridges.assistive_gym import NAMES
from tests.assistive_gym.scenes import rail

pybullet = pytest.importorskip("pybullet", reason="needs the pybullet extra")
pytestmark = pytest.mark.usefixtures("checkout")
both = pytest.mark.parametrize("fidelity", FIDELITIES)


def make(name, fidelity="reference", **options):
    return gymnasium.make(f"assistive-gym/{name}-v1", fidelity=fidelity, **options)


def play(env, seed, steps=5):
    actions = np.random.default_rng(0).uniform(-1, 1, (steps, *env.action_space.shape))
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


@both
@pytest.mark.parametrize("task", FORK_RETURNS)
def test_follows_the_recordings(task, fidelity):
    assert np.median(recording_errors(task, fidelity)) < 0.03


@pytest.mark.parametrize("name", NAMES)
def test_every_environment_steps_alike_at_both_fidelities(name):
    """`python -m benchmarks fidelity` runs whole episodes of each."""
    rewards = []
    for fidelity in FIDELITIES:
        with gymnasium.make(name, fidelity=fidelity) as env:
            assert all(map(env.observation_space.contains, play(env, 1, steps=2)))
            rewards.append(env.step(np.zeros(env.action_space.shape))[1])
    assert rewards[1] == pytest.approx(rewards[0], abs=0.25)


@both
def test_a_scripted_robot_feeds_and_is_cut_off_at_step_200(fidelity, capfd):
    with make("FeedingBaxter", fidelity) as env:
        obs, total = episode(env.unwrapped, 0, scripted)
        assert len(obs) == 201 and total > 120
        _, _, terminated, truncated, info = env.unwrapped.step(np.zeros(7))
    assert truncated and not terminated
    assert info["success"] == 1 and {type(value) for value in info.values()} == {float}
    assert capfd.readouterr().out == ""


def test_the_shortcuts_for_wiping_change_nothing(monkeypatch):
    from jaxrl_bridges.assistive_gym.fast import shortcuts

    with make("BedBathingSawyer", "fast") as env:
        obs, total = episode(env, 0, scripted)
        task = env.unwrapped.task
        assert task.task_success > 5  # spots wiped
        assert max(task.tool.get_closest_points(task.human)[-1]) > 0.5  # as upstream answers
        monkeypatch.setattr(shortcuts, "_shorten_wiping", lambda task: None)
        monkeypatch.setattr(shortcuts, "_first_call_only", lambda function: function)
        plain_obs, plain_total = episode(env, 0, scripted)
    np.testing.assert_array_equal(obs, plain_obs)
    assert total == pytest.approx(plain_total, abs=1e-9)


@both
def test_passes_gymnasiums_checks(fidelity):
    with make("FeedingPandaHuman", fidelity) as env:
        assert env.action_space.shape == (7 + 4,)
        check_env(env.unwrapped, skip_render_check=True)


@both
@pytest.mark.parametrize("name", ["FeedingSawyer", "BedBathingPandaHuman"])
def test_an_episode_depends_on_its_seed_alone(name, fidelity):
    with make(name, fidelity) as env, make(name, fidelity) as other:
        first = play(env, 3)
        assert not np.array_equal(play(other, 2**40), first)
        env.close()  # the next connection gets this one's number
        np.testing.assert_array_equal(play(other, 3), first)


def test_visual_shapes_change_nothing():
    with make("FeedingBaxter") as env, make_upstream("FeedingBaxter") as upstream:
        np.testing.assert_array_equal(play(env, 0), play(upstream, 0))


@both
def test_renders_the_person_and_the_robot(fidelity):
    with make("BedBathingSawyer", fidelity, render_mode="rgb_array") as env:
        env.reset(seed=0)
        frame = env.render()
    assert frame.shape == (480, 640, 3) and frame.dtype == np.uint8
    red, green, blue = frame.reshape(-1, 3).T.astype(float)
    assert (red > 3 * green).mean() > 0.005  # the Sawyer
    assert ((red > green) & (green > 1.2 * blue)).mean() > 0.02  # skin


def test_leaves_no_trace(checkout):
    def connections():
        return sum(map(pybullet.isConnected, range(64)))

    functions, files, connected = dict(vars(pybullet)), set(checkout.rglob("*")), connections()
    with make("ScratchItchPandaHuman", "fast", path=checkout) as env:
        play(env, 0)
    assert not {"assistive_gym", "keras", "screeninfo", "ray"} & set(sys.modules)
    assert vars(pybullet) == functions and set(checkout.rglob("*")) == files
    assert connections() <= connected


@pytest.mark.parametrize(
    ("name", "fidelity", "holder", "limb"),
    [
        ("FeedingJaco", "fast", "tool", "right_knee"),
        ("DrinkingJacoHuman", "reference", "tool", "right_knee"),
        ("DrinkingPanda", "fast", "robot", "right_knee"),
        ("ArmManipulationPandaHuman", "fast", "tool", "left_knee"),
        ("ArmManipulationBaxter", "fast", "tool_left", "left_knee"),
    ],
)
def test_a_weight_on_the_thigh_reads_its_own_newtons(name, fidelity, holder, limb):
    """Two kilograms on a vertical rail stand in for the contacts of one part of the robot."""
    with make(name, fidelity) as env:
        env.reset(seed=1)
        task, engine = env.unwrapped.task, env.unwrapped.engine
        knee = task.human.get_pos_orient(getattr(task.human, limb))[0]
        hip = task.human.get_pos_orient(getattr(task.human, limb.replace("knee", "hip")))[0]
        weight = type(task.plane)()
        weight.id, weight.body = engine.client, rail(engine, (hip + knee) / 2 + (0, 0, 0.15), 2)
        getattr(task, holder).get_contact_points = weight.get_contact_points
        for _ in range(10):
            info = env.step(np.zeros(env.action_space.shape))[-1]
        contacts = pybullet.getContactPoints(weight.body, physicsClientId=engine.client)
    upward = max(contact[7][2] for contact in contacts)  # the rail takes the rest of the force
    assert info["force_on_human"] * upward == pytest.approx(2 * 9.81, rel=0.02)


def test_max_episode_steps_can_lengthen_an_episode():
    with make("ScratchItchJaco", "fast", max_episode_steps=203) as env:
        env.reset(seed=0)
        assert [env.step(np.zeros(7))[3] for _ in range(203)] == [False] * 202 + [True]


def test_an_environment_cannot_be_copied():
    with make("FeedingPanda", "fast") as env:
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="cannot be copied"):
                duplicate(env.unwrapped)


def test_bad_actions_and_options_are_refused():
    with make("FeedingPanda", "fast") as env:
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.unwrapped.step(np.zeros(7))
        with pytest.raises(ValueError, match="takes no options"):
            env.reset(options={"gender": "female"})
        env.reset(seed=0)
        for action in (np.zeros(6), np.full(7, np.nan)):
            with pytest.raises(ValueError, match=r"finite and has shape \(7,\)"):
                env.unwrapped.step(action)

"""`reference` against recordings of osim-rl, and against osim-rl itself."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ks_2samp

from benchmarks.osim_rl import make_osim_rl
from jaxrl_bridges.opensim.tasks import ProstheticsRound2

RECORDINGS = np.load(Path(__file__).with_name("recordings.npz"))
pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")  # from osim-rl's spaces
CLOSE = {"atol": 1e-6, "rtol": 0}


def assert_same_dictionary(ours, theirs):
    assert type(ours) is type(theirs)
    if not isinstance(theirs, dict):
        return assert_allclose(ours, theirs, **CLOSE)
    assert list(ours) == list(theirs)
    for key in theirs:
        assert_same_dictionary(ours[key], theirs[key])


def test_recordings_are_reproduced_one_after_another(make):
    env = make(observation="osim-rl")
    for name in ("outofrange", "tofall", "zeros"):
        actions, rewards, done, at, seen = (
            RECORDINGS[f"{name}/{key}"] for key in ("actions", "reward", "done", "obs_at", "obs")
        )
        first, _ = env.reset(seed=0)
        obs, reward, terminated, truncated, _ = zip(*map(env.step, actions), strict=True)
        assert_allclose(np.array([first, *obs])[at], seen, **CLOSE)
        assert_allclose(reward, rewards, **CLOSE)
        assert list(terminated) == list(done) and not any(truncated)


@pytest.mark.parametrize(
    ("model", "prosthetic", "difficulty"),
    [("3D", True, 1), ("3D", False, 0), ("2D", True, 0), ("2D", False, 1)],
)
def test_both_interfaces_show_what_upstream_showed(make, model, prosthetic, difficulty):
    from jaxrl_bridges.opensim.challenge import ProstheticsEnv

    script = ProstheticsEnv(visualize=False)
    script.change_model(model, prosthetic, difficulty)
    script.step(script.action_space.sample())
    variant = {"planar": model == "2D", "prosthetic": prosthetic}
    env = make(f"Prosthetics-v{difficulty + 1}", observation="osim-rl", **variant)
    theirs = make_osim_rl("ProstheticsEnv", model, prosthetic, difficulty=difficulty)
    env.reset(seed=0)
    assert_same_dictionary(script.reset(project=False), theirs.reset(project=False))
    for action in np.random.default_rng(0).uniform(-0.2, 1.2, (4, *env.action_space.shape)):
        wanted = np.hstack(theirs.step(action)[:3])
        for ours in (script, env):
            assert_allclose(np.hstack(ours.step(action)[:3]), wanted, **CLOSE)
    for ours in (script, env):
        assert_same_dictionary(ours.get_state_desc(), theirs.get_state_desc())
    assert script.time_limit == env.task.steps == theirs.time_limit


@pytest.mark.parametrize(("task", "upstream"), [("Run-v1", "L2RunEnv"), ("Arm-v1", "Arm2DEnv")])
def test_the_other_tasks_match_upstream(make, task, upstream):
    ours, theirs = make(task), make_osim_rl(upstream)
    theirs.reset()
    ours.reset(seed=1)
    ours.step(ours.action_space.sample())
    if task == "Arm-v1":
        target = [theirs.target_x, theirs.target_y]
        ours.task.targets = lambda rng: np.tile(target, (201, 1))
    ours.reset(seed=2)
    for action in np.random.default_rng(0).random((20, *ours.action_space.shape)):
        (obs, reward, *_), (wanted, wanted_reward, *_) = ours.step(action), theirs.step(action)
        assert_allclose([*obs, reward], [*wanted, wanted_reward], **CLOSE)
    assert_same_dictionary(ours.get_state_desc(), theirs.get_state_desc())
    assert ours.task.steps == theirs.time_limit


def test_target_velocities_have_upstreams_distribution(make):
    upstream, rng = make_osim_rl("ProstheticsEnv", difficulty=1, seed=1), np.random.default_rng(0)
    theirs = np.array([upstream.generate_new_targets() or upstream.targets for _ in range(150)])
    ours = np.array([ProstheticsRound2().targets(rng) for _ in range(2000)])

    def statistics(targets):
        velocity = targets[..., 0] + 1j * targets[..., 2]
        changed = np.diff(velocity) != 0
        first = changed.argmax(1) + 1
        second = velocity[np.arange(len(first)), first]
        last = velocity[:, -1]
        return first, changed.sum(1), abs(second), np.angle(second), last.real, last.imag

    assert ours.shape[1:] == theirs.shape[1:]
    assert (ours[:, 0] == theirs[0, 0]).all() and not ours[..., 1].any()
    for a, b in zip(statistics(ours), statistics(theirs), strict=True):
        assert ks_2samp(a, b).pvalue > 0.005


def test_fast_stays_near_the_recordings(make):
    env, errors = make(fidelity="fast"), []
    for name in ("outofrange", "tofall", "zeros"):
        env.reset(seed=0)
        for action in RECORDINGS[f"{name}/actions"][:50]:
            env.step(action)
        wanted = RECORDINGS[f"{name}/pelvis_after_50"]
        errors.append(np.linalg.norm(env.get_state_desc()["body_pos"]["pelvis"] - wanted))
    assert 0 < np.median(errors) < 1e-3 and max(errors) < 5e-3

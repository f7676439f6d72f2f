"""The switches of the training recipe."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from benchmarks.ablation import variants
from jaxrl_bridges.opensim import pelvis
from jaxrl_bridges.opensim.gait import GaitPotential, shaping, synthetic_gait
from jaxrl_bridges.opensim.tasks import Prosthetics

GAMMA = 0.9


def test_the_relative_view_ignores_place_and_heading(make):
    env = make(observation="relative", features=True)
    env.reset(seed=0)

    def view(x, z, heading):
        env.reset(seed=0)
        pose = {"pelvis_tx": x, "pelvis_tz": z, "pelvis_rotation": heading, "hip_flexion_l": 0.3}
        for name, value in (pose | {"pelvis_ty": 1.2}).items():
            env.sim.place(name, value)
        saved = env.save_state()
        saved.targets[:] = 1.25 * np.cos(heading), 0, -1.25 * np.sin(heading)
        env.restore_state(saved)
        return env.step(np.full(19, 0.3))[0]

    assert_allclose(view(5.0, -2.0, 0.7), view(0.0, 0.0, 0.0), rtol=0.02, atol=0.02)


def test_the_turning_rate_is_the_pelvis_own(make):
    env = make()
    env.sim.parts["coordinates"]["pelvis_rotation"].setSpeedValue(env.sim.state, 0.4)
    assert pelvis.features(env.sim)[-2] == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("target", "velocity", "wanted"),
    [(2.0, 2.0, 1.0), (2.0, 0.0, 0.0), (2.0, 1.0, 0.75), (0.04, 0.54, 0.0), (0.0, 1.0, -3.0)],
)
def test_the_speed_reward(make, target, velocity, wanted):
    sim = make().sim
    sim.parts["coordinates"]["pelvis_tx"].setSpeedValue(sim.state, velocity)
    sim.model.realizeVelocity(sim.state)
    assert Prosthetics().speed_reward(sim, np.array([target, 0, 0])) == pytest.approx(wanted)


@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_shaping_keeps_the_optimal_policy_of_any_mdp_with_falls(seed):
    rng = np.random.default_rng(seed)
    moves, rewards = rng.dirichlet(np.ones(8), (8, 3)), rng.normal(size=(8, 3, 8))
    potential, falls = 10 * rng.random(8), np.arange(8) < 2
    bonus = [
        [shaping(a, b, GAMMA, f) for b, f in zip(potential, falls, strict=True)] for a in potential
    ]

    def action_values(rewards):
        q = np.zeros((8, 3))
        for _ in range(300):
            q = (moves * (rewards + GAMMA * ~falls * q.max(1))).sum(2)
        return q

    shaped = action_values(rewards + np.array(bonus)[:, None])
    assert_allclose(shaped, action_values(rewards) - potential[:, None], atol=1e-9)


@pytest.mark.parametrize("ending", ["fall", "time limit"])
def test_shaping_moves_every_learning_target_by_the_first_potential(make, ending):
    env = make(fidelity="fast", action_repeat=5, gait="synthetic", gamma=GAMMA, reward_scale=0.5)
    env.task.steps = 1000 if ending == "fall" else 12
    gait, totals = GaitPotential("synthetic"), []

    def potential():
        return 10 * gait(pelvis.leg_pose(env.sim), env.target)

    for level in (0.1, 0.6):
        env.reset(seed=0)
        first, gained, discount, over = potential(), 0.0, 1.0, False
        while not over:
            _, reward, fell, truncated, info = env.step(np.full(19, level))
            gained += discount * (reward / 0.5 - info["unshaped_reward"])
            discount, over = discount * GAMMA, fell or truncated
        assert fell == (ending == "fall")
        # At a time limit the learner adds the last state's value, which shaping lowers too.
        assert fell or potential() > 0.1
        totals.append(gained - truncated * discount * potential())
    assert first > 0.1
    assert_allclose(totals, -first)


def test_the_reference_follows_the_target_speed():
    gait, stride = GaitPotential("synthetic"), synthetic_gait(3.0)[0]
    assert gait(stride, np.array([2.0, 0, 2.0])) == gait(stride, np.zeros(0)) == 1
    assert gait(stride, np.array([0.3, 0, 0])) < 0.5


def test_the_simulators_pose_is_that_of_its_bones(make):
    sim = make(prosthetic=False).sim
    for name, value in {"pelvis_tilt": -0.2, "hip_flexion_l": 0.7, "knee_angle_r": -0.6}.items():
        sim.place(name, value)
    points = [[sim.read("body_pos", f"{b}_{s}") for s in "lr"] for b in ("femur", "tibia", "talus")]
    bones = np.diff(points, axis=0).reshape(4, 3)
    assert_allclose(pelvis.leg_pose(sim), np.arctan2(bones[:, 0], -bones[:, 1]), atol=0.03)


def test_each_variant_of_the_ablation_changes_the_last_but_not_its_score(make):
    base = {"fidelity": "fast", "reward_scale": 0.02}
    seen, scores = set(), set()
    for options in variants(base, "synthetic", GAMMA).values():
        env = make(**options)
        env.reset(seed=0)
        obs, reward, *_, info = env.step(np.full(19, 0.5))
        seen.add((len(obs), reward))
        scores.add(round(info["unshaped_reward"], 6))
    assert (len(seen), len(scores)) == (4, 1)

"""The tasks against episodes recorded in Assistive Gym, and under abuse."""

import functools

import jax
import numpy as np
import pytest

from benchmarks import native_controllers
from jaxrl_algorithms import parallel
from jaxrl_assist.native.tasks import feeding
from tests.native.episodes import BATCH, CASES, drawn_start, recorded_start, recording, simulator

each_case = pytest.mark.parametrize(("task", "robot"), CASES)

# Random and scripted returns have long tails, so they get a whole batch each.
KINDS = np.repeat(["zero", "ramming", "extreme", "random", "scripted"], [32, 24, 8, BATCH, BATCH])

# Mean returns of 12 episodes in Assistive Gym.
REAL = {
    "Feeding": {"zero": -106, "random": -155, "scripted": 133},
    "BedBathing": {"zero": -48, "random": -74, "scripted": 61},
    "ScratchItch": {"zero": -52, "random": -98, "scripted": 26},
}


@functools.cache
def controller(task, robot):
    env, _ = simulator(task, robot)

    def read(state, view):
        servo = native_controllers.scripted(env, state, view)
        return servo.T, native_controllers.intrusion(env, view)

    return parallel.jit(read, once=True)


def play(task, robot, act, state=None, steps=200):
    """Arrays (steps, BATCH) by name. `act` is a function of the scripted action and of noise."""
    (_, step), rng, rows = simulator(task, robot), np.random.default_rng(0), []
    state, servo = state or drawn_start(task, robot)[0], np.zeros((BATCH, 7))
    for _ in range(steps):
        state, result, view = step(state, np.float32(act(servo, rng.uniform(-1, 1, servo.shape))))
        servo, (overlap, clearance) = jax.device_get(controller(task, robot)(state, view))
        row = {"overlap": overlap, "clearance": clearance, "limb": state.world.angles[7:]}
        rows.append(row | result.info | {"obs": result.obs, "reward": result.reward})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


@each_case
def test_observations_and_rewards_follow_the_recordings(task, robot):
    (_, step), data = simulator(task, robot), recording(task, robot)
    state, steady = recorded_start(task, robot), data["impairment"] != "tremor"
    for t in range(data["actions"].shape[1]):
        state, result, _ = step(state, np.resize(data["actions"][:, t], (BATCH, 7)).astype("f"))
        free = steady & ~data["obs"][:, : t + 2, -1].any(1)
        obs, reward = np.array(result.obs)[:8], np.array(result.reward)[:8]
        np.testing.assert_allclose(obs[free, :-1], data["obs"][free, t + 1, :-1], atol=0.02)
        np.testing.assert_allclose(reward[free], data["reward"][free, t], atol=0.02)
    assert free.sum() >= 3


@functools.cache
def mixed(task, robot):
    """Three batches, in which each episode has the controller that KINDS names."""
    held = np.random.default_rng(1).choice([-1e30, 1e30], (BATCH, 7))
    shake = 0 if task == "Feeding" else 0.15

    def act(kinds, servo, noise):
        actions = {
            "random": noise,
            "scripted": np.clip(servo + shake * noise, -1, 1),
            "ramming": 100 * servo + noise,
            "extreme": held,
        }
        return np.select([kinds[:, None] == kind for kind in actions], list(actions.values()))

    # Sawyer's base is placed as Baxter's is, so recorded starts save compiling that search again.
    state = recorded_start(task, robot) if robot == "Sawyer" else None
    batches = [
        play(task, robot, functools.partial(act, x), state) for x in KINDS.reshape(-1, BATCH)
    ]
    return jax.tree.map(lambda *x: np.concatenate(x, 1), *batches)


@each_case
@pytest.mark.parametrize("kind", ["zero", "random", "scripted"])
def test_returns_match_the_real_simulators(task, robot, kind, request):
    if kind == "random" and task != "Feeding":
        request.applymarker(pytest.mark.xfail(reason="a known miss: see docs/native.md"))
    returns, real = mixed(task, robot)["reward"].sum(0)[kind == KINDS], REAL[task][kind]
    error = returns.std() * np.sqrt(1 / 12 + 1 / len(returns))
    assert abs(returns.mean() - real) < max(0.15 * abs(real), 2 * error)


@each_case
def test_ramming_and_flailing_stay_finite_and_outside_the_person(task, robot):
    seen = mixed(task, robot)
    assert all(np.isfinite(x).all() for x in seen.values())
    assert (seen["force_on_human"].max(0)[KINDS == "ramming"] > 1).mean() > 0.5
    assert seen["clearance"].min() > 0


def test_a_weak_arm_yields_and_a_strong_one_does_not():
    state = drawn_start(*CASES[2])[0]
    strong = np.arange(BATCH) % 2 == 0
    physics = state.world.physics._replace(person_torque=np.float32(np.where(strong, 100, 0.1)))
    start = state.world.start._replace(tremor=0 * state.world.start.tremor)
    state = state._replace(world=state.world._replace(physics=physics, start=start))
    moved = np.ptp(play(*CASES[2], lambda servo, _: servo, state, 50)["limb"], axis=0).max(0)
    assert np.median(moved[strong]) < 0.02 < 0.1 < np.median(moved[~strong])


def test_only_those_with_a_tremor_move_when_left_alone():
    trembles = np.any(drawn_start(*CASES[0])[0].world.start.tremor, 0)
    moved = np.ptp(play(*CASES[0], lambda servo, _: 0 * servo, steps=5)["limb"], axis=0).max(0)
    assert trembles.any()
    assert moved[~trembles].max() < 1e-3 < 0.005 < moved[trembles].min()


def test_turning_the_spoon_over_spills_each_morsel_once():
    seen = play(*CASES[0], lambda servo, _: 0 * servo - np.eye(7)[6], steps=50)
    spills = np.round(seen["reward"] - np.median(seen["reward"], 0)).clip(max=0).sum(0)
    assert np.median(spills) == 8 * feeding.SPILLED
    assert not seen["success"].any()

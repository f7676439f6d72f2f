"""The tasks against episodes recorded in Assistive Gym, and under abuse."""

import functools

import jax
import numpy as np
import pytest

from benchmarks import native_controllers
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist import native
from jaxrl_assist.native import starts
from jaxrl_assist.native.tasks import feeding
from tests.native.episodes import BATCH, CASES, drawn_start, recorded_start, recording, simulator

each_case = pytest.mark.parametrize(("task", "robot"), CASES)

# Random and scripted returns have long tails, so they get a whole batch each.
KINDS = np.repeat(["zero", "ramming", "extreme", "random", "scripted"], [32, 24, 8, BATCH, BATCH])

# Mean returns and their standard errors over 32 episodes of Assistive Gym at `reference`, from
# `python -m benchmarks native --cases returns --episodes 16` on two cores.
ASSISTIVE_GYM = {
    "Feeding": {"zero": (-103.4, 1.3), "random": (-141.8, 5.4), "scripted": (132.7, 1.4)},
    "BedBathing": {"zero": (-44.4, 1.4), "random": (-92.5, 7.6), "scripted": (64.2, 5.2)},
    "ScratchItch": {"zero": (-51.7, 2.0), "random": (-81.1, 4.3), "scripted": (25.2, 5.0)},
}


@functools.cache
def controller(task, robot):
    env, _ = simulator(task, robot)

    def read(state, before, view):
        servo = native_controllers.scripted(env, state, view)
        return servo.T, native_controllers.intrusion(env, before, view)

    return parallel.jit(read, once=True)


def play(task, robot, act, state=None, steps=200):
    """Arrays (steps, BATCH) by name. `act` is a function of the scripted action and of noise."""
    (_, step), rng, rows = simulator(task, robot), np.random.default_rng(0), []
    state, servo = state or drawn_start(task, robot)[0], np.zeros((BATCH, 7))
    before = None
    for _ in range(steps):
        state, result, view = step(state, np.float32(act(servo, rng.uniform(-1, 1, servo.shape))))
        seen, before = controller(task, robot)(state, before or view, view), view
        servo, (overlap, clearance) = jax.device_get(seen)
        row = {"overlap": overlap, "clearance": clearance, "limb": state.world.angles[7:]}
        row["gap"] = view.touch.gap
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

    batches = [play(task, robot, functools.partial(act, x)) for x in KINDS.reshape(-1, BATCH)]
    return jax.tree.map(lambda *x: np.concatenate(x, 1), *batches)


@each_case
@pytest.mark.parametrize("kind", ["zero", "random", "scripted"])
def test_returns_match_assistive_gyms(task, robot, kind):
    returns, (real, error) = (
        mixed(task, robot)["reward"].sum(0)[kind == KINDS],
        ASSISTIVE_GYM[task][kind],
    )
    error = np.hypot(error, returns.std() / np.sqrt(len(returns)))
    assert abs(returns.mean() - real) < max(0.15 * abs(real), 2 * error)


@each_case
def test_ramming_and_flailing_stay_finite_and_outside_the_person(task, robot):
    seen = mixed(task, robot)
    assert all(np.isfinite(x).all() for x in seen.values())
    assert (seen["force_on_human"].max(0)[KINDS == "ramming"] > 1).mean() > 0.5
    assert seen["clearance"].min() > 0.003
    assert seen["overlap"].max() < 0.02


def test_a_weak_arm_yields_and_a_strong_one_does_not():
    state = drawn_start(*CASES[2])[0]
    strong = np.arange(BATCH) % 2 == 0
    physics = state.world.physics._replace(person_torque=np.float32(np.where(strong, 100, 0.1)))
    start = state.world.start._replace(tremor=0 * state.world.start.tremor)
    state = state._replace(world=state.world._replace(physics=physics, start=start))
    moved = np.ptp(play(*CASES[2], lambda servo, _: servo, state, 50)["limb"], axis=0).max(0)
    assert np.median(moved[strong]) < 0.02 < 0.1 < np.median(moved[~strong])


def test_the_armrest_stops_an_arm_that_droops():
    env, state = simulator(*CASES[2])[0], drawn_start(*CASES[2])[0]
    start = state.world.start
    wanted = start.angles.at[7 + 3].set(0.3).at[7 + 6].set(-0.9)  # inwards, and the forearm down
    start = start._replace(angles=wanted, tremor=0 * start.tremor)
    state = state._replace(world=state.world._replace(start=start))
    seen = play(*CASES[2], lambda servo, _: 0 * servo, state, 60)
    assert abs(np.median(seen["gap"][-1, -len(env.model.props) :].min(0))) < 0.002
    assert np.median(seen["limb"][-1, 6]) < -0.95


def test_sawyer_stops_at_its_own_trunk():
    seen = play(*CASES[1], lambda servo, _: 0 * servo + np.eye(7)[1], steps=60)
    assert np.median(seen["obs"][-1, :, 7 + 1]) < 1.5  # the joint's limit is 2.28


def test_a_spoon_pushes_back_a_trembling_head_and_no_other():
    state = drawn_start(*CASES[0])[0]
    trembles = np.arange(BATCH) % 2 == 0
    physics = state.world.physics._replace(person_torque=0.01 * state.world.physics.person_torque)
    tremor = 0 * state.world.start.tremor + np.float32(1e-6 * trembles)
    now = state.world._replace(physics=physics, start=state.world.start._replace(tremor=tremor))
    seen = play(*CASES[0], lambda servo, _: servo, state._replace(world=now), 80)
    moved = np.ptp(seen["limb"], axis=0).max(0)
    assert moved[~trembles].max() < 1e-3 < 0.05 < np.median(moved[trembles])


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


@pytest.mark.parametrize("name", [task + robot for task, robot in CASES])
def test_64_bit_mode_leaves_everything_in_32_bits(name):
    env = native.make(name, starts.BLOCK)

    def begin_and_step(key):
        start, _ = starts.draw_block(env.model, env.task, key)
        state, obs = env.begin(key, start, env.physics)
        return obs, env.play(state, np.zeros((env.num_envs, 7)))

    with jax.enable_x64():
        results = jax.eval_shape(begin_and_step, jax.random.key(0))
    assert not [x for x in jax.tree.leaves(results) if "64" in str(x.dtype)]

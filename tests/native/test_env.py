"""Names, options, start states, episodes' ends and pictures."""

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import jaxrl_assist as ja
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist import native
from jaxrl_assist.native import tables
from jaxrl_assist.native.world import StartState
from tests.native import recorded
from tests.native.episodes import BATCH, CASES, drawn_start, recording, simulator

JACO = (tables.FOLDER / "robots/Jaco.toml").read_text()

# The arm's angles and the tool's pose in a first observation of Assistive Gym.
HELD = {
    "FeedingSawyer": (
        [-0.271, -0.185, -0.788, 0.798, -0.639, -1.354, -1.78],
        [0.976, -0.064, 0.144, 0.651, 0.163, 0.179, 0.719],
    ),
    "FeedingJaco": (
        [0.934, 2.79, 1.968, 2.128, -4.33, 1.642, 2.746],
        [0.269, 0.214, 0.76, 0.474, 0.475, 0.524, 0.525],
    ),
    "BedBathingBaxter": (
        [0.659, -0.381, -0.021, 1.966, 1.25, -1.557, 0.019],
        [0.482, 0.749, 0.058, 0.0, 0.0, 0.093, 0.996],
    ),
    "BedBathingJaco": (
        [1.031, 1.44, 0.526, 0.671, -0.619, 1.279, 2.295],
        [0.456, -0.191, 0.397, 0.001, -0.001, -0.129, 0.992],
    ),
    "ScratchItchBaxter": (
        [1.027, 0.37, 0.048, 1.71, 1.832, -1.475, 0.505],
        [0.439, 0.427, -0.124, -0.707, 0.018, -0.017, 0.707],
    ),
    "ScratchItchSawyer": (
        [2.401, 0.938, 1.455, -1.077, 0.665, -0.969, 0.576],
        [0.306, 0.507, -0.178, -0.699, -0.104, 0.103, 0.7],
    ),
}


def first_step(env):
    """The shapes of a step's results, from a start that needs no bank."""
    limb, n = len(env.model.person.angles), env.num_envs
    ones, angles = np.ones(n, "f"), np.zeros((env.model.joints + limb, n), "f")
    start = StartState(np.zeros((3, 4, n), "f"), angles, ones > 0, ones, ones, angles[:limb])
    state, _ = jax.eval_shape(env.begin, jax.random.key(0), start, env.physics)
    return jax.eval_shape(env.play, state, np.zeros((n, *env.action_space.shape), "f"))[1]


def test_every_robot_has_a_table_for_every_task():
    sizes = {"Feeding": 25, "BedBathing": 24, "ScratchItch": 30}
    wanted = {task + robot: n for task, n in sizes.items() for _, robot in CASES}
    assert {n: ja.make(f"native/{n}").observation_space.shape[0] for n in native.names()} == wanted


@pytest.mark.parametrize("name", HELD)
def test_the_other_pairs_hold_the_tool_where_the_real_simulator_does(name):
    model, (angles, pose) = ja.make(f"native/{name}").model, HELD[name]
    links = recorded.frames(model.arm.hinge[..., 0], model.shoulder[..., 0], angles)
    tool = links[-1] @ np.vstack([model.grip[..., 0], [0, 0, 0, 1]])
    np.testing.assert_allclose(tool[:3] @ [*model.scene["tool"]["point"], 1], pose[:3], atol=0.003)
    turn = Rotation.from_matrix(tool[:3, :3]) * Rotation.from_quat(pose[3:]).inv()
    assert turn.magnitude() < 0.01


def test_a_new_robot_is_a_new_table(tmp_path):
    head, _, *joints = JACO.split("[[joints]]")
    text = "[[joints]]".join([head, *joints]).replace("rest = [0.0, ", "rest = [")
    (file := tmp_path / "six.toml").write_text(text)
    env = ja.make("native/FeedingJaco", 2, robot=file)
    assert env.action_space.shape == (6,)
    assert first_step(env).obs.shape == (2, *env.observation_space.shape) == (2, 24)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[", "does not describe"),
        ("", "lacks 'joints'"),
        ("#" * (tables.MAX_BYTES + 1), "at most"),
        (JACO.replace("grip", "x"), "'grip'"),
        (JACO.replace("limit_push", "x"), "'limit_push'"),
        (JACO.replace("damping", "dampening"), "'dampening' is not one of"),
        (JACO.replace("fixed_yaw", "yaw"), "'yaw' is not one of"),
        ("trunks = []\n" + JACO, "'trunks' is not one of"),
        (JACO.replace("rest = [0.0, ", "rest = ["), "rest takes 7"),
        (JACO.replace("axis = [0.0, 0.0, 1.0]", "axis = [0.0, 0.0, 2.0]"), "length 1"),
        (JACO.replace("[-6.28319, 6.28319]", "[-inf, inf]"), "limits takes 2 finite"),
        (JACO.replace("[-6.28319, 6.28319]", "[1, -1]"), "the lower, then"),
        (JACO.replace("mass = ", "mass = -"), "cannot be negative"),
        (JACO.replace("0.0312]", "-0.0312]"), "size in boxes"),
        (JACO.replace("first_solid_link = ", "first_solid_link = 1"), "first_solid_link"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_table_is_refused(tmp_path, text, message):
    (file := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        ja.make("native/FeedingJaco", robot=file)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("FeedingBaxtr", {}, "FeedingBaxter"),
        ("FeedingBaxter", {"fidelity": "fast"}, "no option 'fidelity'"),
        ("FeedingBaxter", {"mass": 0}, "mass"),
        ("FeedingBaxter", {"damping": 1e30}, "damping"),
        ("FeedingBaxter", {"friction": "high"}, "friction"),
        ("FeedingBaxter", {"randomise": 1}, "randomise"),
        ("FeedingBaxter", {"starts": 10**9}, "starts"),
        ("FeedingBaxter", {"seed": -1}, "seed"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        ja.make(f"native/{name}", **options)


@pytest.mark.parametrize(("task", "robot"), CASES)
def test_recorded_starts_lie_among_ours(task, robot):
    ours, theirs = np.array(drawn_start(task, robot)[1]), recording(task, robot)["obs"][:, 0]
    distance = np.abs(np.median(theirs, 0) - np.median(ours, 0)) / (ours.std(0) + 0.02)
    assert distance.max() < 1.5


def test_banks_differ_by_seed_and_for_evaluation():
    env, _ = simulator(*CASES[0])
    banks = [env.bank, ja.make("native/FeedingBaxter", starts=env.starts, seed=1).bank]
    with ja.evaluation_mode():
        bases = np.concatenate([bank.base[:2, 3] for bank in (env.bank, *banks)], 1)
    assert np.unique(bases, axis=1).shape == bases.shape
    assert bases.shape[1] > 2.7 * env.starts


def test_an_episode_is_cut_off_and_begins_afresh_with_randomised_physics():
    env = ja.make("native/FeedingBaxter", BATCH, starts=128, randomise=0.2, mass=2.0)
    state = drawn_start(*CASES[0])[0]
    state = state._replace(
        time=np.int32(198), physics=state.physics._replace(mass=2 * state.physics.mass)
    )
    step, action = parallel.jit(env.step, once=True), np.zeros((BATCH, 7), "f")
    state, before = step(state, action)
    state, last = step(state, action)
    assert not before.restarted.any()
    np.testing.assert_array_equal(before.obs, before.final_obs)
    assert last.truncated.all() and not last.terminated.any() and state.time == 0
    assert np.abs(last.final_obs - before.obs).max() < 0.1 < np.abs(last.obs - before.obs).max()
    mass = state.world.physics.mass
    assert 1.6 <= mass.min() < 1.8 < 2.2 < mass.max() <= 2.4


def test_physics_can_be_swept_with_vmap():
    env, _ = simulator(*CASES[0])

    def begin(mass):
        return env.reset(jax.random.key(0), physics=native.Physics(mass=mass))[0].world.physics

    swept = parallel.jit(jax.vmap(begin), once=True)(np.float32([1, 3]))
    assert swept.mass.tolist() == [[1] * BATCH, [3] * BATCH]


def test_render(tmp_path):
    def policy(obs, carry):
        return np.ones(7, "f"), carry

    out = tmp_path / "episode.gif"
    assert ja.render(policy, "native/FeedingBaxter", out, seconds=0.3, starts=8)["steps"] == 3
    with Image.open(out) as gif:
        red, green, _ = np.array(gif.convert("RGB"), int).T
        assert gif.n_frames == 3
    assert 0.01 < (red > 2 * green).mean() < 0.3  # the robot

"""The JAX tasks, and that they are their OpenSim twins. One walker and one arm are compiled."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl_assist as ja
from jaxrl_algorithms.env import evaluation_mode
from jaxrl_assist.environments.records import for_scoring
from jaxrl_assist.native.musculoskeletal import Parameters
from jaxrl_assist.physics import step as step_model
from jaxrl_bridges.opensim.env import OpenSimEnv
from jaxrl_bridges.opensim.gait import synthetic_gait, synthetic_rates, walking_likeness

KEY = jax.random.key(0)
RECIPE = {"observation": "relative", "action_repeat": 3, "action_margin": 0.5, "reward": "walk"}
RECIPE |= {"gait": "synthetic", "gamma": 0.9, "reward_scale": 0.5}


def twin(name, env, state, **options):
    """The task in OpenSim, at the start of the first environment's episode."""
    other = OpenSimEnv(f"opensim/{name}", **options)
    schedules = env._episodes().schedules
    times, targets, _ = (x[state.episode[0] % len(x)] for x in schedules)
    steps = np.arange(other.task.steps + 1)
    other.task.targets = lambda rng: np.float64(targets[times.searchsorted(steps, "right") - 1])
    return other, other.reset()[0]


@pytest.fixture(scope="module")
def walker():
    return ja.make("native/Prosthetics-v2", 4, **RECIPE)


@pytest.fixture(scope="module")
def arm():
    return ja.make("native/Arm-v1", 6, action_repeat=7)


@pytest.mark.usefixtures("needs_opensim")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Prosthetics-v2", {"observation": "dict"}),
        ("Prosthetics-v2", {"features": True}),
        ("Prosthetics-v1", {"observation": "osim-rl", "planar": True, "prosthetic": False}),
        ("Run-v1", {}),
        ("Arm-v1", {"observation": "dict"}),
        ("Arm-v1", {"observation": "relative", "features": True}),
    ],
)
def test_the_twins_have_the_same_spaces_and_first_observation(name, options):
    env = ja.make(f"native/{name}", **options)
    state, obs = jax.jit(env.reset)(KEY)
    other, wanted = twin(name, env, state, **options)
    jax.tree.map(lambda x, y: assert_allclose(x[0], y, rtol=1e-4, atol=1e-4), obs, wanted)
    assert_array_equal(env.action_space.high, other.action_space.high)
    assert env.time_limit == other.task.steps


@pytest.mark.usefixtures("needs_opensim")
@pytest.mark.parametrize("which", ["walker", "arm"])
def test_the_twins_play_alike(which, request):
    env = request.getfixturevalue(which)
    name, options = env.origin.name.removeprefix("native/"), dict(env.origin.options)
    del options["num_envs"]
    state, _ = env.reset(KEY)
    other, _ = twin(name, env, state, render_mode="rgb_array", **options)
    for action in np.random.default_rng(0).uniform(-0.2, 0.8, (5, *env.action_space.shape)):
        state, step = env.step(state, np.tile(action, (env.num_envs, 1)))
        obs, reward, _, _, info = other.step(action)
        assert step.reward[0] == pytest.approx(reward, abs=0.03)
        assert {key: x[0] for key, x in step.info.items()} == pytest.approx(info, abs=0.03)
    assert np.median(abs(step.obs[0] - obs)) < 2e-3
    assert np.mean(abs(env.render(state).astype(int) - other.render()) > 50) < 0.003


def test_episodes_end_apart_and_a_failure_gives_no_nan(walker):
    state, first = walker.reset(KEY)
    state = state._replace(time=jnp.array([0, 998, 0, 0]))
    lying = state.data.position.at[2, 0].set(1.5).at[2, 4].set(0.5)
    state = state._replace(data=state.data._replace(position=lying))
    after, step = walker.step(state, jnp.full((4, 19), 1e9).at[3].set(jnp.nan))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((after, step)))
    assert step.truncated.tolist() == [False, True, False, True]
    assert step.terminated.tolist() == step.info["fall"].tolist() == [False, False, True, False]
    assert step.info["failed"].tolist() == [0, 0, 0, 1]
    assert after.time.tolist() == [3, 0, 0, 0]
    assert np.round(step.info["unshaped_reward"] / 8.5).tolist() == [3, 2, 1, 0]
    assert_array_equal(step.obs[1:], first[1:])
    assert_allclose(step.final_obs[3], first[3], atol=1e-5)


def test_each_parameter_is_a_leaf_that_changes_the_model(walker):
    factors = 1 + 2 * np.eye(4)
    state, _ = walker.reset(KEY, parameters=Parameters(*factors))
    found = walker.step(state, np.full((4, 19), 0.3))[0].data
    assert len(np.unique(found.velocity, axis=0)) == 4
    start = jax.tree.map(lambda x: np.float64(x[:1]), state.data)
    for row, own in enumerate(factors):
        model = walker.subject.varied(Parameters(*own[:3], np.full(19, own[3])))
        wanted = step_model(model, start, np.full((1, 19), 0.3), 0.03, 12)
        assert_allclose(found.position[row], wanted.position[0], atol=1e-4)


def test_vmap_sweeps_a_parameter_and_the_time_limit_truncates(arm):
    def episode(strength):
        state, _ = arm.reset(KEY, parameters=Parameters(muscle_strength=strength))
        return jax.lax.scan(lambda x, _: arm.step(x, jnp.ones((6, 6))), state, length=29)[1]

    steps = jax.vmap(episode)(jnp.array([0.1, 1.0]))
    assert arm.time_limit == 29
    assert steps.truncated.all((0, 2)).tolist() == [False] * 28 + [True]
    assert not np.allclose(*steps.reward)


def test_training_starts_vary_and_evaluation_plays_the_challenge():
    env = ja.make("native/Prosthetics-v2", 64, varied_starts=0.75, randomise=0.2, **RECIPE)
    state, obs = env.reset(KEY)
    speeds = np.hypot(obs[:, 4], obs[:, 6])
    assert 0.6 < np.mean(speeds > 0) < 0.9
    assert np.median(obs[speeds > 0, 4] / speeds[speeds > 0]) > 0.99  # it faces where it goes
    assert 0.8 < obs[:, 0].min() < obs[:, 0].max() < 1.0
    assert 0.19 < abs(env._episodes().factors - 1).max() < 0.201
    training = env._episodes().schedules.times
    with evaluation_mode():
        assert not env.reset(KEY)[0].data.velocity.any()
        assert not np.array_equal(env._episodes().schedules.times, training)
    assert len(set(state.episode.tolist())) == 64


def test_walking_is_more_like_the_gait_than_any_pose_that_is_held():
    poses, rates = synthetic_gait(1.0, 20), synthetic_rates(1.0, 20)
    walking = np.mean([walking_likeness(*each, 1.0) for each in zip(poses, rates, strict=True)])
    assert walking == pytest.approx(1, abs=0.2)
    assert max(walking_likeness(pose, np.zeros(4), 1.0) for pose in poses) < 0.6 * walking


def test_eval_keeps_the_options_that_the_twins_share_and_drops_those_of_training():
    options = json.loads(json.dumps(ja.preset("ppo", "native/Prosthetics-v2").env_options))
    for trained, played in [("native", "opensim"), ("native", "native"), ("opensim", "native")]:
        own = {k: x for k, x in options.items() if trained == "native" or k in RECIPE}
        record = {"env": f"{trained}/Prosthetics-v2", "env_options": own}
        kept = for_scoring(record, f"{played}/Prosthetics-v1")["env_options"]
        assert kept.keys() == {"observation", "action_repeat", "action_margin"}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Arm-v1", {"varied_starts": 0.5}, "tasks on two legs"),
        ("Run-v1", {"prosthesis_stiffness": 2}, "has no effect"),
        ("Run-v1", {"muscle_strength": -1}, "muscle_strength must be"),
        ("Run-v1", {"fidelity": "exact"}, "fidelity must be"),
        ("Run-v1", {"fidelity": "fast", "substeps": 8}, "drop one"),
        ("Run-v1", {"substeps": 1}, "substeps must be"),
        ("Run-v1", {"planar": True}, "only the Prosthetics"),
        ("Run-v1", {"speed": 3}, "cannot take the options"),
        ("Prosthetics-v3", {}, "did you mean native/Prosthetics-v"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        ja.make(f"native/{name}", **options)


@pytest.mark.usefixtures("needs_opensim")
def test_a_users_model_that_is_saved_at_the_origin_stands_as_in_opensim(model_file):
    path = model_file("gait9dof18musc", ("<default_value>0.91", "<default_value>0"))
    env = ja.make("native/Run-v1", model_file=path)
    state, obs = env.reset(KEY)
    assert_allclose(obs[0], twin("Run-v1", env, state, model_file=path)[1], atol=1e-5)
    assert obs[0, 2] > 0.85


def test_evaluation_pays_the_challenges_reward_under_any_wrapper(walker, monkeypatch):
    state, action = walker.reset(KEY)[0], np.zeros((4, 19))
    result = walker.step(state, action)
    monkeypatch.setattr(walker, "_step", lambda *_: result)  # which spares a second compilation
    with evaluation_mode():
        _, scored = ja.wrappers.Wrapper(walker).step(state, action)
    assert_array_equal(scored.reward, result[1].info["unshaped_reward"])
    assert (scored.reward != result[1].reward).all()

"""Each wrapper against what it should give, on a JAX task and on a bridge."""

import contextlib
import json
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_assist import wrappers
from jaxrl_assist.cli import main
from jaxrl_assist.environments.records import describe, for_scoring, wrap
from jaxrl_assist.storage.metrics import read_metrics

STEPS, ENVS = 12, 4


class Clock:
    """Lasts 3 to 5 steps. It shows the time and the length, and rewards the action."""

    observation_space, action_space = ja.Box(0, 9, (2,)), ja.Box(0, 99, (1,))

    def reset(self, key):
        state = jnp.array([0.0, jax.random.randint(key, (), 3, 6)])
        return state, state

    def step(self, key, state, action):
        state = state.at[0].add(1)
        return state, state, action[0], state[0] == state[1], {"force_on_human": 9 - state[0]}


class GymClock(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (2,)), gym.spaces.Box(0, 99, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([0, self.np_random.integers(3, 6)])
        return self.state, {}

    def step(self, action):
        state = self.state = self.state + np.float32([1, 0])
        return state, action[0], state[0] == state[1], False, {"force_on_human": 9 - state[0]}


ja.register("Clock", lambda num_envs: ja.Batched(Clock(), num_envs, 99))


@pytest.fixture(scope="module", params=["jax", "bridge"])
def clock(request):
    made = ja.make("Clock", ENVS) if request.param == "jax" else ja.make(GymClock, ENVS, workers=0)
    with wrappers.Wrapper(made) as env:
        yield env


def play(env):
    """Steps (time, num_envs, ...) under the actions 1, 2, 3 and so on."""
    actions = np.broadcast_to(np.arange(1.0, STEPS + 1)[:, None, None], (STEPS, ENVS, 1))
    run = jax.jit(lambda key: jax.lax.scan(env.step, env.reset(key)[0], actions)[1])
    return jax.device_get(run(jax.random.key(0)))


def times(steps):
    return steps.final_obs[..., 0]


@pytest.fixture(scope="module")
def plain(clock):
    steps = play(clock)
    assert steps.terminated.any(1).sum() > steps.terminated.all(1).sum()  # episodes end apart
    return steps


def test_delays_and_stacks_keep_to_their_episode(clock, plain):
    late = wrappers.ActionDelay(wrappers.ObservationDelay(clock, 1), 2)
    steps = play(stacked := wrappers.FrameStack(late, 2))
    assert stacked.observation_space.shape == (4,)
    time, length = times(plain), plain.final_obs[..., 1]
    expected = np.stack([np.maximum(time - 2, 0), length, time - 1, length], -1)
    np.testing.assert_array_equal(steps.final_obs, expected)
    fresh = np.tile(plain.obs, 2)
    np.testing.assert_array_equal(steps.obs, np.where(plain.terminated[..., None], fresh, expected))
    np.testing.assert_array_equal(steps.reward, np.where(time > 2, plain.reward - 2, 0))


def test_a_repeat_stops_at_the_end_of_its_episode(clock):
    steps = play(wrappers.ActionRepeat(wrappers.FrameStack(clock, 2), 2))
    before = np.concatenate([np.zeros((1, ENVS)), steps.obs[:-1, :, 2]])
    _, _, time, length = np.moveaxis(steps.final_obs, -1, 0)
    np.testing.assert_array_equal(time, np.minimum(before + 2, length))
    np.testing.assert_array_equal(steps.terminated, time == length)
    np.testing.assert_array_equal(steps.reward, (time - before) * np.arange(1, STEPS + 1)[:, None])
    np.testing.assert_array_equal(steps.info["force_on_human"], 9 - time)
    assert steps.valid.all() and not steps.obs[steps.terminated][:, ::2].any()


def idle(obs, carry):
    return jnp.ones((len(obs), 1)), carry


def test_a_repeat_changes_no_metric_of_an_episode():
    env = ja.make("Clock", ENVS)
    repeated = wrappers.ActionRepeat(wrappers.ActionRepeat(env, 2), 2)
    once, often = (ja.evaluate(idle, each, ENVS) for each in (env, repeated))
    for name in ("returns", "mean", "total", "peak", "last"):
        np.testing.assert_equal(getattr(often, name), getattr(once, name))


class Shaped(Clock):
    def step(self, key, state, action):
        state, obs, reward, ended, _ = super().step(key, state, action)
        return state, obs, 50 * reward, ended, {"unshaped_reward": reward}

    def render(self, state):
        return np.full((2, 2, 3), 40 * state[0])


class Gain(wrappers.Wrapper):
    gain = 1

    def __init__(self, env):
        super().__init__(env)
        self.base = env.env  # a second environment, which must not hide the first

    def step(self, state, action):
        return self.env.step(state, self.gain * action)


def test_scores_and_films_see_through_wrappers_and_follow_their_changes(tmp_path):
    env = Gain(wrappers.FrameStack(ja.Batched(Shaped(), 2, 9), 2))
    first = ja.evaluate(idle, env, 2)
    np.testing.assert_array_equal(first.returns, first.lengths)
    env.gain = 3
    np.testing.assert_array_equal(ja.evaluate(idle, env, 2).returns, 3 * first.lengths)
    film = ja.render(lambda obs, carry: (np.ones(1), carry), env, tmp_path / "film.gif")
    assert film["return"] == 3 * film["frames"] == 3 * first.lengths[0]


def test_a_factory_of_a_wrapped_bridge_gets_its_runs():
    def build(num_envs, **options):
        return wrappers.ActionDelay(ja.make(GymClock, num_envs, **options), 1)

    ja.register("LateClock", build)
    with pytest.raises(ValueError, match="bridge=True"):
        ja.make("LateClock", workers=0)
    ja.register("LateClock", build, bridge=True)
    with ja.make("LateClock", runs=2, workers=0) as env:
        assert env.runs == 2 and describe(env)["wrappers"] == []


def test_a_name_belongs_to_its_module_and_a_scripts_name_keeps_its_options(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for module, limit in (("short_clock", 1), ("long_clock", 2)):
        factory = f"lambda n, **_: ja.Batched(Clock(), n, {limit})"
        lines = ["import jaxrl_assist as ja", "from tests.test_wrappers import Clock"]
        lines += [f"ja.register('Twin', {factory}, training_options=['easy'])"]
        (tmp_path / f"{module}.py").write_text("\n".join(lines))
    names = ("short_clock:Twin", "long_clock:Twin", "short_clock:Twin")
    assert [ja.make(name).time_limit for name in names] == [1, 2, 1]
    trained = {"env": "Twin", "env_options": {"gain": 50, "easy": True}}
    assert for_scoring(trained, names[0])["env_options"] == {"gain": 50}


def test_noise_has_its_spread_and_leaves_the_episodes_as_they_were(clock, plain):
    steps = play(wrappers.ObservationNoise(wrappers.ObservationNoise(clock, [0.3, 0]), [0.4, 0]))
    noise = steps.obs - plain.obs
    assert noise[..., 0].std() == pytest.approx(0.5, rel=0.25) and not noise[..., 1].any()
    assert len(np.unique(noise[..., 0])) == STEPS * ENVS
    going = ~plain.terminated
    np.testing.assert_array_equal(steps.obs[going], steps.final_obs[going])


def penalised(step, weight=1):
    return step.reward - weight * step.info["force_on_human"]


def time_alone(obs):
    return obs[:1]


def test_transforms(clock, plain):
    env = wrappers.TransformReward(wrappers.TransformObservation(clock, time_alone), penalised)
    steps = play(env)
    assert env.observation_space.shape == (1,)
    np.testing.assert_array_equal(steps.final_obs, plain.final_obs[..., :1])
    np.testing.assert_array_equal(steps.reward, plain.reward - 9 + times(plain))


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (partial(wrappers.ActionDelay, steps=-1), "from 0 to 1000"),
        (partial(wrappers.ActionDelay, steps=1, initial=[100]), "initial must be an action"),
        (partial(wrappers.FrameStack, frames=1.5), "whole number"),
        (partial(wrappers.ObservationNoise, std=-1), "at least 0"),
        (partial(wrappers.ObservationNoise, std=np.ones((3, 2))), "has shape"),
        (partial(wrappers.TransformObservation, function=time_alone, space=ja.Box(0, 1)), "shape"),
    ],
)
def test_bad_options_are_refused(build, words):
    with pytest.raises(ValueError, match=words):
        build(ja.make("Clock"))


class Scaled(wrappers.Wrapper):
    def __init__(self, env, factor, **notes):
        super().__init__(wrappers.ActionDelay(env, 1))
        assert isinstance(factor, np.ndarray) and notes == {"colour": ("red",)}


def test_a_record_builds_the_same_wrappers_again():
    env = wrappers.TransformReward(ja.make("Clock", 2), partial(penalised, weight=3))
    env = wrappers.TransformObservation(ja.Sharded(env), time_alone, ja.Box(0, 9, (1,)))
    record = json.loads(json.dumps(describe(Scaled(env, np.ones(2), colour=("red",)))))
    assert (record["env"], record["env_options"]) == (f"{__name__}:Clock", {"num_envs": 2})
    assert len(record["wrappers"]) == 3  # not Sharded, nor what Scaled builds itself
    assert describe(wrap(ja.make("Clock", 2), record["wrappers"])) == record
    lost = describe(wrappers.TransformObservation(env, lambda obs: obs))["wrappers"]
    with pytest.raises(ValueError, match=r"<lambda>.*top level"):
        wrap(ja.make("Clock"), lost)
    with_text = wrappers.TransformReward(ja.make("Clock"), partial(print, "text"))
    with pytest.raises(ValueError, match="only numbers"):
        wrap(ja.make("Clock"), describe(with_text)["wrappers"])
    with pytest.raises(ValueError, match="no subclass"):
        wrap(ja.make("Clock"), [{"name": "os:getcwd", "options": {}}])


def test_the_commands_rebuild_wrappers_and_score_the_tasks_own_reward(tmp_path, capfd):
    def command(line, code=0):
        assert main([*line.split(), "--json"]) == code
        out, err = capfd.readouterr()
        return err if code else json.loads(out)

    train = f"train ppo Clock --hidden 4 --rollout-steps 8 --epochs 1 --num-envs 4 --out {tmp_path}"
    reward = f"--wrapper TransformReward function={__name__}:penalised"
    command(f"{train} --steps 32 --wrapper FrameStack frames=2 {reward}")
    assert command(f"{train} --steps 64 --resume")["steps"] == 64
    assert "its wrappers" in command(f"{train} --resume --wrapper FrameStack frames=2", 1)
    scores = command(f"eval {tmp_path} --episodes 8")
    assert scores["mean_return"] / scores["mean_length"] == pytest.approx(49.5, abs=2)
    assert scores["peak_force"] == scores["info"]["force_on_human"]["peak"] == 8
    assert "observations of shape" in command(f"eval {tmp_path} --no-wrappers", 1)
    assert read_metrics(tmp_path / "seed-0")["episode_peak_force_on_human"].tolist() == [8, 8]
    command(f"plot {tmp_path} --metric episode_mean_force_on_human")


def test_asynchronous_collection_refuses_wrappers():
    config = ja.DDPGConfig(hidden=(), buffer_size=64)
    with contextlib.closing(ja.make(GymClock, workers=0)) as env:
        agent = ja.ddpg(wrappers.ActionDelay(env, 1), config)
        with pytest.raises(ValueError, match="cannot apply wrappers"):
            ja.train(agent, 64, asynchronous=True)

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
from jaxrl_assist.environments.records import describe, wrap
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


def test_a_repeat_stops_at_the_end_of_its_episode_and_keeps_the_peak_force(clock):
    steps = play(wrappers.ActionRepeat(wrappers.FrameStack(clock, 2), 2))
    before = np.concatenate([np.zeros((1, ENVS)), steps.obs[:-1, :, 2]])
    _, _, time, length = np.moveaxis(steps.final_obs, -1, 0)
    np.testing.assert_array_equal(time, np.minimum(before + 2, length))
    np.testing.assert_array_equal(steps.terminated, time == length)
    np.testing.assert_array_equal(steps.reward, (time - before) * np.arange(1, STEPS + 1)[:, None])
    np.testing.assert_array_equal(steps.info["force_on_human"], 8 - before)
    assert steps.valid.all() and not steps.obs[steps.terminated][:, ::2].any()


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
    def __init__(self, env, factor=2, **notes):
        super().__init__(env)


def test_a_record_builds_the_same_wrappers_again():
    env = wrappers.TransformReward(ja.make("Clock", 2), partial(penalised, weight=3))
    env = wrappers.TransformObservation(ja.Sharded(env), time_alone, ja.Box(0, 9, (1,)))
    record = json.loads(json.dumps(describe(Scaled(env, colour="red"))))
    assert (record["env"], record["env_options"]) == (f"{__name__}:Clock", {"num_envs": 2})
    assert record["wrappers"][-1]["options"] == {"factor": 2, "colour": "red"}
    assert describe(wrap(ja.make("Clock", 2), record["wrappers"])) == record
    lost = describe(wrappers.TransformObservation(env, lambda obs: obs))["wrappers"]
    with pytest.raises(ValueError, match=r"<lambda>.*top level"):
        wrap(ja.make("Clock"), lost)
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

"""The environments under JAX, and from training to a score."""

import json

import jax
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_algorithms.off_policy.ddpg import DDPGConfig, ddpg
from jaxrl_assist.cli import main
from jaxrl_assist.storage.ensembles import ensemble
from jaxrl_assist.training.snapshots import train_checkpoints

NAME = "opensim/Prosthetics-v2"
SEEN = {"planar": True, "observation": "relative", "action_repeat": 20}
SHAPED = {"reward": "speed", "reward_scale": 0.1, "gait": "synthetic", "gamma": 0.99}


def test_runs_step_under_jit_and_vmap_as_they_do_alone(make):
    actions = np.random.default_rng(0).random((2, 1, 18), np.float32)
    with ja.make("opensim/Run-v1", runs=2, workers=1) as env:

        def play(run, action):
            return env.step(env.reset(jax.random.key(0), run)[0], action)[1].obs

        together = jax.jit(jax.vmap(play))(np.arange(2), actions)
    alone = make("Run-v1")
    for obs, action in zip(together, actions, strict=True):
        alone.reset()
        np.testing.assert_allclose(obs[0], alone.step(action[0])[0], rtol=1e-6)


def test_the_gaits_discount_is_the_learners(make, tmp_path, capsys, monkeypatch):
    command = ["train", "ddpg", NAME, "--out", str(tmp_path), "--gamma", "0.9", "--workers", "0"]
    command += ["--num-envs", "1", "--env-option", "gait=synthetic"]
    assert main([*command, "--env-option", "gamma=0.99"]) == 1
    assert "the gait has gamma=0.99 and the learner 0.9" in capsys.readouterr().err

    def stop(agent, *_):  # before any compiling
        raise ValueError(f"the gait took {agent.env.origin.options['gamma']}")

    monkeypatch.setattr("jaxrl_assist.training.run.LockStepLoop", stop)
    assert main(command) == 1
    assert "the gait took 0.9" in capsys.readouterr().err


def test_a_sweep_cannot_part_the_learners_discount_from_the_gaits(make):
    options = SHAPED | {"num_envs": 1, "workers": 0}
    with pytest.raises(ValueError, match=r"the gait has gamma=0\.99 and the learner 0\.9:"):
        ja.sweep("ddpg", NAME, {"gamma": [0.99, 0.9]}, seeds=1, env_options=options)


def test_a_learner_that_would_break_the_shapings_guarantee_is_refused(make):
    with ja.make(NAME, workers=0, **SHAPED) as env:
        with pytest.raises(ValueError, match="`episodic` does not bootstrap"):
            ja.train(ja.ppo(ja.wrappers.ActionDelay(env, 1), ja.PPOConfig(episodic=True)), 1)
        with pytest.raises(ValueError, match="action_repeat"):
            ja.train(ja.ppo(ja.wrappers.ActionRepeat(env, 2)), 1)


def test_checkpoints_of_a_shaped_run_score_as_one_on_the_challenges_reward(make, tmp_path, capsys):
    config = DDPGConfig(
        hidden=(8,), buffer_size=64, batch_size=4, learning_starts=1, rollout_steps=2
    )
    with ja.make(NAME, workers=0, fidelity="fast", **SEEN, **SHAPED) as env:
        files = train_checkpoints(ddpg(env, config), 4, 2, tmp_path / "run", progress=False)[0]
        shaped = ja.evaluate(ensemble(files), env, episodes=1)
    assert [ja.load_policy(file).numpy.graph["steps"] for file in files] == [2, 4]

    command = ["eval", str(files[0]), "--episodes", "1", "--workers", "0", "--json"]
    assert main([*command, "--ensemble", str(files[1])]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["fall_rate"], result["failure_rate"]) == (1, 0)
    # The shaped reward is 0.1 a step at best and the challenge's 10; `fast` is near `reference`.
    assert 1 < result["mean_return"] / (20 * result["mean_length"]) < 10
    assert result["mean_return"] == pytest.approx(shaped.mean_return, rel=0.1)
    assert result["mean_return"] != shaped.mean_return
    assert main([*command, "--fidelity", "fast"]) == 1

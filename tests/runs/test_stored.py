"""What earlier releases wrote still opens. The files in tests/stored are never regenerated."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_assist.algorithms import CONFIGS, algorithm, config_from
from jaxrl_assist.cli import main
from jaxrl_assist.storage.checkpoint import load_checkpoint, load_learned
from jaxrl_assist.storage.folder import read_settings
from jaxrl_assist.storage.metrics import read_metrics
from tests.probes import Match

STORED = Path(__file__).parents[1] / "stored/format-1"
CHECKPOINT = "seed-0/checkpoint.npz"
OBS = {"cue": np.arange(2), "time": np.float32([[0], [50]])}
SMALL = "--num-envs 2 --hidden 4 --rollout-steps 4"


def agent_of(run, env):
    settings = read_settings(run)
    name = settings["algorithm"]
    return algorithm(name)[0](env, config_from(name, settings["config"]))


def opened(run, agent):
    like = jax.eval_shape(agent.init, jax.random.key(0))
    return load_checkpoint(run / CHECKPOINT, like, agent.env.observation_space), like


@pytest.mark.parametrize("name", CONFIGS)
def test_a_stored_run_opens_whole_and_acts_as_it_did(name):
    run = STORED / name
    agent = agent_of(run, ja.Batched(Match(discrete=name == "dqn"), 2, 10))
    state, like = opened(run, agent)
    assert read_metrics(run / "seed-0")["steps"][-1] == state.iteration * agent.steps_per_iteration
    expected = json.loads((run / "actions.json").read_text())
    tuned = load_learned(run / CHECKPOINT, like)
    for policy in (agent.policy(state), agent.policy(tuned), ja.load_policy(run).numpy):
        np.testing.assert_allclose(policy(OBS)[0], expected, atol=1e-5)
    assert tuned.iteration is like.iteration
    if name == "ppg":
        stored = np.load(run / CHECKPOINT)["state/actor_extra/head/params/Dense_0/kernel"]
        (_, kernel), (count, *_) = map(
            jax.tree.leaves, list(vars(tuned.actor_auxiliary).values())[:2]
        )
        np.testing.assert_array_equal(kernel, stored)
        assert count > 0


class Offset(gym.Env):
    """The spaces of the `offset` runs, whose episodes showed b = 5, 6 and 7."""

    observation_space = gym.spaces.Dict(
        a=gym.spaces.Box(0, 1, (2,)),
        b=gym.spaces.Discrete(3, start=5),
        c=gym.spaces.Box(0, 1, (1,)),
    )
    action_space = gym.spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


def test_stored_observations_count_from_their_spaces_start():
    with ja.make(Offset, 2, workers=0) as env:
        dqn, ppg = (opened(x, agent_of(x, env))[0] for x in sorted(STORED.glob("offset-*")))
    # Each row is an observation, the choice of action, its reward, a discount and the next one.
    rows = {tuple(row) for row in dqn.replay.rows[: dqn.replay.size].round(2).tolist()}
    assert {row[:4] + row[7:] for row in rows} == {
        (0.25, 0.5, b, 0.75, 0.25, 0.5, b + 1, 0.75) for b in (5, 6)
    }
    assert {row[4:6] for row in rows} == {(0, -1), (1, 0)}
    assert set(ppg.store.obs["b"].ravel()) == {5, 6}


@pytest.mark.parametrize("name", ["native", "bridge"])
def test_a_real_run_resumes(name, tmp_path):
    run = Path(shutil.copytree(STORED / name, tmp_path / name))
    settings, before = read_settings(run), read_metrics(run / "seed-0")
    line = f"train {settings['algorithm']} {settings['env']} --steps 24 --resume --debug --out"
    assert main([*line.split(), str(run)]) == 0
    after = read_metrics(run / "seed-0")
    assert list(after["steps"]) == [8, 16, 24]
    for column, values in before.items():
        np.testing.assert_array_equal(after[column][:2], values)
    assert np.isfinite(after["value_loss" if name == "native" else "loss"]).all()
    assert read_settings(run)["config"]["precision"] == "float32"


@pytest.mark.parametrize(
    ("name", "line", "runs"),
    [
        ("finished", "q-learning drinking --vary learning_rate=0.2,0.8 --seeds 2 --episodes 20", 4),
        (
            "unfinished",
            "ppo drinking --vary learning_rate=0.001,0.01 --seeds 1 --steps 16 --minibatches 1 "
            f"--epochs 1 --eval-episodes 2 {SMALL}",
            2,
        ),
    ],
    ids=["finished", "unfinished"],
)
def test_a_sweep_resumes_with_the_runs_that_it_lacks(name, line, runs, tmp_path):
    out = Path(shutil.copytree(STORED / f"sweep-{name}", tmp_path / name))
    blocks = sorted((out / "finished").iterdir())
    assert main(["sweep", *line.split(), "--resume", "--debug", "--out", str(out)]) == 0
    assert len(list((out / "finished").iterdir())) == len(blocks) + (name == "unfinished")
    rows = list(csv.DictReader((out / "runs.csv").read_text().splitlines()))
    score = "value" if name == "finished" else "mean_return"
    assert len(rows) == runs
    assert float(rows[0][score]) == pytest.approx(np.load(blocks[0])[score][0])

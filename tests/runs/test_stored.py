"""Runs that earlier releases wrote still open. The files in tests/stored are never regenerated."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_assist.algorithms import algorithm, config_from
from jaxrl_assist.storage.checkpoint import load_checkpoint
from jaxrl_assist.storage.folder import read_settings
from jaxrl_assist.storage.metrics import read_metrics
from tests.probes import Match

RUNS = sorted(path.parent for path in (Path(__file__).parents[1] / "stored").glob("*/*/run.json"))
OBS = {"cue": np.arange(2), "time": np.float32([[0], [50]])}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_a_stored_run_opens_whole_and_acts_as_it_did(run):
    settings = read_settings(run)
    name = settings["algorithm"]
    env = ja.Batched(Match(discrete=name == "dqn"), 2, 10)
    agent = algorithm(name)[0](env, config_from(name, settings["config"]))
    like = jax.eval_shape(agent.init, jax.random.key(0))
    state, _ = load_checkpoint(run / "seed-0/checkpoint.npz", like)
    assert read_metrics(run / "seed-0")["steps"][-1] == state.iteration * agent.steps_per_iteration
    expected = json.loads((run / "actions.json").read_text())
    for policy in (agent.policy(state), ja.load_policy(run).numpy):
        np.testing.assert_allclose(policy(OBS)[0], expected, atol=1e-5)

import json
import os
import signal
import subprocess
import sys

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
import pytest
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import jaxrl_assist as ja
from jaxrl_assist.analysis.plots import learning_curves
from jaxrl_assist.storage.checkpoint import load_checkpoint, save_checkpoint
from jaxrl_assist.storage.folder import architecture_of
from jaxrl_assist.storage.metrics import read_metrics
from tests.faulty import COUNTER, Counter, wait_until
from tests.probes import Match

CONFIG = ja.PPOConfig(hidden=(8,), rollout_steps=4, epochs=1, minibatches=1, schedule="linear")
STEP = 16  # steps in an iteration


class Fragile(Match):
    """Turns to NaN after 40 steps, in run 1 alone."""

    def __init__(self):
        super().__init__(discrete=True)
        self.num_envs, self.inner = 4, ja.Batched(Match(discrete=True), 4, 10)

    def reset(self, key, run=0):
        state, obs = self.inner.reset(key)
        return (state, jnp.where(run == 1, 40, -1)), obs

    def step(self, state, action):
        inner, step = self.inner.step(state[0], action)
        reward = jnp.where(state[1] == 0, jnp.nan, step.reward)
        return (inner, state[1] - 1), step._replace(reward=reward)


@pytest.fixture(scope="module")
def agent():
    return ja.ppo(Fragile(), CONFIG)


def train(agent, iterations, out=None, **options):
    return ja.train(agent, STEP * iterations, out=out, progress=False, **options)


def test_metrics_reach_the_csv_file_tensorboard_and_the_callback(agent, tmp_path):
    heard = []
    run = train(agent, 6, tmp_path, seed=5, callback=lambda *args: heard.append(args))
    assert heard == [(5, row) for row in run.metrics[5]]
    table = read_metrics(tmp_path / "seed-5")
    assert table["steps"].tolist() == list(range(STEP, 7 * STEP, STEP))
    events = EventAccumulator(str(tmp_path / "seed-5")).Reload()
    for name in ("episode_return", "policy_loss"):
        logged = [row[name] for row in run.metrics[5]]
        np.testing.assert_allclose(table[name], logged, rtol=1e-6)
        np.testing.assert_allclose([e.value for e in events.Scalars(name)], logged, rtol=1e-6)


def test_a_long_run_merges_iterations_and_loses_no_episode(agent):
    rows = train(agent, 2501).metrics[0]
    assert len(rows) == 834
    assert rows[-1]["steps"] == 2501 * STEP
    assert sum(row["episodes"] for row in rows) == 2501 * STEP // 2


def test_a_seed_is_the_same_alone_and_among_others(agent):
    alone, among = train(agent, 5, seed=2), train(agent, 5, seeds=3)
    chex.assert_trees_all_equal(alone.policy(), among.policy(2))


def test_nan_stops_one_seed_and_keeps_its_last_good_checkpoint(agent, tmp_path, caplog):
    run = train(agent, 30, tmp_path, seeds=3)
    assert run.diverged == [1]
    assert run.steps == 30 * STEP
    assert "seed 1 reached NaN" in caplog.text
    assert [path.parent.name for path in tmp_path.glob("*/diverged")] == ["seed-1"]
    state = load_checkpoint(tmp_path / "seed-1/checkpoint.npz", run.states[0])
    assert 0 < state.iteration <= 10
    chex.assert_tree_all_finite((state.actor, state.critic))
    steps, curves = learning_curves(tmp_path)
    assert steps[-1] == 30 * STEP and len(set(curves[1, 10:])) == 1
    assert "the environment gave a reward" in caplog.text
    assert ja.load_policy(tmp_path).numpy.graph["steps"] == 30 * STEP


def test_rows_logged_after_the_last_checkpoint_are_not_logged_twice(agent, tmp_path):
    train(agent, 3, tmp_path)
    checkpoint = (tmp_path / "seed-0/checkpoint.npz").read_bytes()
    train(agent, 5, tmp_path, resume=True)
    (tmp_path / "seed-0/checkpoint.npz").write_bytes(checkpoint)  # as a crash would leave it
    run = train(agent, 6, tmp_path, resume=True)
    assert run.states[0].config.schedule_steps == 6 * STEP
    steps = list(range(STEP, 7 * STEP, STEP))
    assert read_metrics(tmp_path / "seed-0")["steps"].tolist() == steps
    events = EventAccumulator(str(tmp_path / "seed-0")).Reload()
    assert [event.step for event in events.Scalars("episode_return")] == steps
    assert train(agent, 6, tmp_path, resume=True).metrics == {0: []}


def test_nothing_is_overwritten(agent, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for resume in (False, True):
        with pytest.raises(FileExistsError):
            train(agent, 1, tmp_path, resume=resume)
    out = tmp_path / "run"
    train(agent, 1, out)
    before = {path: path.read_bytes() for path in out.rglob("*.*") if path.name != ".lock"}
    with pytest.raises(FileExistsError, match="holds a run already"):
        train(agent, 1, out)
    with pytest.raises(ValueError, match=r"its seeds is \[0\], not \[0, 1\]"):
        train(agent, 2, out, seeds=2, resume=True)
    with FileLock(out / ".lock"), pytest.raises(BlockingIOError, match="another process"):
        train(agent, 2, out, resume=True)
    del before[out / "seed-0/checkpoint.npz"], before[out / "run.json"]
    (out / "seed-0/checkpoint.npz").unlink()
    with pytest.raises(FileNotFoundError, match="resuming would overwrite it"):
        train(agent, 2, out, resume=True)
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "text"])
def test_a_damaged_checkpoint_is_named(agent, tmp_path, damage):
    train(agent, 1, tmp_path)
    path = tmp_path / "seed-0/checkpoint.npz"
    data = bytearray(path.read_bytes())
    data[data.index(b'{"format"') + 3] ^= 1
    cut = path.read_bytes()[:-200]
    path.write_bytes({"empty": b"", "cut": cut, "flipped": data, "text": b"hello"}[damage])
    with pytest.raises(ValueError, match=r"checkpoint\.npz is damaged"):
        train(agent, 2, tmp_path, resume=True)


def test_step_counts_survive_32_bits(agent, tmp_path):
    state = train(agent, 1, tmp_path).states[0]._replace(iteration=np.uint32(2**29))
    save_checkpoint(tmp_path / "seed-0/checkpoint.npz", state)
    assert train(agent, 2**29 + 2, tmp_path, resume=True).steps == 2**33 + 2 * STEP
    assert read_metrics(tmp_path / "seed-0")["steps"][-1] == 2**33 + 2 * STEP


def test_fine_tuning_starts_from_the_stored_networks(agent, tmp_path):
    source, out = train(agent, 5, tmp_path / "source"), tmp_path / "tuned"
    other = ja.Batched(Match(discrete=True), 8, 10)
    frozen = ja.ppo(other, CONFIG.replace(learning_rate=0.0))
    tuned = ja.train(frozen, 32, seed=9, init=source.out, out=out, progress=False)
    chex.assert_trees_all_equal(tuned.policy().params, source.policy().params)
    assert tuned.policy().normaliser["time"].count == 5 * STEP + 32
    with pytest.raises(ValueError, match="its activation is tanh, not relu"):
        ja.train(ja.ppo(other, CONFIG.replace(activation="relu")), 32, init=source.out)
    moved = ja.train(frozen, 64, seed=9, init=tmp_path / "gone", out=out, resume=True)
    assert moved.steps == 64


def test_a_run_from_before_a_field_existed_has_its_default(agent, tmp_path):
    train(agent, 1, tmp_path)
    settings = json.loads((tmp_path / "run.json").read_text())
    del settings["config"]["episodic"]
    (tmp_path / "run.json").write_text(json.dumps(settings))
    assert architecture_of(tmp_path, "ppo")["episodic"] is False
    assert train(agent, 2, tmp_path, resume=True).steps == 2 * STEP


def test_own_networks_and_optimisers_train_store_and_reload(tmp_path):
    class Torso(nn.Module):
        @nn.compact
        def __call__(self, obs):
            return nn.gelu(nn.LayerNorm()(nn.Dense(8)(obs["cue"]) + nn.Dense(8)(obs["time"])))

    env = ja.Batched(Match(discrete=True), 16, 10)
    config = CONFIG.replace(learning_rate=0.02)
    agent = ja.ppo(
        env, config, actor=Torso(), optimizer=lambda rate: optax.adamw(rate, mu_dtype="bfloat16")
    )
    ja.train(agent, 2000, out=tmp_path, progress=False)
    ja.train(agent, 4000, out=tmp_path, progress=False, resume=True)
    assert ja.evaluate(ja.load_policy(tmp_path), env, 20).returns.tolist() == [2] * 20


def test_on_a_bridge_repeated_failure_leaves_a_checkpoint_with_an_exact_learner(tmp_path):
    with ja.make(Counter, 4, workers=1, max_failures=2, fault="raise") as env:
        with pytest.raises(ja.SimulatorError, match="in misbehave"):
            train(ja.ppo(env, CONFIG), 50, tmp_path)
        stored = dict(np.load(tmp_path / "seed-0/checkpoint.npz"))
    assert stored["state/iteration"] == 1
    settings = json.loads((tmp_path / "run.json").read_text())
    assert settings["env_options"] == {"num_envs": 4}
    with ja.make(Counter, 4, workers=0) as env:
        agent = ja.ppo(env, CONFIG)
        state = train(agent, 1, tmp_path, resume=True).states[0]
        kernel = "state/actor/params/params/head/Dense_0/kernel"
        np.testing.assert_array_equal(
            state.actor.params["params"]["head"]["Dense_0"]["kernel"], stored[kernel]
        )
        assert not state.collector.episode_length.any()
        assert train(agent, 4, tmp_path, resume=True).steps == 4 * STEP


def test_ctrl_c_saves_and_raises_even_while_a_simulator_hangs(tmp_path):
    out, trigger = tmp_path / "run", tmp_path / "trigger"
    script = f"""
import jaxrl_assist as ja
out, trigger = {str(out)!r}, {str(trigger)!r}
with ja.make("gymnasium/{COUNTER}", 4, timeout=1e6, fault="hang", trigger=trigger) as env:
    agent = ja.ppo(env, ja.PPOConfig(hidden=(), rollout_steps=4, epochs=1, minibatches=1))
    try:
        ja.train(agent, 10**5, out=out, callback=lambda *_: open(trigger, "w").close())
    except KeyboardInterrupt:
        print("interrupted")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-"], text=True, process_group=0, **pipes) as process:
        try:
            process.stdin.write(script)
            process.stdin.close()
            wait_until((tmp_path / "trigger.hung").exists)
            workers = process.children()
            os.killpg(process.pid, signal.SIGINT)  # as a terminal sends it
            assert process.wait(120) == 0
        finally:
            if process.poll() is None:
                process.kill()
        assert process.stdout.read() == "interrupted\n"
        assert "Traceback" not in process.stderr.read()
    assert not any(worker.is_running() for worker in workers)
    assert np.load(out / "seed-0/checkpoint.npz")["state/iteration"] >= 1


def test_bad_plans_are_named(agent):
    with pytest.raises(ValueError, match="steps must be"):
        ja.train(agent, 0)
    with pytest.raises(ValueError, match="resuming needs"):
        ja.train(agent, 1, resume=True)
    with ja.make(Counter, 4, workers=0) as env, pytest.raises(ValueError, match="runs=2"):
        ja.train(ja.ppo(env, CONFIG), 1, seeds=2)


def test_training_follows_a_64_bit_block():
    with jax.enable_x64(True):
        agent = ja.ppo(ja.Batched(Match(discrete=True), 4, 10), CONFIG)
        assert train(agent, 2, seeds=2).states[1].collector.episode_return.dtype == np.float64

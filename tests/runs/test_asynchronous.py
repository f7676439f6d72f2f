import contextlib
import itertools
import json
import os
import signal
from functools import partial

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.wrappers import TransformObservation

import jaxrl_assist as ja
from jaxrl_assist.cli import main
from jaxrl_assist.storage import folder
from jaxrl_assist.storage.metrics import read_metrics
from jaxrl_assist.training.asynchronous import compiled as asynchronous
from jaxrl_assist.training.program import stack
from jaxrl_bridges.remote.http_protocol import TOKEN, TOKEN_FILE
from jaxrl_bridges.workers.table import TERMINATED, VALID
from tests.bridges.hosts import ENV, Relay, Server
from tests.faulty import Counter
from tests.probes import Match

LENGTH, N_STEPS, GAMMA, RATIO, STARTS = 5, 3, 0.5, 0.75, 12
SMALL = {"hidden": (8,), "batch_size": 4, "buffer_size": 2000, "rollout_steps": 4}
CONFIG = ja.DDPGConfig(
    n_steps=N_STEPS, gamma=GAMMA, updates_per_step=RATIO, learning_starts=STARTS, **SMALL
)
STEP = 20  # steps in an iteration


@pytest.fixture(scope="module")
def trigger(tmp_path_factory):
    return tmp_path_factory.mktemp("faults") / "trigger"


@pytest.fixture(scope="module")
def agent(trigger):
    """Two seeds of five simulators, on three workers, and more of them than one call takes."""
    options = {"workers": 3, "fault": "raise", "trigger": str(trigger)}
    with ja.make(ENV, 5, runs=2, **options) as env:
        agent = ja.ddpg(env, CONFIG)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(asynchronous, "LEARN_WIDTH", 3)
            patch.setattr(asynchronous, "ACT_WIDTH", 2)
            asynchronous.act_and_learn(agent)  # compiled once, and kept
        yield agent


def train(agent, iterations, **options):
    return ja.train(agent, STEP * iterations, asynchronous=True, progress=False, **options)


def total(rows, name):
    return sum(row[name] for row in rows)


def disturb(monkeypatch, pool, mishaps):
    """Call each of `mishaps` before the send of that number, and let no simulator fall behind."""
    send, calls = pool.send, itertools.count()

    def disturbed(*args, **how):
        mishaps.get(next(calls), int)()
        send(*args, **how)
        pool.ready(np.arange(5), 5)  # or the run might end before a new worker has started

    monkeypatch.setattr(pool, "send", disturbed)


def check_replay(state):
    """Each row must be what one episode of a Counter gave. Return how many steps each spans."""
    rows = np.asarray(state.replay.rows[: state.replay.size])
    label, time, choice, reward, discount, next_label, next_time = rows.T
    span = (next_time - time).astype(int)
    assert (next_label == label).all()
    assert ((span >= 1) & (span <= N_STEPS)).all()
    fell = (next_time == LENGTH) & (label % 2 == 0)
    np.testing.assert_allclose(discount, np.where(fell, 0, GAMMA**span))
    paid = {(a, t): (c + 1) / 2 for a, t, c in zip(label, time, choice, strict=True)}
    assert len(paid) == len(rows)  # labels tell a short run's episodes apart
    sums = [
        sum(GAMMA**k * paid[a, t + k] for k in range(steps))
        for a, t, steps in zip(label, time, span, strict=True)
    ]
    np.testing.assert_allclose(reward, sums, atol=1e-5)
    return span, time


@pytest.mark.parametrize("max_lag", [0, 3, None])
def test_trajectories_stay_whole_the_ratio_holds_and_lag_is_bounded(agent, max_lag):
    run = train(agent, 10, seeds=2, max_lag=max_lag)
    for seed, rows in run.metrics.items():
        state = run.states[seed]
        span, time = check_replay(state)
        assert len(span) == run.steps == 10 * STEP
        # Only the last rows of each simulator may still be growing.
        assert (span < np.minimum(N_STEPS, LENGTH - time)).sum() <= 5 * (N_STEPS - 1)
        assert [row["steps"] for row in rows] == list(range(STEP, 11 * STEP, STEP))
        assert total(rows, "episodes") == (time == LENGTH - 1).sum()
        assert {row["episode_length"] for row in rows if row["episodes"]} == {LENGTH}
        # The call that reaches `learning_starts` may pass it by two steps.
        assert 0 <= RATIO * (run.steps - STARTS) - total(rows, "updates") < 2 * RATIO + 1
        assert state.updates == total(rows, "updates")
        bound = 64 if max_lag is None else max_lag
        assert all(0 <= row["policy_lag"] <= row["max_policy_lag"] <= bound for row in rows)
    with pytest.raises(Exception, match="stale"):
        jax.block_until_ready(agent.env.step(state.collector.env_state, np.zeros((5, 1))))


def test_a_slow_simulator_holds_up_nobody(agent):
    pid = agent.env.pool.pids[0]  # it has four of seed 0's five simulators
    try:
        with pytest.MonkeyPatch.context() as patch:
            send = agent.env.pool.send
            patch.setattr(
                agent.env.pool,
                "send",
                lambda *args, **how: (os.kill(pid, signal.SIGSTOP), send(*args, **how)),
            )
            run = train(agent, 3)
    finally:
        os.kill(pid, signal.SIGCONT)
    assert len(check_replay(run.states[0])[0]) == 3 * STEP
    assert run.worker_restarts == 0


@pytest.mark.parametrize("fault", ["raised", "killed"])
def test_a_lost_worker_costs_its_episodes_and_nothing_broken_reaches_replay(
    agent, trigger, monkeypatch, fault
):
    kill = partial(os.kill, agent.env.pool.pids[0], signal.SIGKILL)
    disturb(monkeypatch, agent.env.pool, {10: trigger.touch if fault == "raised" else kill})
    run = train(agent, 10)
    lost = total(run.metrics[0], "invalid_steps")
    assert run.worker_restarts == 1
    assert 1 <= lost <= 4
    assert len(check_replay(run.states[0])[0]) == run.steps - lost
    assert {row["episode_length"] for row in run.metrics[0] if row["episodes"]} == {LENGTH}


def test_training_goes_on_through_a_dropped_reply_and_a_servers_restart(monkeypatch):
    for name in (TOKEN, TOKEN_FILE):
        monkeypatch.delenv(name, raising=False)
    with contextlib.ExitStack() as later:
        later.callback((server := Server(ENV)).kill)
        later.callback((relay := Relay(server.port)).close)
        env = later.enter_context(ja.make(ENV, 5, workers=1, server=relay.url))
        mishaps = {
            5: partial(setattr, relay, "cut", 0),
            20: lambda: (server.kill(), server.start()),
        }
        disturb(monkeypatch, env.pool, mishaps)
        run = train(ja.ddpg(env, CONFIG), 10)
    lost = total(run.metrics[0], "invalid_steps")
    assert (relay.cut, run.worker_restarts, lost) == (None, 1, 5)
    assert len(check_replay(run.states[0])[0]) == run.steps - lost


def test_ctrl_c_saves_every_seed_and_resuming_counts_each_step_once(agent, tmp_path, monkeypatch):
    disturb(monkeypatch, agent.env.pool, {100: partial(signal.raise_signal, signal.SIGINT)})
    monkeypatch.setattr("jaxrl_assist.training.asynchronous.loop.CHUNK_SECONDS", 0.001)
    with pytest.raises(KeyboardInterrupt):
        train(agent, 20, seeds=2, out=tmp_path, max_lag=4)
    stored = [np.load(tmp_path / f"seed-{seed}/checkpoint.npz") for seed in (0, 1)]
    assert 0 < sum(file["state/replay/size"] for file in stored) < 40 * STEP
    settings = folder.read_settings(tmp_path) | {"asynchronous": False}
    in_lock_step = folder.claim(tmp_path, settings, True, bool)
    with pytest.raises(ValueError, match="its asynchronous is True, not False"), in_lock_step:
        pass
    run = train(agent, 20, seeds=2, out=tmp_path, resume=True)
    for seed, state in run.states.items():
        assert state.replay.size == 20 * STEP
        assert 0 <= RATIO * (20 * STEP - STARTS) - state.updates < 2 * RATIO + 1
        steps = read_metrics(tmp_path / f"seed-{seed}")["steps"]
        assert steps.tolist() == list(range(STEP, 21 * STEP, STEP))


def test_a_learners_error_reaches_the_caller(agent, monkeypatch):
    def full(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr("jaxrl_assist.training.seed.Seed.record", full)
    with pytest.raises(OSError, match="the disk is full"):
        train(agent, 10**6, seeds=2, max_lag=0)


def test_actions_follow_what_is_learned_and_noise_restarts_with_an_episode():
    """The reward is the action. At a correlation of 1, noise stays as it is."""
    noise = {"noise": "ou", "noise_correlation": 1.0}
    config = ja.TD3Config(learning_rate=0.02, gamma=0.0, learning_starts=100, **noise, **SMALL)

    def nested():
        env = Counter()
        space = gym.spaces.Dict(time=gym.spaces.Discrete(LENGTH + 1), one=env.action_space)
        return TransformObservation(env, lambda x: {"time": int(x[1]), "one": np.ones(1)}, space)

    with ja.make(nested, 5, workers=0) as env:
        agent = ja.td3(env, config)
        run = train(agent, 30, max_lag=8)
    returns = [row["episode_return"] for row in run.metrics[0] if row["episodes"]]
    assert returns[0] < 0.8 * LENGTH < 0.95 * LENGTH < returns[-1]

    compiled = asynchronous.act_and_learn(agent)
    _, view, *_ = compiled.learn(stack([run.states[0]]), *compiled.learn_padding)
    rows = np.zeros((3, compiled.act_padding[1].shape[1]))
    rows[:, [TERMINATED, VALID]] = [[0, 1], [1, 1], [0, 0]]  # goes on, ended, lost
    memory = np.zeros(2, np.uint32), np.ones((5, 1), np.float32), np.zeros((5, 1), np.float32)
    after = compiled.act(
        view, *memory, *asynchronous.padded(compiled.act_padding, [4, 0, 2], rows)
    )[1]
    assert after.ravel().tolist() == [0, 1, 0, 1, 1]


def test_nan_stops_a_seed_and_keeps_its_last_good_checkpoint(tmp_path):
    config = ja.SACConfig(learning_rate=1e30, learning_starts=0, **SMALL)
    with ja.make(ENV, 5, workers=0) as env, pytest.raises(FloatingPointError):
        train(ja.sac(env, config), 20, out=tmp_path, max_lag=0)
    stored = np.load(tmp_path / "seed-0/checkpoint.npz")
    assert all(np.isfinite(stored[name]).all() for name in stored if "networks" in name)
    assert (tmp_path / "seed-0/diverged").exists()


def test_the_command_trains_dqn_and_resumes_as_it_began(tmp_path, capsys):
    command = ["train", "dqn", "gymnasium/CartPole-v1", "--out", str(tmp_path), "--json"]
    small = "--hidden 8 --learning-starts 8 --rollout-steps 8 --num-envs 2 --workers 0"
    how = "--asynchronous --max-lag 2 --updates-per-step 1 --steps 64"
    assert main([*command, *small.split(), *how.split()]) == 0
    assert main([*command, "--resume", "--steps", "128"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["steps"] == 128
    table = read_metrics(tmp_path / "seed-0")
    assert table["updates"].sum() == 120
    assert 0 < table["max_policy_lag"].max() <= 2


def test_what_cannot_run_asynchronously_is_named(agent):
    with pytest.raises(ValueError, match="ppo needs whole rollouts"):
        train(ja.ppo(agent.env), 1)
    with pytest.raises(ValueError, match="behind a bridge"):
        train(ja.dqn(ja.Batched(Match(discrete=True), 4, 10), ja.DQNConfig(**SMALL)), 1)
    with pytest.raises(ValueError, match="max_lag must be"):
        train(agent, 1, max_lag=-1)
    with pytest.raises(ValueError, match="lock step has no lag"):
        ja.train(agent, 1, max_lag=4)

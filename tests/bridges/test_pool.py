import copy
import os
import pickle
import signal
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest

from jaxrl_bridges import Pool, SimulatorError
from tests.bridges.hosts import check_closing
from tests.faulty import COUNTER, RECORDER, Counter, Recorder, wait_until

ACTIONS = np.full((4, 1), 0.5)


def running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("CartPole-v1", {"workers": 0}),
        ("CartPole-v1", {"workers": 2}),
        (lambda: gym.make("CartPole-v1"), {"workers": 2, "spares": True}),
        (lambda: gym.make("CartPole-v1"), {"spares": True}),
    ],
)
def test_every_arrangement_plays_the_episodes_of_plain_gymnasium(source, options):
    envs, episodes = [gym.make("CartPole-v1") for _ in range(5)], [0] * 5
    rng = np.random.default_rng(0)
    with Pool(source, 5, **options) as pool:
        first = [env.reset(seed=7 + i)[0] for i, env in enumerate(envs)]
        np.testing.assert_array_equal(pool.reset(7), first)
        for actions in rng.integers(2, size=(100, 5)):
            step = pool.step(actions)
            for i, env in enumerate(envs):
                obs, *outcome, _ = env.step(actions[i])
                np.testing.assert_array_equal(step["final_obs"][i], obs)
                assert [step[key][i] for key in ("reward", "terminated", "truncated")] == outcome
                if any(outcome[1:]):
                    episodes[i] += 1
                    obs, _ = env.reset(seed=7 + 5 * episodes[i] + i)
                np.testing.assert_array_equal(step["obs"][i], obs)
            assert step["valid"].all()
    assert min(episodes) >= 2


@pytest.mark.parametrize("spares", [False, True])
@pytest.mark.parametrize("fault", ["raise", "segfault", "hang", "nan", "killed"])
def test_a_failed_worker_costs_only_its_own_episodes(fault, spares, tmp_path, caplog):
    trigger = tmp_path / "trigger"
    timeout = 1 if fault == "hang" else 60
    with Pool(
        Counter, 4, workers=2, spares=spares, timeout=timeout, fault=fault, trigger=trigger
    ) as pool:
        before = pool.pids
        labels = pool.reset(0)[:, 0]
        pool.step(ACTIONS), pool.step(ACTIONS)
        os.kill(before[1], signal.SIGKILL) if fault == "killed" else trigger.touch()
        step = pool.step(ACTIONS)
        lost = ~step["valid"]
        assert lost.tolist() in ([True, True, False, False], [False, False, True, True])
        np.testing.assert_array_equal(step["obs"][:, 1], np.where(lost, 0, 3))
        np.testing.assert_array_equal(step["obs"][:, 0] != labels, lost)  # on new seeds
        np.testing.assert_array_equal(step["reward"], np.where(lost, 0, 0.5))
        assert np.isfinite(step["final_obs"]).all()
        assert all(pool.step(ACTIONS)["valid"].all() for _ in range(12))
        assert pool.restarts == 1
        assert "replacing a worker" in caplog.text
        everyone = before + pool.pids
    assert not any(map(running, everyone))


@pytest.mark.parametrize(
    ("fault", "words"), [("raise", "the solver diverged"), ("segfault", "Segmentation fault")]
)
def test_repeated_failure_raises_with_the_simulators_traceback(fault, words):
    with Pool(COUNTER, 4, workers=1, max_failures=2, fault=fault) as pool:
        pool.reset(0)
        with pytest.raises(SimulatorError, match="2 times in a row") as caught:
            for _ in range(20):
                pool.step(ACTIONS)
    assert words in str(caught.value)
    assert "in misbehave" in str(caught.value)


def test_failures_with_whole_episodes_between_them_are_not_repeated_failure(tmp_path):
    trigger = tmp_path / "trigger"
    with Pool(Counter, 4, workers=1, max_failures=2, fault="raise", trigger=trigger) as pool:
        pool.reset(0)
        for _ in range(3):
            trigger.touch()
            assert sum(not pool.step(ACTIONS)["valid"].all() for _ in range(12)) == 1
        assert pool.restarts == 3


def test_a_reset_that_never_ends_stalls_nobody(tmp_path):
    gate = tmp_path / "gate"
    with Pool(Counter, 4, gate=gate, reset_seconds=0.06) as pool:
        assert pool.spares  # chosen because resets are slow
        pool.reset(0)
        for _ in range(5):
            pool.step(ACTIONS)
        pool.reset(0)
        pool._wait(np.arange(8))  # the spares are ready too
        gate.touch()
        times = [pool.step(ACTIONS)["obs"][0, 1] for _ in range(9)]
        gate.unlink()
    assert times == [1, 2, 3, 4, 0, 1, 2, 3, 4]


def test_an_action_that_is_not_finite_never_reaches_a_simulator():
    with Pool(Counter, 4, workers=0) as pool:
        pool.reset(0)
        pool.step(ACTIONS)
        step = pool.step([[0.5], [np.nan], [0.5], [0.5]])
        assert step["valid"].tolist() == [True, False, True, True]
        assert step["obs"][:, 1].tolist() == [2, 0, 2, 2]
        assert pool.restarts == 0


def test_forked_workers_do_not_share_numpys_global_generator():
    def build():
        env = Counter()
        env.observe = lambda: np.random.rand(2)
        return env

    np.random.seed(0)
    with Pool(build, 4, workers=4) as pool:
        assert len(np.unique(pool.reset(0)[:, 0])) == 4


def test_building_a_simulator_may_take_longer_than_a_step():
    with Pool(lambda: (time.sleep(0.6), Counter())[1], 2, workers=2, timeout=0.2) as pool:
        pool.reset(0)
        assert pool.restarts == 0


def test_in_process_errors_pass_unchanged():
    with Pool(Counter, 4, workers=0, fault="raise") as pool, pytest.raises(ZeroDivisionError):
        pool.reset(0)
        for _ in range(3):
            pool.step(ACTIONS)


def test_numbers_in_info_come_through():
    with Pool(Counter, 4, workers=0) as pool:
        pool.reset(0)
        info = pool.step(ACTIONS)["info"]
    assert list(info) == ["success", "force_on_human", "training"]
    assert info["force_on_human"].tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("keys", ["success", "success, absent", ("success", "success")])
def test_info_keys_may_be_one_string(keys):
    with Pool(Counter, 1, workers=0, info_keys=keys, length=1) as pool:
        pool.reset(0)
        info = pool.step([0])["info"]
    assert info == {"success": 1} | ({"absent": 0} if "," in keys else {})


def test_a_pool_cannot_be_copied():
    with Pool(Counter, 1, workers=0) as pool:
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="cannot be copied"):
                duplicate(pool)


def test_a_pool_tells_its_simulators_options_time_limit_and_picture():
    with Pool(COUNTER, 2, workers=0, render_mode="rgb_array", max_episode_steps=4) as pool:
        assert pool.options == {"render_mode": "rgb_array", "max_episode_steps": 4}
        assert (pool.time_limit, pool.metadata["render_fps"]) == (4, 10)
        pool.reset(0)
        pool.send([[0]], np.array([1]))
        assert (pool.render().max(), pool.render(1).max()) == (0, 40)
    with Pool(Counter, 1, workers=0) as pool:
        assert pool.time_limit is None
    with Pool(lambda: gym.wrappers.TimeLimit(Counter(), 3), 1) as pool:
        assert pool.time_limit == 3
        with pytest.raises(ValueError, match="workers=0"):
            pool.render()


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="no environment 'Cartpole-v1'"):
        Pool("Cartpole-v1", 1)
    for name, values in {
        "num_envs": (5000, 0, 2.5, "2", None),
        "workers": (1.5, -1, True, "two", [1]),
        "max_episode_steps": (0, 1.5, "9"),
        "spares": ("no", 2),
        "timeout": ("60s", 0, np.nan, True, None),
        "max_failures": (0, 2.5, "5", np.inf),
        "info_keys": (3, [3], "", True),
        "ray": (0, 2, ""),
        "ray_options": ({"num_cpus": 1}, "num_cpus=1"),
        "server": (8765, "", [], True),
    }.items():
        for value in values:
            with pytest.raises(ValueError, match=f"^{name} .*$"):
                Pool("CartPole-v1", **{"num_envs": 1, name: value})
    with pytest.raises(SimulatorError, match=r"did not start.*colour"):
        Pool(Counter, 1, colour="red")
    with pytest.raises(ValueError, match="no option 'colour'"):
        Pool("CartPole-v1", 1, workers=0, colour="red")
    with Pool(Counter, 4, workers=0) as pool:
        with pytest.raises(ValueError, match="reset the pool"):
            pool.step(ACTIONS)
        pool.reset(0)
        with pytest.raises(ValueError, match="need 4 actions of size 1"):
            pool.step(np.zeros((4, 2)))
    with pytest.raises(ValueError, match="closed"):
        pool.step(ACTIONS)


SCRIPT = """
import sys
import gymnasium as gym
import numpy as np
from jaxrl_bridges import Pool
from tests.faulty import COUNTER, Counter

class Mine(Counter): pass

gym.register("Mine-v0", Mine)
print("started")
with Pool("Mine-v0", 2) as forked, Pool(COUNTER, 2) as spawned:
    print(forked.reset(3).tolist(), spawned.reset(3).tolist(), "jax" in sys.modules)
"""


@pytest.mark.parametrize("from_file", [False, True])
def test_a_script_needs_no_main_guard_and_no_file(from_file, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py" if from_file else "-"]
    env = os.environ | {"PYTHONPATH": os.getcwd()}
    done = subprocess.run(command, input=SCRIPT, text=True, stdout=subprocess.PIPE, env=env)
    assert done.stdout == "started\n" + "[[167.0, 0.0], [556.0, 0.0]] " * 2 + "False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux kills a worker that holds the GIL")
@pytest.mark.parametrize("source", ["COUNTER", "Counter"])
def test_nothing_outlives_a_killed_parent(source, tmp_path):
    trigger = tmp_path / "trigger"
    trigger.touch()
    script = f"""
from jaxrl_bridges import Pool
from tests.faulty import COUNTER, Counter
pool = Pool({source}, 2, workers=2, fault="hang", trigger={str(trigger)!r})
pool.reset(0)
while True: pool.step([[0], [0]])
"""
    with psutil.Popen([sys.executable, "-c", script]) as parent:
        try:
            wait_until((tmp_path / "trigger.hung").exists)
            workers = [child.pid for child in parent.children()]
            named = [m.path for m in parent.memory_maps() if m.path.startswith("/dev/shm")]
        finally:
            parent.kill()
    assert len(workers) == 2
    assert named == []
    wait_until(lambda: not any(map(running, workers)))


@pytest.mark.parametrize(
    "options", [{"workers": 0}, {"workers": 2}, {"workers": 2, "spares": True}]
)
def test_stepping_whichever_are_ready_gives_each_its_lock_step_trajectory(options):
    with Pool(Counter, 80, **options) as pool:  # more commands than a worker is sent at once
        pool.reset(3)
        wanted = np.array([pool.step(np.full((80, 1), 0.5))["obs"] for _ in range(12)])
        pool.send_reset(3, np.arange(80))
        seen = [[] for _ in range(80)]
        while len(ids := pool.ready(least=3)):
            for i, obs in zip(ids, pool.layout.read(pool.recv(ids))["obs"], strict=True):
                seen[i].append(obs)
            ids = ids[[len(seen[i]) <= 12 for i in ids]]
            pool.send(np.full((len(ids), 1), 0.5), ids, separately=True)
    np.testing.assert_array_equal(np.swapaxes(seen, 0, 1)[1:], wanted)


def test_a_hung_worker_is_replaced_while_the_others_keep_stepping(tmp_path):
    trigger = tmp_path / "trigger"
    trigger.touch()
    with Pool(Counter, 2, workers=2, timeout=0.5, fault="hang", trigger=trigger) as pool:
        pool.reset(0)
        ids, steps = np.arange(2), 0
        while True:
            pool.send(ACTIONS[ids], ids)
            ids, steps = pool.ready(), steps + 1
            if not pool.layout.read(pool.recv(ids))["valid"].all():
                break
        assert pool.restarts == 1
        assert steps > 10


def test_an_environment_is_not_ready_before_its_spare(tmp_path):
    gate, ids = tmp_path / "gate", np.arange(1)
    with Pool(Counter, 1, spares=True, length=1, gate=gate) as pool:
        pool.reset(0)
        pool._wait(np.arange(2))
        gate.touch()
        pool.step([[0]])
        pool.send([[0]], ids)
        assert pool.ready(timeout=0.2).tolist() == []
        with pytest.raises(ValueError, match="before stepping it again"):
            pool.send([[0]], ids)
        pool.interrupted = True
        with pytest.raises(KeyboardInterrupt):
            pool.ready()
        pool.interrupted = False
        gate.unlink()
        assert pool.ready().tolist() == [0]
        pool.recv(ids)
        with pytest.raises(ValueError, match="before receiving"):
            pool.recv(ids)


@pytest.mark.parametrize("source", [RECORDER, Recorder])
def test_closing_waits_for_every_simulator(source, tmp_path, capfd):
    options = {"folder": str(tmp_path), "length": 1, "reset_seconds": 0.1}
    check_closing(Pool(source, 1, spares=True, **options), tmp_path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("workers", [0, 1])
def test_one_simulator_that_fails_to_close_does_not_stop_the_others(workers, tmp_path):
    with Pool(Recorder, 3, workers=workers, folder=tmp_path, close_seconds=0, fail=True) as pool:
        pool.reset(0)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_replaced_worker_closes_its_simulators(tmp_path):
    options = {"folder": tmp_path, "close_seconds": 0.05, "fault": "raise", "spares": False}
    with Pool(Recorder, 4, workers=1, **options) as pool:
        pool.reset(0)
        while pool.step(ACTIONS)["valid"].all():
            pass
        assert len(list(tmp_path.iterdir())) == 4


def test_closing_starts_no_further_reset_and_gives_up_at_the_timeout(tmp_path, caplog):
    options = {"folder": tmp_path, "workers": 1, "spares": False}
    with Pool(Recorder, 50, close_seconds=0, reset_seconds=0.1, **options) as pool:
        pool.send_reset(0, np.arange(50))
    assert 0 < len(list(tmp_path.iterdir())) < 50 and not caplog.text
    with Pool(Recorder, 1, close_seconds=1000, timeout=0.2, **options) as pool:
        (pid,) = pool.pids
    assert not running(pid) and "did not close" in caplog.text

import ipaddress
import os
import secrets
import signal
import subprocess
import sys
import tempfile

import numpy as np
import psutil
import pytest

import jaxrl_assist as ja
from jaxrl_bridges import Pool
from jaxrl_bridges.remote import ray_session
from tests.bridges.hosts import check_closing, check_training, check_trajectories
from tests.faulty import COUNTER, RECORDER, Counter, wait_until

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module", autouse=True)
def ray():
    pytest.importorskip("ray", reason="needs the extra `ray`")
    # The folder's name is short because Ray keeps sockets in it.
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with pytest.MonkeyPatch.context() as patch, folder:
        patch.setenv("RAY_TMPDIR", folder.name)
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray keeps one in the user's home
        patch.setattr(ray_session, "cores", lambda: 2)
        handler = signal.getsignal(signal.SIGTERM)
        module = ray_session.connect(True)
        assert signal.getsignal(signal.SIGTERM) is handler
        yield module
        module.shutdown()


def test_the_local_ray_keeps_to_loopback_and_starts_no_dashboard():
    children = psutil.Process().children(recursive=True)
    (raylet,) = (child for child in children if child.name() == "raylet")
    assert raylet.environ()["RAY_USAGE_STATS_ENABLED"] == "0"
    for child in [child for child in children if child.status() != psutil.STATUS_ZOMBIE]:
        assert not any(word.endswith("dashboard.py") for word in child.cmdline())
        for connection in child.net_connections():
            for end in filter(None, (connection.laddr, connection.raddr)):
                assert ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback


def test_trajectories_are_those_of_local_workers():
    check_trajectories(ray=True)


def test_training_goes_on_when_a_worker_is_killed(tmp_path, monkeypatch):
    mishaps = {13: lambda pool: os.kill(pool.pids[1], signal.SIGKILL)}
    run, lost = check_training(tmp_path, mishaps, monkeypatch, ray=True)
    assert (lost, run.worker_restarts) == ({13: 2}, 1)


@pytest.mark.parametrize("fault", ["raise", "hang"])
def test_ray_restarts_an_actor_whose_simulator_fails(fault, tmp_path):
    (trigger := tmp_path / "trigger").touch()
    timeout = 1 if fault == "hang" else 60
    with Pool(COUNTER, 1, ray=True, timeout=timeout, fault=fault, trigger=trigger) as pool:
        pool.reset(0)
        pids = pool.pids
        assert [pool.step([0])["valid"][0] for _ in range(6)] == [1, 1, 0, 1, 1, 1]
        assert pool.restarts == 1 and pool.pids != pids
        pids += pool.pids
    wait_until(lambda: not any(map(psutil.pid_exists, pids)))


def test_closing_waits_for_every_simulator(tmp_path):
    options = {"folder": tmp_path, "length": 1, "reset_seconds": 0.6, "spares": True}
    check_closing(Pool(RECORDER, 1, ray=True, **options), tmp_path)


def test_another_process_joins_by_address(ray):
    address = ray.get_runtime_context().gcs_address
    script = f"""
from jaxrl_bridges import Pool
print(Pool({COUNTER!r}, 1, ray={address!r}, ray_options={{"num_cpus": 1}}).reset(3).tolist())
"""
    env = os.environ | {ray_session.LOOPBACK_ONLY: "0"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "[[167.0, 0.0]]\n"), done.stderr


def test_a_sweep_on_ray_finishes_what_is_left_with_the_same_scores(tmp_path):
    def search(space, **options):
        config = {"batch_size": 8, "buffer_size": 64, "learning_starts": 8, "rollout_steps": 8}
        env_options = {"num_envs": 2, "levels": 2, "episode_length": 10}
        given = {"config": config, "env_options": env_options, "steps": 64, "seeds": 2}
        return ja.sweep("dqn", "drinking", space, **given, **options)

    space = {"learning_rate": [0.05, 1e38], "hidden": [()]}
    on_ray = {"ray": True, "ray_options": {"num_cpus": 2}}  # one worker, which compiles once
    here = search(space, out=tmp_path)
    first, *others = sorted(tmp_path.glob("finished/*"))
    for file in (*others, *tmp_path.glob("*.csv"), *tmp_path.glob("*.png")):
        file.unlink()
    np.testing.assert_equal(search(space, out=tmp_path, resume=True, **on_ray).table, here.table)
    assert first.exists() and len(list(tmp_path.glob("finished/*"))) == 4

    tabular = ("sarsa", "drinking", {"discount": [0.5, 0.75]})
    tables = [ja.sweep(*tabular, config={"episodes": 30}, **x).table for x in ({}, on_ray)]
    np.testing.assert_equal(*tables)
    with pytest.raises(ValueError, match=r"^the drinking model has no 'colour'"):
        ja.sweep("dqn", "drinking", {}, seeds=1, env_options={"colour": 1}, **on_ray)
    with pytest.raises(ValueError, match="by name"):
        ja.sweep("dqn", ja.make("drinking"), {}, ray=True)


def test_bad_input_is_named():
    for source, options, message in (
        (Counter, {"ray": True}, "nothing is sent as a pickle"),
        (COUNTER, {"ray": 2}, "HOST:PORT"),
        (COUNTER, {"ray": True, "workers": 0}, "this process"),
        (COUNTER, {"ray": True, "server": "x"}, "not both"),
        (COUNTER, {"ray": True, "ray_options": {"colour": 1}}, "colour"),
        (COUNTER, {"ray": True, "ray_options": {"num_cpus": "1"}}, "num_cpus"),
        (COUNTER, {"ray": True, "ray_options": {"max_restarts": 0}}, "cannot set max_restarts"),
    ):
        with pytest.raises(ValueError, match=message):
            Pool(source, 1, **options)

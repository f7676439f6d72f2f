import contextlib
import http.client
import json
import resource
import secrets
import socket
import struct
import sys
import time

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrl_assist.cli import main
from jaxrl_bridges import Pool, SimulatorError
from jaxrl_bridges.remote.catalogue import Catalogue
from jaxrl_bridges.remote.http_protocol import BYTES, JSON, TOKEN, TOKEN_FILE, Refusal
from tests.bridges.hosts import (
    ENV,
    Relay,
    Server,
    check_closing,
    check_training,
    check_trajectories,
)
from tests.faulty import COUNTER, RECORDER, wait_until

pytestmark = pytest.mark.xdist_group("http")

SECRET = "a-token-for-these-tests"
SHAPE = {"simulators": 2, "observation_size": 2, "action_size": 1, "info_keys": []}


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    for name in (TOKEN, TOKEN_FILE):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def server():
    limits = ["--max-body-bytes=4096", "--max-simulators=12"]
    started = Server(ENV, "gymnasium/Pendulum-v1", "--allow-option=fault", *limits)
    yield started
    assert started.kill() == ""  # no request raised


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    (file := tmp_path_factory.mktemp("token") / "token").write_text(SECRET + "\n")
    limits = ["--max-idle-seconds=2", "--max-workers=2"]
    started = Server(ENV, "--token-file", file, "--env-option=length=9", *limits)
    started.token_file = file
    yield started
    assert started.kill() == ""


def ask(server, method, path, body=None, **headers):
    kind = {"Content-Type": JSON if isinstance(body, dict) else BYTES}
    body = json.dumps(body) if isinstance(body, dict) else body
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        while True:
            connection.request(method, "/v1" + path, body, kind | headers)
            response = connection.getresponse()
            if (answer := (response.status, response.read()))[0] != 202:
                return answer


@contextlib.contextmanager
def worker(server, **options):
    """A worker with two simulators, of which the first is reset: as docs/scale.md describes."""
    path = f"/workers/{secrets.token_hex(16)}"
    assert ask(server, "PUT", path, {"env": COUNTER, "options": options})[0] == 200
    try:
        assert ask(server, "POST", f"{path}/1", b"a" + json.dumps(SHAPE).encode()) == (200, b"")
        assert ask(server, "POST", f"{path}/2", b"r" + struct.pack("<qq", 0, 1))[0] == 200
        yield path
    finally:
        ask(server, "DELETE", path)


def step(simulator=0, seed=5, action=0.25):
    return b"s" + struct.pack("<qqf", simulator, seed, action)


def test_trajectories_are_those_of_local_workers(server):
    check_trajectories(server=server.url)


def test_training_goes_on_through_dropped_replies_and_a_restart(
    server, tmp_path, monkeypatch, capfd
):
    with contextlib.closing(Relay(server.port)) as relay:
        mishaps = {
            8: lambda _: setattr(relay, "cut", 0),
            12: lambda _: setattr(relay, "cut", 100),  # in the middle of the body
            23: lambda _: (server.kill(), server.start()),
        }
        run, lost = check_training(tmp_path, mishaps, monkeypatch, server=relay.url)
        assert relay.cut is None
    assert (lost, run.worker_restarts) == ({23: 4}, 2)
    # Nothing answers at the stored address now.
    assert main(["eval", str(tmp_path), "--episodes=2", "--workers=0", "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["mean_length"] == 5
    words = ["train", "ddpg", ENV, "--out", str(tmp_path), "--resume", "--steps=200", "--json"]
    assert main([*words, "--env-option", f"server={server.url}"]) == 0
    assert json.loads(capfd.readouterr().out)["steps"] == 200


def test_a_repeated_request_steps_once_even_while_the_step_is_under_way(server):
    with worker(server, fault="slow") as path:
        for number in (3, 4, 5):
            first, again = (ask(server, "POST", f"{path}/{number}", step()) for _ in range(2))
            assert first == again
            assert np.frombuffer(first[1], "<f4")[3:6].tolist() == [1, 389, number - 2]
        for number, message in ((4, step()), (5, step(action=0.5)), (7, step())):
            assert ask(server, "POST", f"{path}/{number}", message)[0] == 409


def test_bad_messages_are_refused_and_leave_the_worker_as_it_was(server):
    with worker(server) as path:
        for message, words in (
            (b"", b"starts with"),
            (b"\x80\x04K\x01.", b"starts with"),
            (b"d", b"comes first"),
            (step()[:-1], b"records of 20 bytes"),
            (step(2), b"from 0 to 1"),
            (step(-1), b"from 0 to 1"),
            (step() + step()[1:], b"at most once"),
            (step(1), b"reset a simulator"),
            (step(seed=-1), b"negative"),
            (step(action=np.nan), b"finite"),
        ):
            status, answer = ask(server, "POST", f"{path}/3", message)
            assert status == 400 and words in answer
        assert ask(server, "POST", f"{path}/3", bytes(4097))[0] == 413
        assert ask(server, "POST", f"{path}/3", iter([bytes(4000)] * 2))[0] == 413  # in chunks
        assert ask(server, "POST", f"{path}/3", **{"Content-Length": str(10**12)})[0] == 413
        assert np.frombuffer(ask(server, "POST", f"{path}/3", step())[1], "<f4")[5] == 1


def test_any_wrong_attachment_is_refused(server):
    path = f"/workers/{secrets.token_hex(16)}"
    ask(server, "PUT", path, {"env": COUNTER, "options": {}})
    wrong = st.none() | st.booleans() | st.floats() | st.text() | st.integers(max_value=0)

    @settings(max_examples=30)
    @given(st.sampled_from(list(SHAPE)), wrong | st.just(10**30) | st.just([[]]))
    def refused(key, value):
        message = b"a" + json.dumps(SHAPE | {key: value}).encode()
        assert ask(server, "POST", f"{path}/1", message)[0] == 400

    refused()
    ask(server, "DELETE", path)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        ({"env": "CartPole-v1", "options": {}}, {}, 404),
        ({"env": "tests.probes:Match", "options": {}}, {}, 404),
        ({"env": [], "options": {}}, {}, 404),
        ({"env": COUNTER, "options": {"trigger": "file"}}, {}, 403),
        ({"env": COUNTER, "options": {"fault": "../file"}}, {}, 403),
        ({"env": COUNTER, "options": {"\ud800": 1}}, {}, 403),
        ({"env": COUNTER, "options": []}, {}, 400),
        ({"env": COUNTER}, {}, 400),
        (b"[" * 4000, {"Content-Type": JSON}, 400),
        ({"env": COUNTER, "options": {}}, {"Content-Type": "text/plain"}, 415),
        ({"env": COUNTER, "options": {}}, {"Host": "page.example"}, 403),
        ({"env": COUNTER, "options": {}}, {"Origin": "http://localhost:3000"}, 403),
    ],
    ids=range(12),
)
def test_a_client_gets_only_what_is_offered_and_a_web_page_nothing(server, body, headers, status):
    path = f"/workers/{secrets.token_hex(16)}"
    refusal = ask(server, "PUT", path, body, **headers)
    assert refusal[0] == status and json.loads(refusal[1])["error"]
    assert ask(server, "GET", path)[0] == 410


def test_no_option_of_the_simulators_lets_a_client_name_a_file_or_another_task():
    names = ["opensim/Arm-v1", "assistive-gym/FeedingBaxter-v1"]
    catalogue = Catalogue(names, {})
    for name in names:
        for key in ("path", "model_file", "gait", "task", "name"):
            with pytest.raises(Refusal):
                catalogue.recipe(name, {key: "word"})
    assert catalogue.recipe(names[0], {"gait": "synthetic"}).options == {"gait": "synthetic"}


def test_a_pool_learns_the_options_that_its_server_fixed(server, guarded, monkeypatch):
    monkeypatch.setenv(TOKEN_FILE, str(guarded.token_file))
    for asked in ({}, {"length": 9}):
        with Pool(COUNTER, 1, server=guarded.url, max_episode_steps=7, **asked) as pool:
            assert (pool.options, pool.time_limit) == ({"length": 9, "max_episode_steps": 7}, 7)
    with pytest.raises(SimulatorError, match="fixes length at 9"):
        Pool(COUNTER, 1, server=guarded.url, length=4)
    with pytest.raises(ValueError, match=r"different simulators.*nothing.*length=9"):
        Pool(COUNTER, 1, server=[server.url, guarded.url])


def test_a_server_shows_no_path_and_no_secret():
    public = {"g": 2.0, "size": [1, 2], "mode": "wet", "weights": {"force": 1}}
    private = {"api_key": "abc", "login": {"password": "x"}, "model_file": "m", "xml": "a/b.xml"}
    catalogue = Catalogue([COUNTER], public | private | {"path": "/checkout"})
    assert (catalogue.public, catalogue.private) == (public, sorted(private))


def test_a_client_is_held_to_its_simulators_and_gets_them_back(server):
    with pytest.raises(SimulatorError, match=r"did not start.*room for only 11 more"):
        Pool(COUNTER, 13, workers=1, server=server.url)
    with Pool(COUNTER, 12, workers=1, server=server.url, fault="raise", max_failures=2) as pool:
        pool.reset(0)
        with pytest.raises(SimulatorError, match=r"(?s)2 times in a row.*diverged.*in misbehave"):
            for _ in range(9):
                pool.step(np.zeros(12))


def test_the_token_is_needed_and_never_shown(guarded, monkeypatch):
    for token in ("", "another-token-than-that"):
        monkeypatch.setenv(TOKEN, token)
        with pytest.raises(PermissionError, match="wrong or missing") as caught:
            Pool(COUNTER, 1, server=guarded.url)
        assert "another" not in str(caught.value)
    for method in ("PUT", "GET", "DELETE"):
        assert ask(guarded, method, "/workers/" + "0" * 32, Authorization="Bearer é")[0] == 401
    with_password = guarded.url.replace("//", f"//me:{SECRET}@")
    for options in ({"server": guarded.url, "token": SECRET}, {"server": with_password}):
        with pytest.raises(ValueError) as caught:
            Pool(COUNTER, 1, **options)
        assert SECRET not in str(caught.value)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows this many descriptors")
def test_stalled_connections_lock_nobody_out(guarded, monkeypatch):
    monkeypatch.setenv(TOKEN_FILE, str(guarded.token_file))
    start = b"PUT /v1/workers/" + b"0" * 32 + b" HTTP/1.1\r\nHost: localhost\r\n"
    beginnings = [b"", start, start + b"Content-Length: 99\r\n\r\n{"]  # idle, headers, body
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with Pool(COUNTER, 1, server=guarded.url) as pool, contextlib.ExitStack() as stack:
        pool.reset(0)
        stalled = []
        for index in range(1100):  # more than the server keeps
            stalled.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", guarded.port)))
            )
            stalled[-1].sendall(beginnings[index % 3])
            if index % 200 == 199:
                assert ask(guarded, "GET", "", Authorization=f"Bearer {SECRET}")[0] == 200
        with Pool(COUNTER, 1, server=guarded.url) as other:
            other.reset(0)
        assert pool.step([0])["valid"].all()
        stalled[0].settimeout(60)
        assert stalled[0].recv(1) == b""  # the oldest has been dropped


def test_a_silent_clients_worker_ends_and_a_waiting_clients_stays(guarded, monkeypatch):
    monkeypatch.setenv(TOKEN_FILE, str(guarded.token_file))
    choice, header = {"env": COUNTER, "options": {}}, {"Authorization": f"Bearer {SECRET}"}
    with Pool(COUNTER, 1, server=guarded.url) as pool:
        pool.reset(0)
        pid = json.loads(ask(guarded, "PUT", "/workers/" + "1" * 32, choice, **header)[1])["pid"]
        assert ask(guarded, "PUT", "/workers/" + "2" * 32, choice, **header)[0] == 429
        wait_until(lambda: not psutil.pid_exists(pid))
        time.sleep(1)
        assert pool.step([0])["valid"].all()


def test_closing_waits_for_every_simulator_and_so_does_a_server_that_stops(tmp_path):
    fixed = (f"folder={tmp_path}", "length=1", "reset_seconds=0.1", "close_seconds=1.1")
    server = Server(f"gymnasium/{RECORDER}", *(f"--env-option={x}" for x in fixed))
    try:
        check_closing(Pool(RECORDER, 1, server=server.url, spares=True), tmp_path)
        with Pool(RECORDER, 1, server=server.url, spares=False):
            server.process.terminate()
            server.process.wait()
        assert len(list(tmp_path.iterdir())) == 3
    finally:
        server.kill()


def test_several_servers_share_the_workers_and_one_that_stays_away_stops_the_pool(server):
    other = Server(ENV)
    try:
        urls = f"{server.url},{other.url}"
        with Pool(COUNTER, 2, workers=2, server=urls, timeout=0.3, max_failures=2) as pool:
            pool.reset(0)
            parents = {psutil.Process(pid).ppid() for pid in pool.pids}
            assert parents == {server.process.pid, other.process.pid}
            other.process.terminate()
            other.process.wait()
            with pytest.raises(SimulatorError, match="cannot reach"):
                pool.step([0, 0])
        with pytest.raises(ConnectionError, match="cannot reach"):
            Pool(COUNTER, 1, server=other.url)
    finally:
        other.kill()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (f"{ENV} --host 0.0.0.0", "needs a token"),
        (f"{ENV} --host=", "needs a token"),
        ("drinking", "cannot be served"),
        ("gymnasium/Nothing-v0", "no environment"),
        (f"{ENV} --allow-option xml_file", "set it on the server"),
        (f"{ENV} --env-option max_episode_steps=3", "for each client"),
        (f"{ENV} --env-option workers=2", "each client's pool"),
        (f"{ENV} --allow-option timeout", "each client's pool"),
        (f"{ENV} --env-option length=3 --allow-option length", "both fixed"),
        (f"{ENV} --max-workers 0", "must be positive"),
        (f"{ENV} --token-file /dev/null", "16 to 512"),
    ],
)
def test_a_bad_command_is_refused(server, words, message, capfd):
    assert main(["serve", *words.split()]) == 1
    assert message in capfd.readouterr().err

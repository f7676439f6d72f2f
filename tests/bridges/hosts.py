"""A server and a Ray of the tests' own, on loopback, and the checks that both must pass."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_bridges import Pool
from jaxrl_bridges.remote.http_protocol import TOKEN, TOKEN_FILE
from tests.faulty import COUNTER

ENV = f"gymnasium/{COUNTER}"
# With None there, importing JAX fails.
WITHOUT_JAX = "import sys; sys.modules['jax'] = None; from jaxrl_assist.cli import main; main()"


class Server:
    def __init__(self, *words):
        for package in ("starlette", "uvicorn"):
            pytest.importorskip(package, reason="needs the extra `http`")
        self._words, self.port = [str(word) for word in words], 0
        self.start()

    def start(self):
        command = [sys.executable, "-c", WITHOUT_JAX, "serve", *self._words, f"--port={self.port}"]
        env = {name: x for name, x in os.environ.items() if name not in (TOKEN, TOKEN_FILE)}
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env)
        line = self.process.stderr.readline()
        found = re.search(r"http://127\.0\.0\.1:(\d+)", line)
        assert found, line
        self.url, self.port = found[0], int(found[1])

    def kill(self):
        """Return what it logged."""
        self.process.kill()
        return self.process.communicate()[1]


class Relay:
    """Passes bytes to a server. Set `cut`, and the next reply stops after that many bytes."""

    def __init__(self, port):
        self.cut, self._port = None, port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near):
        with near, contextlib.suppress(OSError), socket.socket() as far:
            far.connect(("127.0.0.1", self._port))
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pass, args=(near, far, False), daemon=True).start()
            self._pass(far, near, True)

    def _pass(self, source, sink, replies):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if replies and self.cut is not None:
                    cut, self.cut = self.cut, None
                    while len(data) < cut and (more := source.recv(1 << 16)):
                        data += more
                    sink.sendall(data[:cut])
                    break
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def check_trajectories(**where):
    """Two runs under jit and vmap, on workers with spares, beside this process's own."""
    keys = jax.random.split(jax.random.key(0))
    actions = np.random.default_rng(0).uniform(-2, 2, (25, 3, 1)).astype(np.float32)

    def steps(**options):
        with ja.make("gymnasium/Pendulum-v1", 3, runs=2, max_episode_steps=7, **options) as env:

            def play(key, run):
                return jax.lax.scan(env.step, env.reset(key, run)[0], actions)[1]

            return jax.device_get(jax.jit(jax.vmap(play))(keys, np.arange(2)))

    theirs, ours = steps(workers=1, spares=True, **where), steps(workers=0)
    np.testing.assert_equal(theirs._asdict(), ours._asdict())
    assert theirs.valid.all() and theirs.truncated.sum() == 2 * 3 * 3


def check_closing(pool, folder):
    """A pool of one slow recorder, whose episodes last a step, closes while its spare resets."""
    with pool:
        pool.reset(0)
        pool.step([0])
    assert len(list(folder.glob("*.recording"))) == 2


def check_training(out, mishaps, monkeypatch, **where):
    """Train through `mishaps`, functions of the pool by step. Return the invalid rows by step."""
    send, recv, lost = Pool.send, Pool.recv, []

    def disturbed(pool, *args):
        mishaps.get(len(lost), id)(pool)
        send(pool, *args)

    def counted(pool, ids):
        rows = recv(pool, ids)
        lost.append(int((~pool.layout.read(rows)["valid"]).sum()))
        return rows

    config = ja.DDPGConfig(
        hidden=(), batch_size=8, buffer_size=256, learning_starts=16, rollout_steps=5, n_steps=2
    )
    with monkeypatch.context() as patch, ja.make(ENV, 4, workers=2, **where) as env:
        patch.setattr(Pool, "send", disturbed)
        patch.setattr(Pool, "recv", counted)
        run = ja.train(ja.ddpg(env, config), 160, out=out, progress=False)
    state = run.states[0]
    assert state.replay.size == 160 - sum(lost[1:]) and state.updates > 0
    rows = np.asarray(state.replay.rows)[: state.replay.size]
    label, time, action, reward, _, next_label, next_time = rows.T
    np.testing.assert_array_equal(next_label, label)  # no transition spans two episodes
    assert set(next_time - time) == {1, 2}
    short = next_time - time == 1
    np.testing.assert_allclose(reward[short], (action[short] + 1) / 2, atol=1e-6)
    assert len(set(zip(label, time, strict=True))) == len(rows)  # and none is there twice
    return run, {step: count for step, count in enumerate(lost) if step and count}

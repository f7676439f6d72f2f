"""Gymnasium environments that tell where they are, and go wrong on request. No JAX here."""

import ctypes
import os
import re
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces

COUNTER = "tests.faulty:Counter-v0"
RECORDER = "tests.faulty:Recorder-v0"


class Counter(gym.Env):
    """Observes (a number fixed by its seed, steps taken), and is rewarded with its action.

    `fault` strikes on step 3 of an episode: always, or once for each time `trigger` is created.
    While the file `gate` exists, resets wait. The fault "slow" only takes 1.5 s.
    """

    observation_space = spaces.Box(0, np.inf, (2,))
    action_space = spaces.Box(0, 1, (1,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self, length=5, fault=None, trigger=None, gate=None, reset_seconds=0, render_mode=None
    ):
        self.length, self.fault, self.trigger, self.gate = length, fault, trigger, gate
        self.reset_seconds, self.render_mode = reset_seconds, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        time.sleep(self.reset_seconds)
        while self.gate and os.path.exists(self.gate):
            time.sleep(0.01)
        self.label, self.time = (seed or 0) * 389 % 1000, 0
        self.training = (seed or 0) >= 2**30
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        reward = self.misbehave() if self.time == 3 and self.due() else float(np.sum(action))
        over = self.time >= self.length
        info = {"success": over, "force_on_human": self.time, "training": self.training, "s": "x"}
        return self.observe(), reward, over and self.label % 2 == 0, over and self.label % 2, info

    def render(self):
        return np.full((8, 8, 3), 40 * self.time, np.uint8)

    def observe(self):
        return np.array([self.label, self.time], np.float32)

    def due(self):
        if self.trigger is None:
            return self.fault is not None
        try:
            os.unlink(self.trigger)
        except FileNotFoundError:
            return False
        return True

    def misbehave(self):
        if self.fault == "raise":
            raise ZeroDivisionError("the solver diverged")
        if self.fault == "segfault":
            ctypes.string_at(0)
        if self.fault == "hang":
            Path(f"{self.trigger}.hung").touch()
            re.match("(a+)+b", "a" * 99)  # spins without releasing the interpreter lock
        if self.fault == "slow":
            time.sleep(1.5)
            return 0.0
        return np.nan


class Recorder(Counter):
    """Takes `close_seconds` to close, and then leaves a file in `folder` and may raise."""

    def __init__(self, folder, close_seconds=0.6, fail=False, **options):
        super().__init__(**options)
        self.folder, self.close_seconds, self.fail = folder, close_seconds, fail

    def close(self):
        time.sleep(self.close_seconds)
        Path(self.folder, f"{os.getpid()}-{id(self)}.recording").touch()
        if self.fail:
            raise OSError("the disk is full")


gym.register("Counter-v0", "tests.faulty:Counter")
gym.register("Recorder-v0", "tests.faulty:Recorder")


def wait_until(condition, seconds=120):
    """The limit only keeps a broken test from hanging."""
    for _ in range(seconds * 50):
        if condition():
            return
        time.sleep(0.02)
    raise TimeoutError(condition)

"""The simulators of one worker, and the commands that they execute.

A command is a one-byte code and its payload. Replies are JSON, or empty for a plain success.
"""

import dataclasses
import json
import logging
import time
from collections.abc import Callable
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from jaxrl_bridges.spaces import pack, plain_actions, plain_observations
from jaxrl_bridges.workers.table import VALID, Layout, open_table

log = logging.getLogger(__name__)

DESCRIBE = b"d"  # no payload; the reply holds a Layout's fields, `reset_seconds`, `time_limit`
ATTACH = b"a"  # as `attach_command` writes it
# The rest take int64 pairs of a row and the seed of its next episode.
RESET = b"r"
STEP = b"s"  # and reset at once where an episode ends
STEP_ONLY = b"o"  # a spare takes over where an episode ends


def attach_command(rows: int, layout: Layout, own: tuple[int, int]) -> bytes:
    """Tell a worker the table's shape, and that its rows are `range(*own)`."""
    shape = {"rows": rows, "layout": dataclasses.asdict(layout), "own": own}
    return ATTACH + json.dumps(shape).encode()


class Simulators:
    """Builds a simulator for each row of the table that it is asked to reset.

    Args:
        build: makes one simulator.
        descriptor: of the table's file.
        cancelled: whether the pool has gone. It is asked before each reset, as those can be slow.
    """

    def __init__(
        self,
        build: Callable[[], gym.Env[Any, Any]],
        descriptor: int,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._build, self._cancelled = build, cancelled
        self._descriptor = descriptor
        self.envs: dict[int | None, gym.Env[Any, Any]] = {}  # by row; None: given no row yet

    def execute(self, command: bytes) -> bytes:
        code, payload = command[:1], command[1:]
        if code == DESCRIBE:
            return json.dumps(self._describe()).encode()
        if code == ATTACH:
            shape = json.loads(payload)
            self._layout = Layout(**shape["layout"])
            self._table = open_table(self._descriptor, shape["rows"], self._layout)
            return b""
        pairs = np.frombuffer(payload, np.int64).reshape(-1, 2)
        for row, seed in pairs.tolist():
            if code == RESET:
                self._table[row, : self._layout.info.stop] = 0
                self._reset(row, seed)
            elif self._step(row) and code == STEP:
                self._reset(row, seed)
        if not np.isfinite(self._table[pairs[:, 0], : self._layout.info.start]).all():
            raise FloatingPointError("the simulator gave a NaN or infinite observation or reward")
        return b""

    def close_next(self) -> bool:
        """Close one simulator, and return whether there was one. A failure is only logged."""
        if not self.envs:
            return False
        try:
            self.envs.popitem()[1].close()
        except Exception:
            log.exception("a simulator failed to close")
        return True

    def _new_env(self) -> gym.Env[Any, Any]:
        env = self._build()
        self._observations, self._to_plain = plain_observations(env.observation_space)
        self._actions, self._from_plain = plain_actions(env.action_space)
        return env

    def _describe(self) -> dict[str, Any]:
        """Try a simulator out. Its first reset may load things, so the second is timed."""
        env = self.envs[None] = self.envs.get(None) or self._new_env()
        env.reset(seed=0)
        env.action_space.seed(0)
        info = env.step(env.action_space.sample())[-1]
        start = time.perf_counter()
        env.reset(seed=0)
        return {
            "reset_seconds": time.perf_counter() - start,
            "time_limit": _time_limit(env),
            "observation_space": self._observations,
            "action_space": self._actions,
            "info_keys": [key for key, value in info.items() if isinstance(value, Real | np.bool_)],
        }

    def _reset(self, row: int, seed: int) -> None:
        if self._cancelled():
            raise ConnectionAbortedError("the pool has gone")
        if row not in self.envs:
            self.envs[row] = self.envs.pop(None) if None in self.envs else self._new_env()
        obs, _ = self.envs[row].reset(seed=seed)
        self._table[row, self._layout.obs] = pack(self._observations, self._to_plain(obs))

    def _step(self, row: int) -> bool:
        """Step the simulator of `row`, write down its result, and return if the episode ended."""
        cells, layout = self._table[row], self._layout
        action = self._from_plain(cells[layout.action])
        obs, reward, terminated, truncated, info = self.envs[row].step(action)
        if isinstance(reward, np.ndarray):
            reward = reward.item()
        cells[: VALID + 1] = reward, bool(terminated), bool(truncated), True
        cells[layout.obs] = cells[layout.final_obs] = pack(self._observations, self._to_plain(obs))
        if layout.info_keys:
            cells[layout.info] = [info.get(key, 0) for key in layout.info_keys]
        return terminated or truncated


def _time_limit(env: gym.Env[Any, Any]) -> int | None:
    """The tightest `TimeLimit` around `env`. One that was wrapped by hand is in no `spec`."""
    limits = [env.spec and env.spec.max_episode_steps]
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min((int(limit) for limit in limits if limit), default=None)

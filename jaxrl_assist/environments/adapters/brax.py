"""Brax environments, with true final observations, truncation and fresh start states.

Brax's own wrappers restart every episode from the first one's state and drop the last observation.
"""

from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl_algorithms.env import Box, Env, Obs
from jaxrl_algorithms.task import Batched
from jaxrl_algorithms.tuning.keys import fast_key
from jaxrl_bridges.extras import require


class BraxTask:
    """An unwrapped Brax environment as a `Task`. Its metrics are the step's `info`."""

    def __init__(self, env: Any) -> None:
        # Jitted, so that the physics is traced once however many programs use it.
        self._reset, self._step = jax.jit(env.reset), jax.jit(env.step)
        obs = jax.eval_shape(self._reset, fast_key(jax.random.key(0))).obs
        self.observation_space = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape), obs)
        self.action_space = Box(-1, 1, (env.action_size,))

    def reset(self, key: Array) -> tuple[Any, Obs]:
        state = self._reset(key)
        return state, state.obs

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Obs, Array, Array, Any]:
        state = self._step(state, action)
        return state, state.obs, state.reward, state.done > 0, dict(state.metrics)


def names() -> list[str]:
    """The names that `make` takes."""
    # Brax has no public list of its environments.
    return sorted(require("brax.envs", "brax")._envs)


def make(name: str, num_envs: int = 1, episode_length: int = 1000, **options: Any) -> Env:
    """Build a batch of Brax's environment `name`. Its constructor gets the `options`."""
    env = require("brax.envs", "brax").get_environment(name, **options)
    return Batched(BraxTask(env), num_envs, episode_length)

"""gymnax environments, with true final observations and time limits told from terminations."""

from dataclasses import dataclass
from typing import Any

import jax
from jax import Array

from jaxrl_algorithms.env import Box, Discrete, Env, Obs
from jaxrl_algorithms.task import Batched
from jaxrl_bridges.extras import require


@dataclass(frozen=True, eq=False)
class GymnaxTask:
    env: Any
    params: Any

    @property
    def observation_space(self) -> Any:
        return _space(self.env.observation_space(self.params))

    @property
    def action_space(self) -> Any:
        return _space(self.env.action_space(self.params))

    def reset(self, key: Array) -> tuple[Any, Obs]:
        obs, state = self.env.reset_env(key, self.params)
        return state, obs

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Obs, Array, Array, Any]:
        obs, state, reward, done, _ = self.env.step_env(key, state, action, self.params)
        terminated = done & (state.time < self.params.max_steps_in_episode)
        return state, obs, reward.reshape(()), terminated, {}


def make(name: str, num_envs: int) -> Env:
    env, params = require("gymnax", "gymnax").make(name)
    return Batched(GymnaxTask(env, params), num_envs, int(params.max_steps_in_episode))


def _space(space: Any) -> Box | Discrete:
    with jax.ensure_compile_time_eval():
        return Discrete(space.n) if hasattr(space, "n") else Box(space.low, space.high, space.shape)

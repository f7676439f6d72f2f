"""Turns a task, written for one episode of one environment, into an `Env`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.env import (
    ActionSpace,
    Box,
    Obs,
    ObservationSpace,
    Step,
    check_fits,
    shaped_like,
)
from jaxrl_algorithms.tuning.keys import fast_key, split_by_counting, standard_key


class Task(Protocol):
    """One environment, with no batch axis, no time limit and no automatic reset.

    It may declare `info_statistics`, `frame_rate` and `render(state)`, as an `Env` does.
    """

    @property
    def observation_space(self) -> ObservationSpace: ...

    @property
    def action_space(self) -> ActionSpace: ...

    def reset(self, key: Array) -> tuple[Any, Obs]:
        """Return (state, obs)."""

    def step(
        self, key: Array, state: Any, action: Array
    ) -> tuple[Any, Obs, ArrayLike, ArrayLike, dict[str, Array]]:
        """Return (state, obs, reward, terminated, info)."""


class BatchedState(NamedTuple):
    key: Array
    task: Any
    time: Array  # (num_envs,) steps into the episode


def where_rows(mask: Array, chosen: Any, other: Any) -> Any:
    """`chosen` where `mask` holds, else `other`; `mask` spans the leading axes of each leaf."""

    def pick(a: Array, b: Array) -> Array:
        return jnp.where(mask.reshape(mask.shape + (1,) * (jnp.ndim(b) - mask.ndim)), a, b)

    return jax.tree.map(pick, chosen, other)


@dataclass(frozen=True, eq=False)
class Batched:
    """`num_envs` copies of `task`, each truncated after `time_limit` steps and reset afresh.

    It is an `Env`. A result whose shape does not fit the task's spaces is refused.
    """

    task: Task
    num_envs: int
    time_limit: int

    def __post_init__(self) -> None:
        for name in ("num_envs", "time_limit"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, got {getattr(self, name)}")

    @property
    def observation_space(self) -> ObservationSpace:
        return self.task.observation_space

    @property
    def action_space(self) -> ActionSpace:
        return self.task.action_space

    def reset(self, key: Array, run: ArrayLike = 0) -> tuple[BatchedState, Obs]:
        # Hashed first, as keys of neighbouring seeds would count into each other.
        key, _, start_keys = split_by_counting(jax.random.fold_in(fast_key(key), 0), self.num_envs)
        task, obs = self._start(start_keys)
        return BatchedState(key, task, jnp.zeros(self.num_envs, jnp.int32)), obs

    def step(self, state: BatchedState, action: Array) -> tuple[BatchedState, Step]:
        check_fits("actions", self.action_space, action, self.num_envs)
        key, step_keys, start_keys = split_by_counting(state.key, self.num_envs)
        task, final_obs, reward, terminated, info = jax.vmap(self._checked_step)(
            self._for_task(step_keys), state.task, action
        )
        time = state.time + 1
        terminated = jnp.asarray(terminated, bool)
        truncated = (time >= self.time_limit) & ~terminated
        ended = terminated | truncated
        # Most steps end no episode, and drawing start states can cost more than stepping.
        task, obs = jax.lax.cond(
            ended.any(),
            lambda: where_rows(ended, self._start(start_keys), (task, final_obs)),
            lambda: (task, final_obs),
        )
        reward = jnp.asarray(reward, jnp.float32)
        step = Step(obs, final_obs, reward, terminated, truncated, jnp.ones_like(ended), info)
        return BatchedState(key, task, jnp.where(ended, 0, time)), step.as_scored()

    # What a task declares, its batch declares too.
    info_statistics = property(lambda self: self.task.info_statistics)
    frame_rate = property(lambda self: self.task.frame_rate)

    @property
    def render(self) -> Any:
        """A function that draws the first environment of a state, if the task has a `render`."""
        draw = self.task.render  # type: ignore[attr-defined]
        return lambda state: draw(jax.tree.map(lambda x: x[0], state.task))

    def _checked_reset(self, key: Array) -> tuple[Any, Obs]:
        state, obs = self.task.reset(key)
        check_fits("the observation of a task's `reset`", self.observation_space, obs)
        return state, obs

    def _checked_step(self, key: Array, state: Any, action: Array) -> tuple[Any, ...]:
        """Shapes are checked while tracing. A wrong one would be broadcast without an error."""
        result = self.task.step(key, state, action)
        if len(result) != 5 or not isinstance(result[4], dict):
            raise ValueError(
                "a task's `step` must give (state, obs, reward, terminated, info dict)"
            )
        following, obs, reward, terminated, info = result
        check_fits("the observation of a task's `step`", self.observation_space, obs)
        scalars = {"reward": reward, "terminated": terminated, "success": info.get("success", 0)}
        for name, x in scalars.items():
            check_fits(f"the `{name}` of a task's `step`", Box(0, 1), x)
        before, after = (list(map(jnp.shape, jax.tree.leaves(x))) for x in (state, following))
        if before != after:
            raise ValueError(f"a task's `step` changed its state's shapes from {before} to {after}")
        return result

    def _for_task(self, keys: Array) -> Array:
        return keys if self._takes_fast_keys else standard_key(keys)

    @cached_property
    def _takes_fast_keys(self) -> bool:
        """Not if the task calls a sampler that refuses them, or mixes them with keys of its own."""

        def trial(action: Array) -> None:
            key = fast_key(jax.random.key(0))
            self.task.step(key, self.task.reset(key)[0], action)

        try:
            jax.eval_shape(trial, shaped_like(self.action_space))
        except (NotImplementedError, TypeError, ValueError):
            return False  # any other fault shows again with standard keys
        return True

    def _start(self, keys: Array) -> tuple[Any, Obs]:
        start = jax.vmap(self._checked_reset)(self._for_task(keys))
        # Weakly typed leaves would make the first `step` compile apart from the rest.
        return jax.tree.map(lambda x: x.astype(x.dtype), start)

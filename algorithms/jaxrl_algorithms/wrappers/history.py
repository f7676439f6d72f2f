"""Wrappers that remember an episode's last few steps. Nothing passes between episodes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.env import Box, Discrete, Env, EnvState, Obs, Step
from jaxrl_algorithms.task import where_rows
from jaxrl_algorithms.wrappers.base import Wrapper, checked_steps


class HistoryState(NamedTuple):
    inner: EnvState
    history: Any  # leaves are (num_envs, length, ...), oldest first


def _filled(value: Any, length: int) -> Any:
    return jax.tree.map(lambda x: jnp.repeat(x[:, None], length, axis=1), value)


def _pushed(history: Any, value: Any) -> Any:
    return jax.tree.map(lambda h, x: jnp.concatenate([h[:, 1:], x[:, None]], 1), history, value)


class _ObservationHistory(Wrapper):
    """Keeps the last `length` observations. An episode begins with copies of its first."""

    length: int

    def observe(self, history: Obs) -> Obs:
        """Return what the agent sees of `history`."""
        raise NotImplementedError

    def reset(self, key: Array, run: ArrayLike = 0, **options: Any) -> tuple[HistoryState, Obs]:
        inner, obs = self.env.reset(key, run, **options)
        history = _filled(obs, self.length)
        return HistoryState(inner, history), self.observe(history)

    def step(self, state: HistoryState, action: Array) -> tuple[HistoryState, Step]:
        inner, step = self.env.step(state.inner, action)
        final = _pushed(state.history, step.final_obs)
        history = where_rows(step.restarted, _filled(step.obs, self.length), final)
        step = step._replace(obs=self.observe(history), final_obs=self.observe(final))
        return HistoryState(inner, history), step


class ObservationDelay(_ObservationHistory):
    """Show each observation `steps` steps late. Until then, show the episode's first."""

    def __init__(self, env: Env, steps: int) -> None:
        super().__init__(env)
        self.length = checked_steps("steps", steps, least=0) + 1

    def observe(self, history: Obs) -> Obs:
        return jax.tree.map(lambda x: x[:, 0], history)


class FrameStack(_ObservationHistory):
    """Show the last `frames` observations, oldest first, joined along their last axis.

    A vector of size n becomes one of size frames x n, and an image gains channels. A `Discrete`
    is made one-hot first.
    """

    def __init__(self, env: Env, frames: int) -> None:
        super().__init__(env)
        self.length = checked_steps("frames", frames, least=1)

        def stacked(space: Box | Discrete) -> Box:
            box = Box(0, 1, (space.n,)) if isinstance(space, Discrete) else space
            return Box(np.tile(box.low, frames), np.tile(box.high, frames))

        self.observation_space = jax.tree.map(stacked, env.observation_space)

    def observe(self, history: Obs) -> Obs:
        def joined(space: Box | Discrete, x: Array) -> Array:
            if isinstance(space, Discrete):
                x = jax.nn.one_hot(x - space.start, space.n, dtype=jnp.float32)
            return x if x.ndim == 2 else jnp.concatenate(jnp.unstack(x, axis=1), axis=-1)

        return jax.tree.map(joined, self.env.observation_space, history)


class ActionDelay(Wrapper):
    """Apply each action `steps` steps late.

    Args:
        initial: the action applied until an episode's first arrives. By default it is the
            allowed action nearest to zero.
    """

    def __init__(self, env: Env, steps: int, initial: ArrayLike | None = None) -> None:
        super().__init__(env)
        self.length, space = checked_steps("steps", steps, least=0), env.action_space
        if isinstance(space, Discrete):
            low, high = np.int32(space.start), np.int32(space.start + space.n - 1)
        else:
            low, high = space.low, space.high  # type: ignore[assignment]
        action = np.clip(0, low, high) if initial is None else np.asarray(initial, space.dtype)
        if not ((low <= action) & (action <= high)).all():
            raise ValueError(f"initial must be an action from {low} to {high}, got {initial!r}")
        shape = (env.num_envs, self.length, *space.shape)
        self._waiting = np.broadcast_to(action.astype(space.dtype), shape)

    def reset(self, key: Array, run: ArrayLike = 0, **options: Any) -> tuple[HistoryState, Obs]:
        inner, obs = self.env.reset(key, run, **options)
        return HistoryState(inner, jnp.asarray(self._waiting)), obs

    def step(self, state: HistoryState, action: Array) -> tuple[HistoryState, Step]:
        newest = jnp.asarray(action, state.history.dtype)[:, None]
        queue = jnp.concatenate([state.history, newest], axis=1)
        inner, step = self.env.step(state.inner, queue[:, 0])
        return HistoryState(inner, where_rows(step.restarted, self._waiting, queue[:, 1:])), step

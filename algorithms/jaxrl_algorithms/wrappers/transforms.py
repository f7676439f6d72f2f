"""Wrappers that change each observation or reward by itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.env import Box, Env, EnvState, Obs, Step, check_fits, shaped_like
from jaxrl_algorithms.tuning.keys import fast_key, split_by_counting
from jaxrl_algorithms.wrappers.base import Wrapper


class TransformReward(Wrapper):
    """Replace the reward, for training. The commands score a run without this wrapper.

    Args:
        function: maps a `Step`, whose leaves are (num_envs, ...), to rewards (num_envs,).
    """

    training_only = True

    def __init__(self, env: Env, function: Callable[[Step], Array]) -> None:
        super().__init__(env)
        self.function = function

    def step(self, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        state, step = self.env.step(state, action)
        reward = jnp.asarray(self.function(step), jnp.float32)
        check_fits("the transformed rewards", Box(0, 1), reward, self.env.num_envs)
        return state, step._replace(reward=jnp.where(step.valid, reward, 0))


class TransformObservation(Wrapper):
    """Replace each observation by a function of it.

    Args:
        function: maps one observation, with no batch axis, to another.
        space: of its results. By default each is an unbounded `Box`.
    """

    def __init__(self, env: Env, function: Callable[[Obs], Obs], space: Any = None) -> None:
        super().__init__(env)
        shapes = jax.eval_shape(function, shaped_like(env.observation_space))
        unbounded = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape), shapes)
        self.function, self.observation_space = function, space or unbounded
        check_fits("a transformed observation", self.observation_space, shapes)

    def reset(self, key: Array, run: ArrayLike = 0, **options: Any) -> tuple[EnvState, Obs]:
        state, obs = self.env.reset(key, run, **options)
        return state, self._transformed(obs)

    def step(self, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        state, step = self.env.step(state, action)
        obs, final_obs = self._transformed(step.obs), self._transformed(step.final_obs)
        return state, step._replace(obs=obs, final_obs=final_obs)

    def _transformed(self, obs: Obs) -> Obs:
        result = jax.vmap(self.function)(obs)
        return jax.tree.map(lambda s, x: x.astype(s.dtype), self.observation_space, result)


class NoiseState(NamedTuple):
    inner: EnvState
    key: Array


class ObservationNoise(Wrapper):
    """Add Gaussian noise to each `Box` of the observation, afresh at every step.

    Args:
        std: the standard deviation, in the observation's units: one number, or an array that
            broadcasts against the observation.
    """

    def __init__(self, env: Env, std: ArrayLike) -> None:
        super().__init__(env)
        self.std = np.asarray(std, np.float32)
        if not (np.isfinite(self.std) & (self.std >= 0)).all():
            raise ValueError(f"std must be finite and at least 0, got {std!r}")
        shapes = [s.shape for s in jax.tree.leaves(env.observation_space) if isinstance(s, Box)]
        if not shapes:
            raise ValueError("noise needs a continuous observation, and this one is discrete")
        if any(np.broadcast_shapes(shape, self.std.shape) != shape for shape in shapes):
            raise ValueError(f"std has shape {self.std.shape}, and the observation {shapes}")
        self.observation_space = jax.tree.map(
            lambda s: Box(-np.inf, np.inf, s.shape) if isinstance(s, Box) else s,
            env.observation_space,
        )

    def reset(self, key: Array, run: ArrayLike = 0, **options: Any) -> tuple[NoiseState, Obs]:
        # The wrapped environment gets the key as it is, so it plays the same starts as unwrapped.
        inner, obs = self.env.reset(key, run, **options)
        depth = len(jax.tree.leaves(inner))  # tells this wrapper's noise from that of one inside it
        key, noise = self._draw(jax.random.fold_in(fast_key(key), 0x7015E + depth), obs)
        return NoiseState(inner, key), jax.tree.map(jnp.add, obs, noise)

    def step(self, state: NoiseState, action: Array) -> tuple[NoiseState, Step]:
        inner, step = self.env.step(state.inner, action)
        key, noise = self._draw(state.key, step.obs)
        # One draw serves both, as they are the same observation unless an episode ended.
        obs, final_obs = jax.tree.map(jnp.add, (step.obs, step.final_obs), (noise, noise))
        return NoiseState(inner, key), step._replace(obs=obs, final_obs=final_obs)

    def _draw(self, key: Array, obs: Obs) -> tuple[Array, Obs]:
        """Return the next key, and noise that is shaped like `obs`."""
        spaces, structure = jax.tree.flatten(self.observation_space)
        key, keys, _ = split_by_counting(key, len(spaces))
        draws = [
            self.std * jax.random.normal(own, x.shape, jnp.float32) if isinstance(space, Box) else 0
            for own, space, x in zip(keys, spaces, jax.tree.leaves(obs), strict=True)
        ]
        return key, jax.tree.unflatten(structure, draws)

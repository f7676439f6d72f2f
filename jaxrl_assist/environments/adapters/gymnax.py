"""gymnax environments, with true final observations and time limits told from terminations."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.env import Box, Discrete, Env, Obs, ObservationSpace
from jaxrl_algorithms.task import Batched
from jaxrl_bridges.extras import require

# Tasks that need memory: each shows only these entries of another's observation.
WITHOUT_VELOCITIES = {
    "AcrobotNoVel-v1": ("Acrobot-v1", [0, 1, 2, 3]),
    "CartPoleNoVel-v1": ("CartPole-v1", [0, 2]),
    "MountainCarContinuousNoVel-v0": ("MountainCarContinuous-v0", [0]),
    "MountainCarNoVel-v0": ("MountainCar-v0", [0]),
    "PendulumNoVel-v1": ("Pendulum-v1", [0, 1]),
}


class GymnaxTask:
    """A gymnax environment and its parameters as a `Task`.

    Args:
        visible: the entries of the observation to show; all of them if None.
    """

    def __init__(self, env: Any, params: Any, visible: list[int] | None = None) -> None:
        self.env, self.params, self.visible = env, params, visible
        with jax.ensure_compile_time_eval():
            obs, _ = jax.eval_shape(lambda: env.reset_env(jax.random.key(0), params))
            space: Any = _observation_space(env.observation_space(params), obs)
            self.action_space = _space(env.action_space(params))
        if visible is not None:
            space = Box(space.low[visible], space.high[visible])
        self.observation_space = space

    def reset(self, key: Array) -> tuple[Any, Obs]:
        obs, state = self.env.reset_env(key, self.params)
        return state, self._shown(obs)

    def step(self, key: Array, state: Any, action: Array) -> tuple[Any, Obs, Array, Array, Any]:
        obs, state, reward, terminated, _ = self.env.step_env(key, state, action, self.params)
        if not hasattr(self.env, "is_truncated"):
            # Before version 1 the flag includes the time limit: ask again with a step to spare.
            limit = self.params.max_steps_in_episode
            longer = self.params.replace(max_steps_in_episode=limit + 1)
            terminated &= (state.time < limit) | self.env.is_terminal(state, longer)
        return state, self._shown(obs), jnp.reshape(reward, ()), jnp.reshape(terminated, ()), {}

    def _shown(self, obs: Obs) -> Obs:
        if self.visible is not None:
            obs = jnp.stack([obs[i] for i in self.visible])
        return jax.tree.map(lambda s, x: jnp.asarray(x, s.dtype), self.observation_space, obs)


def names() -> list[str]:
    """The names that `make` takes."""
    return sorted([*require("gymnax", "gymnax").registered_envs, *WITHOUT_VELOCITIES])


def make(name: str, num_envs: int = 1, **options: Any) -> Env:
    """Build a batch of gymnax's environment `name`.

    Each option is a field of the environment's `EnvParams` or an argument of its constructor.
    """
    name, visible = WITHOUT_VELOCITIES.get(name, (name, None))
    gymnax = require("gymnax", "gymnax")
    env, params = gymnax.make(name)
    fields = {f.name: options.pop(f.name) for f in dataclasses.fields(params) if f.name in options}
    for field, value in fields.items():
        default = np.asarray(getattr(params, field))
        whole = field == "max_steps_in_episode"
        if (
            np.asarray(value).dtype.kind not in ("iu" if whole else "biuf")
            or np.shape(value) != default.shape
        ):
            raise ValueError(f"{name} needs a value like {default} for {field}, got {value!r}")
    if options:
        env, params = gymnax.make(name, **options)
    params = params.replace(**fields)
    return Batched(GymnaxTask(env, params, visible), num_envs, int(params.max_steps_in_episode))


def _space(space: Any) -> Box | Discrete:
    if hasattr(space, "n"):
        return Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise ValueError(f"a gymnax {type(space).__name__} space is not supported here")
    return Box(space.low, space.high, tuple(np.atleast_1d(space.shape).astype(int).tolist()))


def _observation_space(space: Any, obs: Any) -> ObservationSpace:
    """`space`, mended where it disagrees with the shape of a real observation."""
    if isinstance(obs, dict):
        return {name: _observation_space(space.spaces[name], x) for name, x in obs.items()}
    try:
        declared = _space(space)
    except ValueError:
        declared = None
    return declared if declared and declared.shape == obs.shape else Box(-np.inf, np.inf, obs.shape)

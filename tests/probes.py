"""Tiny tasks whose values and best actions are known."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_assist as ja


class Match:
    """Two steps, each rewarded for matching a cue, which is part of a dictionary observation.

    The continuous action lies in [0, 1] x [-3, -1], and should be `TARGETS[cue]`.
    """

    TARGETS = np.array([[0.25, -1.5], [0.75, -2.5]], np.float32)

    def __init__(self, discrete):
        self.discrete = discrete
        self.observation_space = {"cue": ja.Discrete(2), "time": ja.Box(0, 100, (1,))}
        self.action_space = ja.Discrete(2) if discrete else ja.Box([0, -3], [1, -1])

    def reset(self, key):
        obs = {"cue": jax.random.bernoulli(key).astype(int), "time": jnp.zeros(1)}
        return obs, obs

    def step(self, key, state, action):
        if self.discrete:
            reward = (action == state["cue"]).astype(float)
        else:
            inside = (action >= self.action_space.low) & (action <= self.action_space.high)
            miss = jnp.abs(action - jnp.asarray(self.TARGETS)[state["cue"]]).sum()
            reward = jnp.where(inside.all(), 1 - miss, jnp.nan)
        obs = {"cue": 1 - state["cue"], "time": state["time"] + 50}
        return obs, obs, reward, obs["time"][0] >= 100, {"success": reward > 0.5}


class Lossy:
    """Marks a quarter of the rows of `env` invalid, and fills them with `garbage`."""

    def __init__(self, env):
        self.env, self.num_envs = env, env.num_envs
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, key, run=0):
        state, obs = self.env.reset(key)
        return {"inner": state, "time": jnp.int32(0), "garbage": jnp.float32(0)}, obs

    def step(self, state, action):
        inner, step = self.env.step(state["inner"], action)
        # Only an episode's last step is lost, so `obs` is fresh, as the contract asks.
        lost = step.restarted & ((state["time"] // 2 + jnp.arange(self.num_envs)) % 2 == 0)
        time = jnp.where(lost[:, None], state["garbage"], step.final_obs["time"])
        step = step._replace(
            valid=~lost,
            terminated=step.terminated & ~lost,
            reward=jnp.where(lost, state["garbage"], step.reward),
            final_obs=step.final_obs | {"time": time},
        )
        return state | {"inner": inner, "time": state["time"] + 1}, step


class Constant:
    """A reward of 1 on every step. It terminates on its second step, or never."""

    observation_space = ja.Discrete(3)

    def __init__(self, discrete):
        self.action_space = ja.Discrete(2) if discrete else ja.Box(0, 1, (1,))

    def reset(self, key):
        """Observation 0 leads to 1 and then terminates; observation 2 goes on for ever."""
        obs = 2 * jax.random.bernoulli(key).astype(int)
        return obs, obs

    def step(self, key, state, action):
        obs = jnp.where(state == 0, 1, state)
        return obs, obs, 1.0, state == 1, {}

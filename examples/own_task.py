"""Register a task of your own. In this folder, every command then takes it as MODULE:NAME:

jaxrl-assist train ppo own_task:Steady --steps 5e4 --env-option tremor=0.03 --out steady
jaxrl-assist eval steady
jaxrl-assist render steady
jaxrl-assist sweep ppo own_task:Steady --vary gamma=0.5,0.9 --seeds 1 --steps 5e4 --out search
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl_assist as ja


class Steady:
    """Hold a spoon at the mouth, which is at the origin, against a tremor."""

    observation_space, action_space = ja.Box(-4, 4, (2,)), ja.Box(-0.1, 0.1, (2,))

    def __init__(self, tremor=0.01):
        self.tremor = tremor

    def reset(self, key):
        spoon = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return spoon, spoon  # state, observation

    def step(self, key, spoon, action):
        spoon = spoon + action + self.tremor * jax.random.normal(key, (2,))
        distance = jnp.linalg.norm(spoon)
        return spoon, spoon, -distance, False, {"distance": distance, "success": distance < 0.15}

    def render(self, spoon):
        y, x = np.mgrid[-1:1:128j, -1:1:128j]
        return 255 * np.dstack(3 * [np.hypot(x - float(spoon[0]), y - float(spoon[1])) > 0.05])


ja.register("Steady", lambda num_envs, **options: ja.Batched(Steady(**options), num_envs, 30))

"""Write a task for one environment; `Batched` adds the batch, the time limit and the resets."""

import jax
import jax.numpy as jnp

import jaxrl_assist as ja


class Reach:
    """Move a point on a table to a cup."""

    observation_space = ja.Box(-4, 4, (2,))  # the way from the point to the cup
    action_space = ja.Box(-0.1, 0.1, (2,))

    def reset(self, key):
        offset = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return offset, offset  # state, observation

    def step(self, key, offset, action):
        offset = offset - action
        distance = jnp.linalg.norm(offset)
        arrived = distance < 0.05
        return offset, offset, -distance, arrived, {"success": arrived}


env = ja.Batched(Reach(), num_envs=32, time_limit=30)
run = ja.train(ja.ppo(env, ja.PPOConfig(rollout_steps=32, epochs=4)), steps=50_000)
scores = ja.evaluate(run.policy(), env, episodes=100).summary()
print(scores)
assert scores["success_rate"] > 0.9

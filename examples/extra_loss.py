"""PPO with one more term in its loss, which keeps the policy's mean action small."""

import jax.numpy as jnp

import jaxrl_assist as ja


class GentleConfig(ja.PPOConfig):
    effort_weight: float = 0.0


class GentlePPO(ja.parts.PPO):
    config_class = GentleConfig

    def policy_loss(self, params, policy, batch, config):
        loss, metrics = super().policy_loss(params, policy, batch, config)
        effort = jnp.mean(batch.weight * (policy.mean**2).sum(-1))
        return loss + config.effort_weight * effort, metrics | {"effort": effort}


env = ja.make("gymnax/Pendulum-v1", num_envs=64)
config = GentleConfig(rollout_steps=64, epochs=4, gamma=0.95, learning_rate=1e-3, effort_weight=0.1)
run = ja.train(GentlePPO(env, config).agent("gentle-ppo"), steps=400_000)
rows = [row for row in run.metrics[0] if row["episodes"]]
print(f"return {rows[-1]['episode_return']:.0f}, effort {rows[-1]['effort']:.3f}")
assert rows[-1]["episode_return"] > rows[0]["episode_return"] + 500

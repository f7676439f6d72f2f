"""Bring a Flax torso and an Optax optimiser, and train them through a bridge."""

import flax.linen as nn
import optax

import jaxrl_assist as ja
from jaxrl_algorithms.networks import flatten


class Residual(nn.Module):
    """Observations (batch, ...) to features (batch, width). The algorithm adds its own head.

    A dictionary observation arrives as a dictionary, which `flatten` joins into one matrix.
    """

    @nn.compact
    def __call__(self, obs):
        x = nn.Dense(32)(flatten(obs))
        return x + nn.Dense(32)(nn.gelu(nn.LayerNorm()(x)))


with ja.make("gymnasium/CartPole-v1", num_envs=16) as env:
    agent = ja.ppo(
        env,
        ja.PPOConfig(rollout_steps=64, learning_rate=1e-3),
        actor=Residual(),
        critic=Residual(),
        optimizer=lambda rate: optax.adamw(rate, weight_decay=1e-4),
    )
    run = ja.train(agent, steps=30_000)
    score = ja.evaluate(run.policy(), env, episodes=16).mean_return
print(score)
assert score > 200

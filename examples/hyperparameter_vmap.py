"""An agent is pure functions of one state, and its floats travel in that state: `vmap` them."""

import jax
import jax.numpy as jnp

import jaxrl_assist as ja

agent = ja.ppo(ja.make("drinking", num_envs=16), ja.PPOConfig(rollout_steps=50, epochs=2))


def final_return(key, learning_rate):
    state = agent.init(key, config=agent.config.replace(learning_rate=learning_rate))
    _, metrics = agent.iterate(state, 12)
    return metrics["episode_return"][-1]


keys, rates = jax.random.split(jax.random.key(0), 2), jnp.array([1e-5, 3e-4, 1e-2])
over_seeds = jax.vmap(final_return, (0, None))
returns = jax.jit(jax.vmap(over_seeds, (None, 0)))(keys, rates).mean(axis=1)
for rate, mean in zip(rates, returns, strict=True):
    print(f"learning rate {rate:.0e}: return {mean:.1f}")
assert returns[2] > returns[0]

"""A finite MDP as an environment, for algorithms that learn from experience."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.env import Discrete
from jaxrl_algorithms.tabular.mdp import FiniteMDP
from jaxrl_algorithms.tabular.sampling import Sampler, sampler
from jaxrl_algorithms.task import Batched


def emulator(mdp: FiniteMDP, num_envs: int, episode_length: int = 200) -> Batched:
    """An `Env` that draws from `mdp`'s tables. Its observation is the state's index.

    Args:
        mdp: the model. Its discount is not used.
        num_envs: how many episodes run side by side.
        episode_length: the steps after which an episode is truncated.

    Returns:
        An environment whose observations and actions are integers of shape (num_envs,).
    """
    task = _SampledMDP(sampler(mdp), Discrete(mdp.num_states), Discrete(mdp.num_actions))
    return Batched(task, num_envs, episode_length)


@dataclass(frozen=True, eq=False)
class _SampledMDP:
    tables: Sampler
    observation_space: Discrete
    action_space: Discrete

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.int32(self.tables.first_state(jax.random.bits(key, dtype=jnp.uint32)))
        return state, state

    def step(
        self, key: Array, state: Array, action: Array
    ) -> tuple[Array, Array, Array, Array, dict[str, Array]]:
        actions = self.action_space.n
        pair = jnp.uint32(state * actions + jnp.clip(action, 0, actions - 1))
        successor, reward, ends = self.tables.step(pair, jax.random.bits(key, dtype=jnp.uint32))
        return jnp.int32(successor), jnp.int32(successor), reward, ends, {}

"""A finite MDP as an environment, for algorithms that learn from experience."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.env import Discrete
from jaxrl_algorithms.tabular.mdp import FiniteMDP, cumulative, draw
from jaxrl_algorithms.task import Batched


def emulator(mdp: FiniteMDP, num_envs: int, episode_length: int = 200) -> Batched:
    """An `Env` that draws from `mdp`'s tables. Its observation is the state's index."""
    mdp = jax.tree.map(jnp.asarray, mdp)
    task = _Tables(mdp, cumulative(mdp.start), cumulative(mdp.probabilities))
    return Batched(task, num_envs, episode_length)


@dataclass(frozen=True, eq=False)
class _Tables:
    mdp: FiniteMDP
    start_sums: Array
    sums: Array

    @property
    def observation_space(self) -> Discrete:
        return Discrete(self.mdp.num_states)

    @property
    def action_space(self) -> Discrete:
        return Discrete(self.mdp.num_actions)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = draw(self.start_sums, (), jax.random.uniform(key)).astype(jnp.int32)
        return state, state

    def step(
        self, key: Array, state: Array, action: Array
    ) -> tuple[Array, Array, Array, Array, dict[str, Array]]:
        outcome = draw(self.sums, (state, action), jax.random.uniform(key))
        state, reward, ends = self.mdp.outcome(state, action, outcome)
        return state, state, reward, ends, {}

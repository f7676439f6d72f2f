"""The library's DQN on a finite MDP, under the paper's stopping rule."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_algorithms.off_policy.dqn import DQNConfig, dqn
from jaxrl_algorithms.tabular import FiniteMDP, emulator


class DQNSolverSettings(struct.PyTreeNode, kw_only=True):
    """DQN trains in rounds, each `config.rollout_steps` long in `num_envs` emulators.

    It stops after the first round whose mean loss is under `threshold`, or after `rounds`.
    Epsilon is exp(-epsilon_decay x episodes so far), as for the tabular learners.
    """

    config: DQNConfig
    num_envs: int = struct.field(pytree_node=False)
    capacity: int = struct.field(pytree_node=False)  # the most rounds that the curves can record
    rounds: int
    epsilon_decay: float
    threshold: float


def train_dqn(mdp: FiniteMDP, key: Array, settings: DQNSolverSettings) -> dict[str, Array]:
    """One run: its `policy`, `episodes`, `steps` and `converged`, and a curve point a round."""
    config = settings.config
    agent = dqn(emulator(mdp, settings.num_envs, config.rollout_steps), config)

    def one_round(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, episodes, _, curves = carry
        epsilon = jnp.exp(-settings.epsilon_decay * episodes).astype(jnp.float32)
        explorer = state.config.replace(epsilon_start=epsilon, epsilon_end=epsilon)
        after, metrics = agent.step(state._replace(config=explorer))
        loss = jnp.where(metrics["updates"] > 0, metrics["loss"], jnp.nan)
        episodes += metrics["episodes"].astype(jnp.int32)
        point = jnp.stack([episodes, metrics["episode_return"], loss])
        return after, episodes, loss < settings.threshold, curves.at[:, state.iteration].set(point)

    curves = jnp.full((3, settings.capacity), jnp.nan)
    state, episodes, converged, curves = jax.lax.while_loop(
        lambda carry: ~carry[2] & (carry[0].iteration < settings.rounds),
        one_round,
        (agent.init(key), jnp.int32(0), jnp.array(False), curves),
    )
    return {
        "policy": agent.policy(state)(jnp.arange(mdp.num_states))[0],
        "episodes": episodes,
        "steps": state.iteration * agent.steps_per_iteration,
        "converged": converged,
        **dict(zip(("curve_episodes", "returns", "variation"), curves, strict=True)),
    }

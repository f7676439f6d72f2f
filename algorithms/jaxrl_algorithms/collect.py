"""Stepping an environment while keeping count of its episodes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.env import Env, EnvState, Obs, Step
from jaxrl_algorithms.task import where_rows
from jaxrl_algorithms.tuning.keys import standard_key


class Collector(NamedTuple):
    """The episodes in progress. Leaves but `env_state` have the leading axis `num_envs`."""

    env_state: EnvState
    obs: Obs
    carry: Any  # the actor's memory; None if it has none
    episode_return: Array
    episode_length: Array


class Transition(NamedTuple):
    """One step of each environment; `rollout` stacks them to (time, num_envs, ...)."""

    obs: Obs
    record: Any  # what the actor wants kept, such as its action before scaling
    step: Step
    episode_return: Array  # so far, this step included
    episode_length: Array

    @property
    def finished(self) -> Array:
        """Where a whole episode ended."""
        return (self.step.terminated | self.step.truncated) & self.step.valid


# (obs, carry, noise) to (action in the environment's units, carry, record)
Actor = Callable[[Obs, Any, Any], tuple[Array, Any, Any]]


def start(env: Env, key: Array, run: ArrayLike, initial_carry: Any = None) -> Collector:
    """Reset `env`. `initial_carry` is the memory of one environment at an episode's start."""
    env_state, obs = env.reset(standard_key(key), run)
    n = env.num_envs
    carry = jax.tree.map(lambda x: jnp.broadcast_to(x, (n, *x.shape)), initial_carry)
    return Collector(env_state, obs, carry, jnp.zeros(n), jnp.zeros(n, jnp.int32))


def advance(
    env: Env, actor: Actor, collector: Collector, noise: Any, initial_carry: Any = None
) -> tuple[Collector, Transition]:
    """Act once in every environment."""
    action, carry, record = actor(collector.obs, collector.carry, noise)
    env_state, step = env.step(collector.env_state, action)
    totals = (collector.episode_return + step.reward, collector.episode_length + 1)
    kept = where_rows(step.restarted, (initial_carry, 0.0, 0), (carry, *totals))
    return Collector(env_state, step.obs, *kept), Transition(collector.obs, record, step, *totals)


def rollout(
    env: Env, actor: Actor, collector: Collector, noise: Any, initial_carry: Any = None
) -> tuple[Collector, Transition]:
    """`advance` once for each row of `noise`, whose leaves have shape (time, ...)."""
    return jax.lax.scan(
        lambda collector, row: advance(env, actor, collector, row, initial_carry), collector, noise
    )


def episode_metrics(transitions: Transition) -> dict[str, Array]:
    """Means over the episodes that ended in `transitions` (NaN if none did), and counts."""
    finished, step = transitions.finished, transitions.step
    totals = {"return": transitions.episode_return, "length": transitions.episode_length}
    if "success" in step.info:
        totals["success"] = step.info["success"]
    count = finished.sum()
    means = {f"episode_{k}": jnp.where(finished, x, 0).sum() / count for k, x in totals.items()}
    return {"episodes": count, **means, "invalid_steps": (~step.valid).sum()}

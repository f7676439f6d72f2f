"""Stepping an environment, and totalling the rewards and `info` of each episode."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.env import Box, Env, EnvState, Obs, Step, check_fits, declared, shaped_like
from jaxrl_algorithms.task import where_rows
from jaxrl_algorithms.tuning.keys import standard_key

STATISTICS = ("mean", "total", "peak", "last")
# What is logged of a key of `info` that its environment declares nothing about.
USUAL_STATISTICS = {
    **dict.fromkeys(("success", "is_success", "fall", "failed"), ("last",)),
    "force_on_human": ("peak", "mean"),
    "unshaped_reward": ("total",),
}
REPEATS = "repeats"  # the key of `info` under which a step of several gives its `InfoTotals`


class InfoTotals(struct.PyTreeNode):
    """The sum, the maximum and the count of one number of `info`, over some steps."""

    total: Array
    peak: Array
    steps: Array
    logged: tuple[str, ...] = struct.field(pytree_node=False, default=())

    @classmethod
    def of(cls, step: Step, key: str) -> "InfoTotals":
        """The totals within `step`, which is several steps if an action was repeated."""
        x = step.info[key].astype(jnp.float32)
        repeats: Any = step.info.get(REPEATS)
        return (isinstance(repeats, dict) and repeats.get(key)) or cls(x, x, jnp.ones_like(x))

    def then(self, later: "InfoTotals") -> "InfoTotals":
        """The totals over these steps and the `later` ones."""
        peak = jnp.where(self.steps == 0, later.peak, jnp.maximum(self.peak, later.peak))
        return InfoTotals(self.total + later.total, peak, self.steps + later.steps, self.logged)


def info_keys(step: Step) -> list[str]:
    """The keys of `step.info` that hold one number for each environment."""
    return [
        key
        for key, x in step.info.items()
        if getattr(x, "shape", None) == step.reward.shape
        and not jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
    ]


class Collector(NamedTuple):
    """The episodes in progress. Leaves but `env_state` have the leading axis `num_envs`."""

    env_state: EnvState
    obs: Obs
    carry: Any  # the actor's memory; None if it has none
    episode_return: Array
    episode_length: Array
    info_totals: dict[str, InfoTotals]


class Transition(NamedTuple):
    """One step of each environment; `rollout` stacks them to (time, num_envs, ...)."""

    obs: Obs
    record: Any  # what the actor wants kept, such as its action before scaling
    step: Step
    episode_return: Array  # so far, this step included
    episode_length: Array
    info_totals: dict[str, InfoTotals]
    action: Any  # in the environment's units

    @property
    def finished(self) -> Array:
        """Where a whole episode ended."""
        return (self.step.terminated | self.step.truncated) & self.step.valid

    def statistic(self, name: str) -> dict[str, Array]:
        """One of `STATISTICS` for each number of `info`, over each episode so far."""
        if name == "last":
            return {key: self.step.info[key].astype(jnp.float32) for key in self.info_totals}
        if name == "mean":
            return {key: x.total / x.steps for key, x in self.info_totals.items()}
        return {key: getattr(x, name) for key, x in self.info_totals.items()}


# (obs, carry, noise) to (action in the environment's units, carry, record)
Actor = Callable[[Obs, Any, Any], tuple[Array, Any, Any]]


def logged_statistics(env: Env, key: str) -> tuple[str, ...]:
    """Which of `STATISTICS` describe the number `key` of `env`'s `info`."""
    known = USUAL_STATISTICS | dict(declared(env, "info_statistics", {}))
    chosen = tuple(known.get(key, STATISTICS[:3]))
    if not set(chosen) <= set(STATISTICS):
        raise ValueError(f"info_statistics[{key!r}] must list some of {STATISTICS}, got {chosen}")
    return chosen


def start(env: Env, key: Array, run: ArrayLike, initial_carry: Any = None) -> Collector:
    """Reset `env`, and check the shapes that it gives against its spaces.

    Args:
        run: which of a bridge's simulators to use.
        initial_carry: the actor's memory for one environment, at an episode's start.

    Returns:
        A collector at the start of `num_envs` episodes.
    """
    env_state, obs = env.reset(standard_key(key), run)
    n = env.num_envs
    check_fits("the observations of `reset`", env.observation_space, obs, n)
    _, step = jax.eval_shape(
        lambda *args: env.step(*args), env_state, shaped_like(env.action_space, n)
    )
    for name in Step._fields[:-1]:
        space = env.observation_space if name.endswith("obs") else Box(0, 1)
        check_fits(f"a step's `{name}`", space, getattr(step, name), n)
    zeros = partial(jnp.zeros, n, jnp.float32)  # an array for each, so that a state can be donated
    info_totals = {
        key: InfoTotals(zeros(), zeros(), zeros(), logged_statistics(env, key))
        for key in info_keys(step)
    }
    carry = jax.tree.map(lambda x: jnp.broadcast_to(x, (n, *x.shape)), initial_carry)
    return Collector(env_state, obs, carry, jnp.zeros(n), jnp.zeros(n, jnp.int32), info_totals)


def count_step(
    collector: Collector, action: Array, step: Step, record: Any = None
) -> tuple[Collector, Transition]:
    """Add `step` to the totals of the episodes in progress, and restart those that it ends."""
    totals = (
        collector.episode_return + step.reward,
        collector.episode_length + 1,
        {key: x.then(InfoTotals.of(step, key)) for key, x in collector.info_totals.items()},
    )
    kept = jax.tree.map(lambda x: jnp.where(step.restarted, 0, x), totals)
    following = Collector(collector.env_state, step.obs, collector.carry, *kept)
    return following, Transition(collector.obs, record, step, *totals, action)


def advance(
    env: Env, actor: Actor, collector: Collector, noise: Any, initial_carry: Any = None
) -> tuple[Collector, Transition]:
    """Act once in every environment.

    Args:
        actor: maps (obs, carry, noise) to (action, carry, what the transition should record).
        noise: handed to the actor.
        initial_carry: what the actor's memory becomes where an episode ends.

    Returns:
        The collector after the step, and a transition with leaves (num_envs, ...).
    """
    action, carry, record = actor(collector.obs, collector.carry, noise)
    env_state, step = env.step(collector.env_state, action)
    carry = where_rows(step.restarted, initial_carry, carry)
    return count_step(collector._replace(env_state=env_state, carry=carry), action, step, record)


def rollout(
    env: Env, actor: Actor, collector: Collector, noise: Any, initial_carry: Any = None
) -> tuple[Collector, Transition]:
    """`advance` once for each row of `noise`, whose leaves have shape (time, ...).

    Returns:
        The collector after the last step, and transitions with leaves (time, num_envs, ...).
    """
    return jax.lax.scan(
        lambda collector, row: advance(env, actor, collector, row, initial_carry), collector, noise
    )


def episode_metrics(transitions: Transition) -> dict[str, Array]:
    """Summarise `transitions` in scalars.

    Returns:
        Means over the episodes that ended, named `episode_*` and NaN if none did; and the counts
        `episodes`, `invalid_steps` and `nonfinite_steps`. The last counts the steps at which the
        environment answered a finite observation and action with a NaN or an infinity.
    """
    finished, step = transitions.finished, transitions.step
    totals = {"return": transitions.episode_return, "length": transitions.episode_length}
    for key, info in transitions.info_totals.items():
        for name in info.logged:
            totals[key if name == "last" else f"{name}_{key}"] = transitions.statistic(name)[key]
    count = finished.sum()
    means = {f"episode_{k}": jnp.where(finished, x, 0).sum() / count for k, x in totals.items()}

    def finite(*trees: Any) -> Array:
        rows = [x.reshape(*finished.shape, -1) for x in jax.tree.leaves(trees)]
        return jnp.stack([jnp.isfinite(x).all(-1) for x in rows]).all(0)

    nonfinite = finite(transitions.obs, transitions.action) & ~finite(step.reward, step.obs)
    counts = {"invalid_steps": (~step.valid).sum(), "nonfinite_steps": nonfinite.sum()}
    return {"episodes": count, **means, **counts}

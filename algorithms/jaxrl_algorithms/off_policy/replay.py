"""The replay buffer: one ring of n-step transitions on the device, shared by all environments.

A row is a whole transition from the moment it is written. Each of its environment's next n - 1
steps lengthens it in place, so sampling is one gather, and environments may report in any order.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.env import Discrete, Env, Obs, Step, shaped_like
from jaxrl_algorithms.networks import flatten
from jaxrl_algorithms.networks.distributions import action_size
from jaxrl_algorithms.resources import free_device_bytes
from jaxrl_algorithms.tuning.keys import random_rows


class ReplayBatch(NamedTuple):
    """Transitions of up to n steps. Every leaf has the leading axis `batch`."""

    obs: Obs
    action: Array  # integers, or (batch, size) in [-1, 1] units
    reward: Array  # the discounted sum over the steps
    discount: Array  # the weight of `next_obs`'s value: 0 where the task ended
    next_obs: Obs


class ReplayBuffer(NamedTuple):
    """The ring of transitions."""

    rows: Array  # (capacity, width): a transition's numbers side by side
    cursor: Array  # the row to be written next
    size: Array
    growing: Array  # (num_envs, n - 1) rows still short of n steps; `capacity` stands for none


def layout(env: Env) -> ReplayBatch:
    """The shape and type of one transition."""
    obs, number = shaped_like(env.observation_space), jax.ShapeDtypeStruct((), np.float32)
    space = env.action_space
    if isinstance(space, Discrete):
        return ReplayBatch(obs, shaped_like(space), number, number, obs)  # type: ignore[arg-type]
    action = jax.ShapeDtypeStruct((action_size(space),), np.float32)
    return ReplayBatch(obs, action, number, number, obs)  # type: ignore[arg-type]


def check_capacity(env: Env, capacity: int, n_steps: int) -> None:
    """Raise a ValueError if the ring is too small to work or too large for free memory."""
    if capacity < env.num_envs * n_steps:
        raise ValueError(
            f"buffer_size ({capacity}) must be at least num_envs x n_steps "
            f"({env.num_envs} x {n_steps})"
        )
    row, free = 4 * _width(layout(env)), free_device_bytes()
    if capacity * row > free:
        raise ValueError(
            f"buffer_size {capacity:,} needs {capacity * row / 1e9:.1f} GB and only "
            f"{free / 1e9:.1f} GB is free, which holds {free // row:,} transitions"
        )


def empty(shapes: ReplayBatch, num_envs: int, capacity: int, n_steps: int) -> ReplayBuffer:
    """A ring for `capacity` transitions of up to `n_steps` steps, with `shapes` from `layout`."""
    rows = jnp.zeros((capacity, _width(shapes)), jnp.float32)
    growing = jnp.full((num_envs, n_steps - 1), capacity, jnp.int32)
    return ReplayBuffer(rows, jnp.int32(0), jnp.int32(0), growing)


def add(
    replay: ReplayBuffer, env_ids: Array, obs: Obs, action: Array, step: Step, gamma: float
) -> ReplayBuffer:
    """Store the valid rows of one step of the distinct environments `env_ids` (batch,).

    Args:
        env_ids: an id of `num_envs` or more, on an invalid row, is padding.
        obs, action: what each environment showed, and what was chosen there, as in `ReplayBatch`.
        step: what came of it.
        gamma: the discount, which is applied as rewards are stored.
    """
    capacity, count = len(replay.rows), step.valid.sum(dtype=jnp.int32)
    place = replay.cursor + jnp.cumsum(step.valid, dtype=jnp.int32) - 1
    place = jnp.where(step.valid, place % capacity, capacity)
    discount = jnp.where(step.terminated, 0.0, gamma)
    fresh = flatten(ReplayBatch(obs, action, step.reward, discount, step.final_obs)).astype(
        jnp.float32
    )
    rows, growing = replay.rows, replay.growing
    if growing.size:
        # A slow environment's rows may be overwritten before it reports again.
        growing = jnp.where((growing - replay.cursor) % capacity < count, capacity, growing)
        mine = jnp.where(step.valid[:, None], growing[env_ids], capacity)
        longer = _lengthen(rows.at[mine].get(mode="clip"), fresh, flatten(obs).shape[1])
        rows = rows.at[mine].set(longer, mode="drop")
        mine = jnp.concatenate([mine[:, 1:], place[:, None]], axis=1)
        mine = jnp.where(step.restarted[:, None], capacity, mine)
        growing = growing.at[env_ids].set(mine, mode="drop")
    rows = rows.at[place].set(fresh, mode="drop")
    cursor, size = (replay.cursor + count) % capacity, jnp.minimum(replay.size + count, capacity)
    return ReplayBuffer(rows, cursor, size, growing)


def cut(replay: ReplayBuffer) -> ReplayBuffer:
    """End every transition where it stands, as the episodes in progress will not go on."""
    return replay._replace(growing=jnp.full_like(replay.growing, len(replay.rows)))


def sample(replay: ReplayBuffer, shapes: ReplayBatch, key: Array, count: int) -> ReplayBatch:
    """`count` transitions, drawn uniformly with replacement from a ring that is not empty."""
    rows = random_rows(key, replay.rows, replay.size, count)
    leaves, structure = jax.tree.flatten(shapes)
    columns = jnp.split(rows, np.cumsum([_width(leaf) for leaf in leaves])[:-1], axis=1)
    pairs = zip(columns, leaves, strict=True)
    return jax.tree.unflatten(
        structure, [x.reshape(count, *leaf.shape).astype(leaf.dtype) for x, leaf in pairs]
    )


def _lengthen(rows: Array, fresh: Array, obs_width: int) -> Array:
    """Rows (batch, n - 1, width), each followed by the one step in `fresh` (batch, width)."""
    ends = rows.shape[-1] - obs_width - np.array([2, 1, 0])
    start, reward, discount, _ = jnp.split(rows, ends, axis=-1)
    fresh = jnp.broadcast_to(fresh[:, None], rows.shape)
    _, last_reward, last_discount, next_obs = jnp.split(fresh, ends, axis=-1)
    return jnp.concatenate(
        [start, reward + discount * last_reward, discount * last_discount, next_obs], axis=-1
    )


def _width(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes))

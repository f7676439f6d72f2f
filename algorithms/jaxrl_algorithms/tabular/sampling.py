"""Draws outcomes from an MDP's tables, one at a time and without branches."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_algorithms.tabular.mdp import FiniteMDP


class Sampler(struct.PyTreeNode):
    """An MDP's tables, flat, with each distribution as `cutoff`s of its running sum.

    `bits` is a uniformly random uint32. A `pair` is state x actions + action.
    """

    outcomes: int = struct.field(pytree_node=False)
    start: Array  # (S,)
    cutoffs: Array  # (S x A x K,), as are the next three
    successors: Array
    rewards: Array
    ends: Array | None

    def first_state(self, bits: Array) -> Array:
        """A state drawn from the start distribution."""
        return _search(self.start, jnp.uint32(0), len(self.start), bits)

    def step(self, pair: Array, bits: Array) -> tuple[Array, Array, Array]:
        """The successor, the reward and whether the episode ends."""
        row = pair * self.outcomes
        index = row + _search(self.cutoffs, row, self.outcomes, bits)
        ended = jnp.array(False) if self.ends is None else entry(self.ends, index)
        return entry(self.successors, index), entry(self.rewards, index), ended


@jax.jit
def sampler(mdp: FiniteMDP) -> Sampler:
    """The tables of `mdp`, arranged for drawing samples."""
    shape = mdp.probabilities.shape
    successors = jnp.arange(shape[-1]) if mdp.successors is None else mdp.successors
    tables = jnp.uint32(successors), jnp.asarray(mdp.rewards, float), mdp.ends
    flat = jax.tree.map(lambda table: jnp.broadcast_to(table, shape).ravel(), tables)
    return Sampler(shape[-1], _cutoffs(mdp.start), _cutoffs(mdp.probabilities), *flat)


def cutoff(probability: Any) -> Array:
    """The integer that 31 random bits fall below with `probability`. Both 0 and 1 are exact."""
    return (jnp.asarray(probability) * 2.0**31).astype(jnp.uint32)


def entry(table: Array, index: Any) -> Array:
    """`table[index]` for an unsigned scalar, without the code that negative indices need."""
    return jax.lax.dynamic_slice(table, [jnp.uint32(index)], (1,))[0]


def _cutoffs(probabilities: Array) -> Array:
    # The sum is made exactly 1 at the last outcome that can happen, so none after it is drawn.
    position = jnp.arange(probabilities.shape[-1])
    last = jnp.max(jnp.where(probabilities > 0, position, 0), axis=-1, keepdims=True)
    sums = jnp.cumsum(probabilities, axis=-1)
    return cutoff(jnp.where(position >= last, 1.0, sums / sums[..., -1:])).ravel()


def _search(cutoffs: Array, first: Array, count: int, bits: Array) -> Array:
    """The outcome that `bits` draws: how many of `cutoffs[first : first + count]` it reaches."""

    def passed(offset: Any) -> Array:
        return (entry(cutoffs, first + offset) <= bits >> 1).astype(jnp.uint32)

    if count <= 4:
        return sum(map(passed, range(count - 1)), jnp.uint32(0))
    halvings = (count - 1).bit_length()

    def halve(i: Array, found: Array) -> Array:
        stride = jnp.uint32(1 << (halvings - 1)) >> i.astype(jnp.uint32)
        return found + stride * passed(jnp.minimum(found + stride, count) - 1)

    return jax.lax.fori_loop(0, halvings, halve, jnp.uint32(0))

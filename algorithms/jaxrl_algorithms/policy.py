"""The trained policy: the same call for every algorithm."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_algorithms.env import ActionSpace, Obs, ObservationSpace
from jaxrl_algorithms.normalise import encode, to_bounds


@dataclass(frozen=True, eq=False)
class Behaviour:
    """The static part of a policy.

    `act(params, features, carry)` takes encoded observations with one batch axis. It returns the
    new carry after actions that are integers (batch,), or in [-1, 1] units (batch, size).
    """

    act: Callable[[Any, Obs, Any], tuple[Array, Any]]
    observation_space: ObservationSpace
    action_space: ActionSpace


class Policy(struct.PyTreeNode):
    """A deterministic policy with its frozen normaliser and its action scaling."""

    behaviour: Behaviour = struct.field(pytree_node=False)
    params: Any
    normaliser: Any
    initial_carry: Any = None  # for one environment; None if the policy has no memory

    @jax.jit
    def __call__(self, obs: Obs, carry: Any = None) -> tuple[Array, Any]:
        """Choose actions.

        Args:
            obs: one observation, or a batch of them with any leading axes.
            carry: the memory that the last call returned; None at the start of an episode.

        Returns:
            The actions in the environment's units, with the same leading axes, and the new carry.
        """
        space = self.behaviour.observation_space
        batch = _batch_shape(space, obs)
        if carry is None:
            carry = jax.tree.map(lambda x: jnp.broadcast_to(x, batch + x.shape), self.initial_carry)
        features, carry = jax.tree.map(
            lambda x: x.reshape(-1, *x.shape[len(batch) :]),
            (encode(space, self.normaliser, obs), carry),
        )
        action, carry = self.behaviour.act(self.params, features, carry)
        action = to_bounds(self.behaviour.action_space, action)
        return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), (action, carry))


def _batch_shape(space: ObservationSpace, obs: Obs) -> tuple[int, ...]:
    wanted = jax.tree.map(lambda s: s.shape, space)
    structure: object = jax.tree.structure(obs)
    if structure == jax.tree.structure(space):
        first, leaf = jax.tree.leaves(obs)[0], jax.tree.leaves(space)[0]
        batch = first.shape[: first.ndim - len(leaf.shape)]
        if jax.tree.all(jax.tree.map(lambda x, s: x.shape == batch + s.shape, obs, space)):
            return batch
    got = jax.tree.map(jnp.shape, obs)
    raise ValueError(f"this policy takes observations of shape {wanted}, got {got}")

"""Checks that a policy fits the environment that it is about to play in."""

import logging
from typing import Any

import jax
from flax import struct
from jax import Array

from jaxrl_algorithms.env import Env, Obs
from jaxrl_algorithms.policy import Policy
from jaxrl_assist.environments.records import describe, differences
from jaxrl_assist.export.numpy_policy import NumpyPolicy
from jaxrl_assist.export.tracing import discrete_ranges
from jaxrl_assist.storage.migrations import numbered_from_zero
from jaxrl_assist.storage.policies import StoredPolicy

log = logging.getLogger(__name__)


class MatchedPolicy(struct.PyTreeNode):
    """Any policy as a pytree, which refuses to give actions of the wrong shape."""

    act: Any
    initial_carry: Any
    action_shape: tuple[int, ...] = struct.field(pytree_node=False)

    def __call__(self, obs: Obs, carry: Any, batch_axes: int = 1) -> tuple[Array, Any]:
        action, carry = self.act(obs, carry)
        if (shape := jax.numpy.shape(action)[batch_axes:]) != self.action_shape:
            raise ValueError(
                f"this policy gives actions of shape {shape}, "
                f"but the environment takes {self.action_shape}"
            )
        return action, carry


def matched(policy: Any, env: Env) -> MatchedPolicy:
    """Refuse a policy whose discrete spaces are not `env`'s, and log how else its task differs."""
    if not callable(policy):
        raise ValueError(f"{policy!r:.80} is no policy: use `run.policy()` or `load_policy(path)`")
    stored = policy.numpy if isinstance(policy, StoredPolicy) else policy
    header = stored.graph if isinstance(stored, NumpyPolicy) else {}
    if header:
        shapes = [tuple(shape) for _, shape, _ in header["observation"]]
        if shapes != (seen := [x.shape for x in jax.tree.leaves(env.observation_space)]):
            raise ValueError(f"this policy takes observations of shape {shapes}, got {seen}")
    own = discrete_ranges(policy.behaviour) if isinstance(policy, Policy) else header.get("choices")
    if own not in (None, given := discrete_ranges(env)) and len(own) == len(given):
        index = next(i for i in range(len(own)) if own[i] != given[i])
        ranges = [f"{x[0]} to {x[1]}" if x else "continuous" for x in (own[index], given[index])]
        what = "actions" if index == len(own) - 1 else "observations"
        raise ValueError(f"this policy's {what} are {ranges[0]}, but the environment's {ranges[1]}")
    if found := differences(header, describe(env)):
        log.warning("this is not the policy's own task: %s", "; ".join(found))
    act = policy if isinstance(policy, Policy | StoredPolicy) else jax.tree_util.Partial(policy)
    if header and own is None and any(ends and ends[0] for ends in given):
        act = jax.tree_util.Partial(numbered_from_zero(policy, env))
    return MatchedPolicy(act, getattr(policy, "initial_carry", None), env.action_space.shape)

"""Several policies as one: those of several agents, or of one agent at several checkpoints."""

import logging
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxrl_algorithms.policy import Policy
from jaxrl_assist.environments.records import differences
from jaxrl_assist.export.numpy_policy import FORMAT, NumpyPolicy, load
from jaxrl_assist.export.tracing import to_numpy
from jaxrl_assist.files import PathLike
from jaxrl_assist.storage.folder import find_policies, healthy
from jaxrl_assist.storage.policies import StoredPolicy

log = logging.getLogger(__name__)

MAX_MEMBERS = 100


def ensemble(members: Iterable[Policy | StoredPolicy | PathLike]) -> StoredPolicy:
    """Join policies into one that takes their mean action, or their vote if it is discrete.

    Each member keeps its own normaliser and memory. A tied vote goes to the earliest member.

    Args:
        members: policies of any algorithm, policies' files, or runs. A run stands for all its
            seeds that did not diverge.

    Returns:
        A policy, whose own environment is that of the first member.
    """
    if isinstance(members, str | os.PathLike):
        members = [members]
    policies = [policy for member in members for policy in _policies(member)]
    if not 1 <= len(policies) <= MAX_MEMBERS:
        raise ValueError(f"an ensemble has 1 to {MAX_MEMBERS} members, got {len(policies)}")
    first, action = policies[0].graph, _example_action(policies[0])
    choices = {str(policy.graph["choices"]) for policy in policies if "choices" in policy.graph}
    if len(choices) > 1 or len(set(map(_interface, policies))) > 1:
        raise ValueError("an ensemble's members must share their observations and actions")

    if found := {x for policy in policies for x in differences(policy.graph, first)}:
        log.warning("a member's task is not the first one's: %s", "; ".join(sorted(found)))

    inputs = [f"obs{i}" for i in range(len(first["observation"]))]
    graph: dict[str, Any] = {
        key: first[key] for key in ("env", "env_options", "wrappers", "choices") if key in first
    }
    graph |= {"format": FORMAT, "observation": first["observation"], "initial_carry": []}
    graph |= {"inputs": list(inputs), "operations": [], "outputs": ["action"]}
    arrays = {"count": np.array(len(policies), action.dtype)}
    proposals = [_adopt(graph, arrays, p, f"m{i}_", inputs) for i, p in enumerate(policies)]
    graph["operations"].append(["stack", proposals, {"axis": 0}, ["all"]])
    graph["operations"] += _MEAN if action.dtype.kind == "f" else _vote(len(policies))
    return StoredPolicy(NumpyPolicy(graph, arrays))


def _policies(member: Policy | StoredPolicy | PathLike) -> list[NumpyPolicy]:
    if isinstance(member, Policy):
        return [to_numpy(member)]
    if isinstance(member, StoredPolicy):
        return [member.numpy]
    return [load(path) for path in healthy(find_policies(member))]


def _example_action(policy: NumpyPolicy) -> np.ndarray:
    obs = [np.zeros(shape, dtype) for _, shape, dtype in policy.graph["observation"]]
    return np.asarray(policy.run(np, obs + (policy.initial_carry or []))[0])


def _interface(policy: NumpyPolicy) -> str:
    """The shapes and types of a policy's observation and action, as text that can be compared."""
    action = _example_action(policy)
    return str((policy.graph["observation"], action.shape, action.dtype.kind))


def _adopt(
    graph: dict[str, Any], arrays: dict[str, Any], member: NumpyPolicy, prefix: str, obs: list[str]
) -> str:
    """Add a member's operations, weights and memory under `prefix`. Return its action's name."""
    own = member.graph
    shared = dict(zip(own["inputs"], obs, strict=False))

    def renamed(names: list[str]) -> list[str]:
        return [shared.get(name, prefix + name) for name in names]

    arrays |= {prefix + name: value for name, value in member.arrays.items()}
    graph["operations"] += [
        [op, renamed(a), how, renamed(r)] for op, a, how, r in own["operations"]
    ]
    graph["initial_carry"] += renamed(own["initial_carry"])
    graph["inputs"] += renamed(own["inputs"][len(obs) :])
    action, *carry = renamed(own["outputs"])
    graph["outputs"] += carry
    return action


# Rounding could carry a mean past a bound that every member is at, hence the clamp.
_MEAN = [
    *([f"reduce_{kind}", ["all"], {"axes": [0]}, [kind]] for kind in ("sum", "min", "max")),
    ["div", ["sum", "count"], {}, ["mean"]],
    ["clamp", ["min", "mean", "max"], {}, ["action"]],
]


def _vote(count: int) -> list[Any]:
    return [
        ["reshape", ["all"], {"new_sizes": [count, 1], "dimensions": None}, ["column"]],
        ["eq", ["all", "column"], {}, ["agree"]],
        ["reduce_sum", ["agree"], {"axes": [0]}, ["votes"]],
        ["argmax", ["votes"], {"axes": [0]}, ["winner"]],
        ["dynamic_slice", ["all", "winner"], {"slice_sizes": [1]}, ["chosen"]],
        ["squeeze", ["chosen"], {"dimensions": [0]}, ["action"]],
    ]

"""Brings checkpoints and policies of an earlier release up to the present one."""

import math
import re
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl_algorithms.env import Env, Obs, renumbered

Arrays = dict[str, np.ndarray]

# Patterns of the names of format 1, with their names in format 2. The first match counts.
RENAMED_IN_2 = {
    r"state/critic_extra/(\d)$": r"state/critic/carry/\1",  # recurrent PPO
    r"state/(actor|critic)_extra/": r"state/\1_auxiliary/",  # PPG
    r"state/networks/own/(params$|optimizer_state/)": r"state/networks/temperature/\1",  # SAC
    r"state/networks/own/": "state/networks/target_actor/",  # DDPG and TD3
}


def migrate(version: int, arrays: Arrays, wanted: dict[str, Any], space: Any = None) -> Arrays:
    """The `arrays` of a checkpoint of the format `version`, as the present format has them.

    Args:
        wanted: the leaves of the state that they are for, by name.
        space: the observation space, if stored observations are wanted too.
    """
    if version == 1:
        arrays = {_renamed(name): x for name, x in arrays.items()}
        # The totals of `info` were not kept, so the episodes in progress log none.
        arrays |= {
            name: np.full(x.shape, np.nan, x.dtype)
            for name, x in wanted.items()
            if name.startswith("state/collector/info_totals/")
        }
        _count_from_start(arrays, space)
    return arrays


def numbered_from_zero(policy: Any, env: Env) -> Any:
    """Adapt a policy whose file has no `choices`: it counts every `Discrete` from 0."""

    def act(obs: Obs, carry: Any) -> tuple[Array, Any]:
        action, carry = policy(renumbered(env.observation_space, obs, -1), carry)
        return renumbered(env.action_space, action, +1), carry

    return act


def _renamed(name: str) -> str:
    pattern = next((pattern for pattern in RENAMED_IN_2 if re.match(pattern, name)), None)
    return re.sub(pattern, RENAMED_IN_2[pattern], name) if pattern else name


def _count_from_start(arrays: Arrays, space: Any) -> None:
    """Format 1 numbered each `Discrete` observation from 0, whatever its `start`."""
    column, spaces = 0, jax.tree.leaves_with_path(space)
    width = sum(math.prod(leaf.shape) for _, leaf in spaces)
    for path, leaf in spaces:
        if start := getattr(leaf, "start", 0):
            inside = "".join(f"/{part.key}" for part in path)
            for name in {f"state/collector/obs{inside}", f"state/store/obs{inside}"} & set(arrays):
                arrays[name] += start
            # A row of replay begins with an observation, and ends with the next.
            if (rows := arrays.get("state/replay/rows")) is not None:
                rows[: arrays["state/replay/size"], [column, column - width]] += start
        column += math.prod(leaf.shape)

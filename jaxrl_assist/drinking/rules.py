"""How states and actions are numbered, and what the user intends. Imports no JAX."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# A force region has the number of the action that it asks for.
DOWN, STAY, UP = 0, 1, 2
ACTIONS = ("down", "stay", "up")
REGIONS = 3
SOLVERS = ("value-iteration", "policy-iteration", "q-learning", "sarsa", "dqn")
MAX_LEVELS = 1_000_000


def check_levels(levels: int) -> None:
    """Raise a ValueError unless the cup can have this many levels."""
    if not (isinstance(levels, Integral) and 2 <= levels <= MAX_LEVELS):
        raise ValueError(f"levels must be a whole number from 2 to {MAX_LEVELS:,}, got {levels!r}")


def state_index(level: Any, region: Any) -> Any:
    """The state of a cup level and a force region."""
    return REGIONS * level + region


def next_level(level: Any, action: Any, levels: int) -> Any:
    """Where `action` takes the cup. One that would pass a limit leaves it there."""
    return np.clip(level + action - STAY, 0, levels - 1)


def intent_policy(levels: int = 10) -> np.ndarray:
    """The action that the user wants in each state.

    Args:
        levels: how many positions the cup has.

    Returns:
        (3 x levels,) integers: the action that the force region asks for, or stay at a limit.
    """
    check_levels(levels)
    level, region = np.divmod(np.arange(REGIONS * levels), REGIONS)
    return next_level(level, region, levels) - level + STAY


def as_policy(policy: ArrayLike) -> np.ndarray:
    """A copy of `policy` as integers, once it is known to hold one action for every state."""
    table = np.array(policy)
    if table.ndim != 1 or table.size % REGIONS or table.size < 2 * REGIONS:
        raise ValueError(
            f"a policy needs 3 actions for each of 2 or more levels, got {table.shape}"
        )
    if table.dtype.kind not in "iuf" or not np.isin(table, (DOWN, STAY, UP)).all():
        raise ValueError("a policy's actions must be 0 (down), 1 (stay) or 2 (up)")
    return table.astype(int)


def check_intent(policy: np.ndarray, name: str = "the policy") -> None:
    """Raise if `policy` disagrees with the user's intent in any state."""
    intended = intent_policy(len(policy) // REGIONS)
    if len(wrong := np.flatnonzero(policy != intended)):
        state = wrong[0]
        raise ValueError(
            f"{name} disagrees with the user's intent in {len(wrong)} of {len(policy)} states: at "
            f"level {state // REGIONS} in force region {state % REGIONS} it says "
            f"{ACTIONS[policy[state]]}, not {ACTIONS[intended[state]]}"
        )

"""A finite MDP as tables, and ways to build one from other formats."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

MAX_OUTCOMES = 2**28  # of all states and actions together: 3.5 GB of tables
TOLERANCE = 1e-4  # of a distribution's sum, whose terms may have been rounded


class FiniteMDP(NamedTuple):
    """S states and A actions, each with K outcomes. Unused outcomes have probability 0.

    `rewards` and `ends` may have a last axis of 1, where they do not depend on the outcome.
    The tables are NumPy or JAX arrays. A stack of MDPs of one shape can be mapped with `vmap`.
    Nothing is checked here, so the tables may be traced. Solvers divide each row by its sum.
    """

    successors: Any  # (S, A, K) integers, or None for a dense MDP, where outcome k is state k
    probabilities: Any  # (S, A, K)
    rewards: Any  # (S, A, K)
    ends: Any  # (S, A, K) booleans: this outcome ends the episode; or None if none does
    start: Any  # (S,) the distribution of an episode's first state
    discount: Any  # ()

    @property
    def num_states(self) -> int:
        return self.probabilities.shape[-3]

    @property
    def num_actions(self) -> int:
        return self.probabilities.shape[-2]


def from_matrices(
    transitions: ArrayLike | Sequence[Any],
    rewards: ArrayLike | Sequence[Any],
    discount: float,
    *,
    start: ArrayLike | None = None,
    terminal: ArrayLike | None = None,
) -> FiniteMDP:
    """An MDP from one transition matrix an action, the layout that pymdptoolbox uses.

    Args:
        transitions: an (A, S, S) array, or A SciPy sparse matrices of shape (S, S).
        rewards: (S,), (S, A), or A matrices (S, S) with a reward for each transition. Any of them
            may be sparse.
        discount: from 0 to 1.
        start: (S,) probabilities; uniform over the states that are not terminal by default.
        terminal: (S,) booleans. Entering such a state ends the episode, and its value is 0.

    Returns:
        The MDP, in NumPy. Each distribution must sum to 1 within 1e-4, and is scaled to sum to 1.
    """
    matrices: Any = transitions
    if sparse.issparse(matrices) or not hasattr(matrices, "__len__") or len(matrices) == 0:
        raise ValueError("transitions must hold one (S, S) matrix for each action")
    shapes = {np.shape(matrix) for matrix in matrices}
    actions, states = len(matrices), max(max(shapes), default=0)
    if shapes != {(states, states)} or not states:
        raise ValueError(f"transitions must be square matrices of one size, got {sorted(shapes)}")
    if any(map(sparse.issparse, matrices)):
        successors, probabilities = _padded([sparse.csr_array(matrix) for matrix in matrices])
    else:
        successors, probabilities = None, np.stack([np.asarray(x, float) for x in matrices], 1)

    table, ends = _reward_table(rewards, successors, states, actions), None
    if terminal is not None:
        terminal = np.asarray(terminal)
        if terminal.shape != (states,) or terminal.dtype != bool or terminal.all():
            raise ValueError(f"terminal must be {states} booleans, not all of them true")
        entered = terminal if successors is None else terminal[successors]
        ends = np.broadcast_to(entered | terminal[:, None, None], probabilities.shape)
        table = np.where(terminal[:, None, None], 0.0, table)
    if start is None:
        live = np.ones(states) if terminal is None else ~terminal
        start = live / live.sum()
    return _checked(FiniteMDP(successors, probabilities, table, ends, start, discount))


def from_gymnasium(env: Any, discount: float) -> FiniteMDP:
    """The MDP of a toy-text environment, from its tables `P` and `initial_state_distrib`.

    Args:
        env: a Gymnasium environment such as FrozenLake, Taxi or CliffWalking.
        discount: from 0 to 1.

    Returns:
        The MDP, in NumPy, without the environment's wrappers or time limit.
    """
    env = env.unwrapped
    if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise ValueError(f"{type(env).__name__} does not publish its transition table as `P`")
    if getattr(env, "fickle_passenger", False):
        raise ValueError("a fickle passenger is not in Taxi's transition table")
    states, actions = env.observation_space.n, env.action_space.n
    width = max(len(outcomes) for row in env.P.values() for outcomes in row.values())
    table = np.zeros((states, actions, width, 4))
    for state, action in np.ndindex(states, actions):
        outcomes = env.P[state][action]
        table[state, action, : len(outcomes)] = outcomes
    probabilities, successors, rewards, ends = np.moveaxis(table, -1, 0)
    start = env.initial_state_distrib
    return _checked(
        FiniteMDP(successors.astype(np.int32), probabilities, rewards, ends > 0, start, discount)
    )


def check_distributions(name: str, probabilities: np.ndarray) -> np.ndarray:
    """Raise a ValueError unless the last axis holds probabilities that sum to about 1.

    Args:
        name: what the message calls them.
        probabilities: (..., K).

    Returns:
        The probabilities, scaled to sum to 1.
    """
    sums = probabilities @ np.ones(probabilities.shape[-1])
    if not probabilities.min() >= 0:
        raise ValueError(f"{name} must be probabilities, got {probabilities.min()}")
    if (wrong := abs(sums - 1) > TOLERANCE).any():
        row = tuple(np.argwhere(wrong)[0].tolist())
        place = f" at {row}" if row else ""
        raise ValueError(f"{name} must sum to 1, got {sums[row]:.6g}{place}")
    return probabilities / sums[..., None]


def _reward_table(
    rewards: Any, successors: np.ndarray | None, states: int, actions: int
) -> np.ndarray:
    """(S, A, K) rewards, or (S, A, 1) where they do not depend on the outcome."""
    if isinstance(rewards, np.ndarray) and rewards.dtype == object:
        rewards = rewards.tolist()
    shapes = set(map(np.shape, rewards)) if isinstance(rewards, list | tuple) else set()
    if len(shapes) > 1:
        raise ValueError(f"rewards must have rows of one shape, got {sorted(shapes)}")
    shape = (len(rewards), *shapes.pop()) if shapes else np.shape(rewards)
    if shape in ((states,), (states, actions)):
        table = np.asarray(_dense(rewards), float)
        return np.broadcast_to(table.reshape(states, -1, 1), (states, actions, 1))
    if shape != (actions, states, states):
        raise ValueError(
            f"rewards must have shape ({states},), ({states}, {actions}) or "
            f"({actions}, {states}, {states}), got {shape}"
        )
    if successors is None:
        return np.stack([_dense(matrix) for matrix in rewards], 1).astype(float)
    matrices = (sparse.csr_array(x) if sparse.issparse(x) else np.asarray(x) for x in rewards)
    rows = np.arange(states)[:, None]
    picked = [_dense(matrix[rows, successors[:, a]]) for a, matrix in enumerate(matrices)]
    return np.stack(picked, 1).astype(float)


def _dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def _padded(matrices: list[sparse.csr_array]) -> tuple[np.ndarray, np.ndarray]:
    """The successors and probabilities, (S, A, K), where K is the longest row's length."""
    lengths = [np.diff(matrix.indptr) for matrix in matrices]
    width = max(1, *(int(length.max()) for length in lengths))
    shape = (len(lengths[0]), len(matrices), width)
    if np.prod(shape, dtype=float) > MAX_OUTCOMES:
        raise ValueError(
            f"{shape[0]:,} states by {shape[1]} actions, padded to the longest row of {width:,} "
            f"successors, pass the limit of {MAX_OUTCOMES:,} outcomes"
        )
    successors, probabilities = np.zeros(shape, np.int32), np.zeros(shape)
    for action, (matrix, length) in enumerate(zip(matrices, lengths, strict=True)):
        for table, values in ((successors, matrix.indices), (probabilities, matrix.data)):
            if matrix.nnz == shape[0] * width:
                table[:, action] = values.reshape(-1, width)
            else:
                table[:, action][np.arange(width) < length[:, None]] = values
    return successors, probabilities


def _checked(mdp: FiniteMDP) -> FiniteMDP:
    start = np.asarray(mdp.start, float)
    if start.shape != (mdp.num_states,):
        raise ValueError(f"start must have shape ({mdp.num_states},), got {start.shape}")
    start = check_distributions("start", start)
    chances = check_distributions("the transitions of each (state, action)", mdp.probabilities)
    if not np.isfinite(mdp.rewards).all():
        raise ValueError("rewards must be finite")
    if not 0 <= mdp.discount <= 1:
        raise ValueError(f"discount must be from 0 to 1, got {mdp.discount}")
    return mdp._replace(probabilities=chances, start=start, discount=np.float64(mdp.discount))

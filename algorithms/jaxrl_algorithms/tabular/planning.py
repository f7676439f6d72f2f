"""Value iteration and policy iteration: dynamic programming on a known model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.tabular.mdp import FiniteMDP

UNROLLED_OUTCOMES = 96  # of one state; above it, compiling costs more than unrolling saves


class Solution(NamedTuple):
    values: Array  # (S,)
    policy: Array  # (S,) actions
    iterations: Array  # sweeps of value iteration, or improvements of policy iteration
    converged: Array  # False if the limit on iterations came first


class Score(NamedTuple):
    value: Array  # the expected discounted return of an episode
    optimal: Array  # whether no other action would gain anything, in any state


@functools.partial(jax.jit, static_argnames="span")
def value_iteration(
    mdp: FiniteMDP, threshold: float = 1e-5, max_iterations: int = 100_000, span: bool = False
) -> Solution:
    """Sweep the Bellman optimality backup until no value changes by `threshold`.

    With `span`, stop once the changes lie within `threshold` of each other, and add the tail
    that they imply. That bounds the error as well, and is far sooner where states mix quickly.
    """
    backup = _backup(mdp)
    values, sweeps, converged = _fixed_point(
        mdp, lambda v: _best(backup(v)), jnp.zeros(mdp.num_states), threshold, max_iterations, span
    )
    return Solution(values, _greedy(backup(values)), sweeps, converged)


@jax.jit
def policy_iteration(
    mdp: FiniteMDP, threshold: float = 1e-5, max_iterations: int = 1_000
) -> Solution:
    """Evaluate the policy to `threshold` and improve it, until it no longer changes."""
    backup = _backup(mdp)

    def improve(carry: tuple[Solution, Array]) -> tuple[Solution, Array]:
        old, _ = carry
        values, _, evaluated = _evaluate(mdp, old.policy, old.values, threshold)
        q = backup(values)
        # Tied actions would otherwise take turns for ever, on the errors of the evaluation.
        better = _best(q) - _chosen(q, old.policy) > _resolvable(threshold, values)
        policy, stable = jnp.where(better, _greedy(q), old.policy), ~better.any()
        return Solution(values, policy, old.iterations + 1, stable & evaluated), stable

    states, no = mdp.num_states, jnp.array(False)
    first = Solution(jnp.zeros(states), jnp.zeros(states, jnp.int32), jnp.int32(0), no)
    return jax.lax.while_loop(
        lambda carry: ~carry[1] & (carry[0].iterations < max_iterations), improve, (first, no)
    )[0]


@jax.jit
def evaluate_policy(mdp: FiniteMDP, policy: ArrayLike, threshold: float = 1e-5) -> Array:
    """The discounted value, (S,), of following `policy`, (S,), from each state."""
    return _evaluate(mdp, jnp.asarray(policy), jnp.zeros(mdp.num_states), threshold)[0]


@jax.jit
def action_values(mdp: FiniteMDP, values: ArrayLike) -> Array:
    """The value, (S, A), of each action when `values`, (S,), follow it."""
    return jnp.stack(_backup(mdp)(jnp.asarray(values)), axis=-1)


@jax.jit
def score_policy(mdp: FiniteMDP, policy: ArrayLike, tolerance: float = 1e-4) -> Score:
    """Judge `policy`, (S,), on the model. A gain under `tolerance` of its largest reward is a tie.

    A gain recurs at every step, so it is set against a step's reward and not against a value.
    """
    policy, backup = jnp.asarray(policy), _backup(mdp)
    values = evaluate_policy(mdp, policy, threshold=0.0)
    q = backup(values)
    # The policy's own rewards: a huge penalty on an action that it avoids must excuse nothing.
    rewards = _chosen(backup(jnp.zeros_like(values)), policy)
    # Rounding enters both actions' sums, and the values under them.
    tie = jnp.maximum(tolerance * jnp.abs(rewards).max(), 4 * _resolvable(0.0, values))
    return Score((mdp.start * values).sum(), (_best(q) - _chosen(q, policy)).max() <= tie)


def _backup(mdp: FiniteMDP) -> Callable[[Array], list[Array]]:
    """A function from values, (S,), to each action's values: A arrays of shape (S,)."""
    _, actions, outcomes = mdp.probabilities.shape
    if mdp.rewards.shape[-1] == 1:
        rewards = mdp.rewards[..., 0]
    else:
        rewards = (mdp.probabilities * mdp.rewards).sum(axis=-1)
    weights = mdp.discount * mdp.probabilities
    if mdp.ends is not None:
        weights = jnp.where(mdp.ends, 0.0, weights)

    def look_up(values: Array, states: Array) -> Array:
        return values.at[states].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def backup(values: Array) -> list[Array]:
        if mdp.successors is None:
            return list((rewards + jnp.matmul(weights, values, precision="highest")).T)
        if actions * outcomes > UNROLLED_OUTCOMES:
            return list((rewards + (weights * look_up(values, mdp.successors)).sum(axis=-1)).T)
        # Written out, a whole sweep fuses into one pass over the tables. Reductions do not.
        return [
            rewards[:, a]
            + sum(
                weights[:, a, k] * look_up(values, mdp.successors[:, a, k]) for k in range(outcomes)
            )
            for a in range(actions)
        ]

    return backup


def _best(q: list[Array]) -> Array:
    return functools.reduce(jnp.maximum, q)


def _greedy(q: list[Array]) -> Array:
    return jnp.argmax(jnp.stack(q), axis=0).astype(jnp.int32)


def _chosen(q: list[Array], policy: Array) -> Array:
    return jnp.take_along_axis(jnp.stack(q), policy[None], axis=0)[0]


def _evaluate(
    mdp: FiniteMDP, policy: Array, values: Array, threshold: float
) -> tuple[Array, Array, Array]:
    def follow(table: Array) -> Array:
        return jnp.take_along_axis(table, policy[:, None, None], axis=1)

    backup = _backup(FiniteMDP._make((*jax.tree.map(follow, mdp[:4]), *mdp[4:])))
    return _fixed_point(mdp, lambda v: backup(v)[0], values, threshold, 100_000, span=False)


def _resolvable(threshold: float, values: Array) -> Array:
    """`threshold`, or the least change in `values` that is more than rounding."""
    return jnp.maximum(threshold, 4 * jnp.finfo(values.dtype).eps * jnp.abs(values).max())


def _fixed_point(
    mdp: FiniteMDP,
    sweep: Callable[[Array], Array],
    values: Array,
    threshold: float,
    max_sweeps: int,
    span: bool,
) -> tuple[Array, Array, Array]:
    """Apply `sweep` until the values settle. Returns them, the sweeps and whether they did."""
    # The end of an episode is one more state, whose value never changes.
    has_end = (mdp.ends is not None and mdp.ends.any()) | (mdp.discount >= 1)

    def step(carry: tuple[Array, Any, Array, Array]) -> tuple[Array, Any, Array, Array]:
        old, sweeps, _, _ = carry
        new = sweep(old)
        low, high = jnp.min(new - old), jnp.max(new - old)
        low = jnp.where(has_end, jnp.minimum(low, 0), low)
        high = jnp.where(has_end, jnp.maximum(high, 0), high)
        change = high - low if span else jnp.maximum(high, -low)
        settled = (change < _resolvable(threshold, new)) | (change == 0)
        return new, sweeps + 1, settled, (low + high) / 2

    values, sweeps, settled, drift = jax.lax.while_loop(
        lambda carry: ~carry[2] & (carry[1] < max_sweeps),
        step,
        (values, jnp.int32(0), jnp.array(False), jnp.zeros(())),
    )
    if span:
        values += jnp.where(has_end, 0.0, drift * mdp.discount / (1 - mdp.discount))
    return values, sweeps, settled

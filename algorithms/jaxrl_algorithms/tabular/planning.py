"""Value iteration and policy iteration: dynamic programming on a known model.

The public functions compute 1 - discount before `jit` rounds the discount to float32, which would
change the values by 0.1% at a discount of 0.99999.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.tabular import bellman
from jaxrl_algorithms.tabular.mdp import FiniteMDP

UNROLLED_OUTCOMES = 96  # of one state; above it, compiling costs more than unrolling saves
MAX_IMPROVEMENTS = 1_000


class Solution(NamedTuple):
    """What a planner found for an MDP with S states."""

    values: Array  # (S,)
    policy: Array  # (S,) actions
    iterations: Array  # sweeps of value iteration, or improvements of policy iteration
    converged: Array  # False if a limit came first, or if some state has no finite value


class Score(NamedTuple):
    """How good a policy is. Both fields are scalars."""

    value: Array  # the expected discounted return of an episode
    optimal: Array  # whether no other policy does better, from any state


def value_iteration(
    mdp: FiniteMDP, threshold: float = 1e-5, max_iterations: int = 100_000, span: bool = False
) -> Solution:
    """Sweep the Bellman optimality backup until no value changes by `threshold`.

    That rule proves nothing at a discount of 1, where rounding hides a change of `threshold`, or
    for a value that is no larger than its error. Policy iteration then finishes the work.

    Args:
        mdp: the model, with S states.
        threshold: the values end within threshold x discount / (1 - discount) of the exact ones.
        max_iterations: the most sweeps.
        span: stop once the changes lie within `threshold` of each other, and add the tail that
            they imply. That is far sooner where states mix quickly. It is static under `jit`.

    Returns:
        The values (S,), a policy (S,) that earns them, the sweeps and whether they converged.
    """
    _check_tolerance("threshold", threshold)
    swept, unproven = _sweep_values(mdp, threshold, max_iterations, span)
    if isinstance(unproven, jax.core.Tracer) or unproven:  # else there is no need to compile it
        return _finish(mdp, 1 - mdp.discount, swept, unproven, threshold)
    return swept


def policy_iteration(
    mdp: FiniteMDP, threshold: float = 1e-5, max_iterations: int = MAX_IMPROVEMENTS
) -> Solution:
    """Evaluate a policy and improve it, until it no longer changes.

    Args:
        mdp: the model, with S states.
        threshold: the least gain for which an action is changed, and the accuracy of each state's
            Bellman equation. Where a step's reward is under 1, it is relative to that reward.
        max_iterations: the most improvements.

    Returns:
        The values (S,), the policy (S,) that earns them, the improvements and whether they ended.
    """
    _check_tolerance("threshold", threshold)
    return _plan(mdp, 1 - mdp.discount, threshold, max_iterations)


def evaluate_policy(mdp: FiniteMDP, policy: ArrayLike, threshold: float = 1e-5) -> Array:
    """The expected discounted return of following a policy from each state.

    Args:
        mdp: the model, with S states.
        policy: (S,) actions.
        threshold: the accuracy of each state's Bellman equation, as in `policy_iteration`.

    Returns:
        (S,) values. Where rewards never end at a discount of 1, a value is infinite, or NaN if they
        have both signs. All are NaN if the horizon is too long to solve for.
    """
    _check_tolerance("threshold", threshold)
    return _evaluate(mdp, 1 - mdp.discount, _checked_policy(mdp, policy), threshold)


@jax.jit
def action_values(mdp: FiniteMDP, values: ArrayLike) -> Array:
    """Look one step ahead.

    Args:
        mdp: the model, with S states and A actions.
        values: (S,) what each state is worth after the step.

    Returns:
        (S, A): each action's expected reward, plus the discounted value that follows it.
    """
    if jnp.shape(values) != (mdp.num_states,):
        raise ValueError(f"values must have shape ({mdp.num_states},), got {jnp.shape(values)}")
    tables = bellman.bellman_tables(mdp, 1 - mdp.discount)
    ahead = jnp.where(tables.weights > 0, tables.at_successors(jnp.asarray(values)), 0)
    return (tables.rewards + (tables.weights * ahead).sum(0)).T


def score_policy(mdp: FiniteMDP, policy: ArrayLike, tolerance: float = 1e-4) -> Score:
    """Judge a policy on the model.

    Args:
        mdp: the model, with S states.
        policy: (S,) actions.
        tolerance: another action ties if it gains under this share of its own step's reward, and
            another policy if it gains under this share of each state's own value.

    Returns:
        The policy's value from the start distribution, and whether it is optimal in every state.
        A policy with a value that is not finite is never called optimal.
    """
    _check_tolerance("tolerance", tolerance)
    return _score(mdp, 1 - mdp.discount, _checked_policy(mdp, policy), tolerance)


def _check_tolerance(name: str, value: Any) -> None:
    if not isinstance(value, jax.core.Tracer) and not 0 <= value < np.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, got {value}")


def _checked_policy(mdp: FiniteMDP, policy: Any) -> Any:
    traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(policy))
    policy = jnp.asarray(policy) if traced else np.asarray(policy)
    fits = policy.shape == (mdp.num_states,) and policy.dtype.kind in "iu"
    if not (fits and (traced or 0 <= policy.min() <= policy.max() < mdp.num_actions)):
        raise ValueError(f"policy must be {mdp.num_states} integers, 0 to {mdp.num_actions - 1}")
    return policy.astype(np.int32)


@jax.jit
def _evaluate(mdp: FiniteMDP, complement: Any, policy: Array, threshold: float) -> Array:
    tables = bellman.bellman_tables(mdp, complement)
    return bellman.policy_values(tables, policy, jnp.zeros(mdp.num_states), threshold)[0]


@jax.jit
def _plan(mdp: FiniteMDP, complement: Any, threshold: float, max_iterations: int) -> Solution:
    tables = bellman.bellman_tables(mdp, complement)
    # With no discount, an arbitrary first policy may take too long to end for any float to solve.
    swept, _ = _sweep_values(mdp, threshold, 1000 * tables.undiscounted, span=False)
    first = jnp.where(tables.undiscounted, _greedy_on(tables, swept.values), 0)
    return _improve(tables, first, swept.values, threshold, max_iterations)[0]


@jax.jit
def _finish(
    mdp: FiniteMDP, complement: Any, swept: Solution, unproven: Array, threshold: float
) -> Solution:
    """Policy iteration from the result of value iteration, if that is `unproven`."""

    def finish(carry: tuple[Solution, Array]) -> tuple[Solution, Array]:
        # The barrier keeps XLA from building the tables before the loop, where it is not entered.
        model, values = jax.lax.optimization_barrier((mdp, carry[0].values))
        tables = bellman.bellman_tables(model, complement)
        most = MAX_IMPROVEMENTS * unproven
        found, _ = _improve(tables, _greedy_on(tables, values), values, threshold, most)
        return found._replace(iterations=swept.iterations), jnp.array(False)

    # Under `vmap` a `cond` would always run, while this loop runs only if some MDP needs it.
    return jax.lax.while_loop(lambda carry: carry[1], finish, (swept, unproven))[0]


@jax.jit
def _score(mdp: FiniteMDP, complement: Any, policy: Array, tolerance: float) -> Score:
    tables, zeros = bellman.bellman_tables(mdp, complement), jnp.zeros(mdp.num_states)
    best, values = _improve(tables, policy, zeros, 0.0, MAX_IMPROVEMENTS, tolerance)
    value = (mdp.start * jnp.where(mdp.start > 0, values, 0)).sum() / mdp.start.sum()
    return Score(value, best.converged)


def _greedy_on(tables: bellman.BellmanTables, values: Array) -> Array:
    gains = bellman.advantages(tables, values, jnp.zeros_like(values))[0]
    return bellman.greedy_policy(tables, gains, values)


class _Improvement(NamedTuple):
    """The carry of policy iteration."""

    solution: Solution
    next_policy: Array
    first_values: Array
    margin: Array  # a factor on the rounding error that a gain must exceed
    stop: Array


def _improve(
    tables: bellman.BellmanTables,
    policy: Array,
    guess: Array,
    threshold: float,
    max_iterations: Any,
    tolerance: float | None = None,
) -> tuple[Solution, Array]:
    """Policy iteration from `policy`. Returns the solution, and the first policy's values.

    With a `tolerance`, it stops unconverged as soon as the first policy is beaten by more.
    """
    actions, free = jnp.arange(len(tables.rewards))[:, None], bellman.free_loops(tables)
    eps = jnp.finfo(guess.dtype).eps

    def step(carry: _Improvement) -> _Improvement:
        old, policy = carry.solution, carry.next_policy
        is_first, taken = old.iterations == 0, actions == policy
        values, *parts = bellman.policy_values(tables, policy, old.values, threshold)
        gain, size, rounding = bellman.advantages(tables, *parts)
        tie = threshold * jnp.minimum(size, 1) + carry.margin * rounding
        better = ~taken & (gain > tie)
        # Unlike the rounding of a gain, the error of a value includes all that comes after it.
        error = 16 * eps * jnp.abs(parts[0]) + 2 * jnp.where(taken, rounding, 0).sum(0)
        preferences = jnp.where(taken, 0, jnp.where(better, gain, -jnp.inf))
        improved = bellman.greedy_policy(tables, preferences, parts[0])
        # With no discount, waiting for ever at no cost beats a loss, though no one step shows it.
        improved = jnp.where(free.any(0) & (parts[0] < -error), free.argmax(0), improved)

        stable, finite = (improved == policy).all(), jnp.isfinite(values).all()
        # If an improvement makes finite values endless, it has found a loop that pays for ever.
        failed = ~is_first & jnp.isfinite(old.values).all() & ~finite
        first = jnp.where(is_first, values, carry.first_values)
        if tolerance is not None:
            failed = ~finite | (gain > tolerance * size + rounding + error).any()
            failed |= (values - first > tolerance * jnp.abs(first) + error).any()
        # Tied actions could take turns for ever on rounding, so fruitless steps widen the ties.
        fruitless = ~is_first & (values - old.values <= error).all()
        margin = jnp.where(fruitless, 4 * carry.margin, 1)
        solution = Solution(values, policy, old.iterations + 1, stable & finite & ~failed)
        return _Improvement(solution, improved.astype(jnp.int32), first, margin, stable | failed)

    no = jnp.array(False)
    last = jax.lax.while_loop(
        lambda carry: ~carry.stop & (carry.solution.iterations < max_iterations),
        step,
        _Improvement(Solution(guess, policy, jnp.int32(0), no), policy, guess, jnp.ones(()), no),
    )
    return last.solution, last.first_values


@functools.partial(jax.jit, static_argnames="span")
def _sweep_values(
    mdp: FiniteMDP, threshold: float, max_sweeps: Any, span: bool
) -> tuple[Solution, Array]:
    """Plain value iteration. Also returns whether it stopped without proof of its accuracy."""
    backup, rounding = _backup(mdp), 4 * jnp.finfo(jnp.result_type(float)).eps
    # The end of an episode is one more state, whose value never changes.
    has_end = (mdp.ends is not None and mdp.ends.any()) | (mdp.discount >= 1)

    def step(carry: Any) -> Any:
        old, sweeps, *_ = carry
        new = functools.reduce(jnp.maximum, backup(old))
        low, high = jnp.min(new - old), jnp.max(new - old)
        low = jnp.where(has_end, jnp.minimum(low, 0), low)
        high = jnp.where(has_end, jnp.maximum(high, 0), high)
        change = high - low if span else jnp.maximum(high, -low)
        settled = (change < jnp.maximum(threshold, rounding * jnp.abs(new).max())) | (change == 0)
        return new, sweeps + 1, settled, change, (low + high) / 2

    values, sweeps, settled, change, drift = jax.lax.while_loop(
        lambda carry: ~carry[2] & (carry[1] < max_sweeps),
        step,
        (jnp.zeros(mdp.num_states), jnp.int32(0), jnp.array(False), jnp.zeros(()), jnp.zeros(())),
    )
    horizon = mdp.discount / (1 - mdp.discount)
    if span:
        values += jnp.where(has_end, 0.0, drift * horizon)
    policy = jnp.argmax(jnp.stack(backup(values)), axis=0).astype(jnp.int32)

    # At the default threshold, the bound on the error must be under 0.1% of each state's value.
    size = jnp.abs(values)
    accurate = (size == 0) | ((change + rounding * size) * horizon <= 100 * threshold * size)
    proven = (accurate & (rounding * size <= threshold)).all() & (mdp.discount < 1)
    proven &= (jnp.abs(_row_sums(mdp.probabilities) - 1) <= rounding).all()
    return Solution(values, policy, sweeps, settled), settled & ~proven


def _row_sums(table: Array) -> Array:
    outcomes = table.shape[-1]
    if outcomes > UNROLLED_OUTCOMES:
        return table.sum(-1)
    return functools.reduce(jnp.add, (table[..., k] for k in range(outcomes)))


def _backup(mdp: FiniteMDP) -> Callable[[Array], list[Array]]:
    """A function from values, (S,), to each action's values: A arrays of shape (S,).

    It is `action_values` arranged for speed, and takes the rows to sum to 1.
    """
    _, actions, outcomes = mdp.probabilities.shape
    if mdp.rewards.shape[-1] == 1:
        rewards = mdp.rewards[..., 0]
    else:
        rewards = (mdp.probabilities * mdp.rewards).sum(axis=-1)
    weights, gather = mdp.discount * mdp.probabilities, bellman.gather
    if mdp.ends is not None:
        weights = jnp.where(mdp.ends, 0.0, weights)

    def backup(values: Array) -> list[Array]:
        if mdp.successors is None:
            return list((rewards + jnp.matmul(weights, values, precision="highest")).T)
        if actions * outcomes > UNROLLED_OUTCOMES:
            return list((rewards + (weights * gather(values, mdp.successors)).sum(axis=-1)).T)
        # Written out, a whole sweep fuses into one pass over the tables. Reductions do not.
        return [
            rewards[:, a]
            + sum(
                weights[:, a, k] * gather(values, mdp.successors[:, a, k]) for k in range(outcomes)
            )
            for a in range(actions)
        ]

    return backup

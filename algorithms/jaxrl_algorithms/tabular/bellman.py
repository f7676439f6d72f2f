"""The Bellman equation in a form that keeps its accuracy in float32, and a policy's values.

With discounted probabilities w, and a chance of stopping c = 1 - sum(w), an action's advantage is

    r + sum(w * (V[next] - V[state])) - c * V[state].

The usual form, r + sum(w * V[next]) - V[state], subtracts two large values. Its rounding error then
acts as a reward on every step, which a discount near 1 multiplies without bound.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import lu_factor, lu_solve

from jaxrl_algorithms.tabular.mdp import FiniteMDP

MAX_FACTORED_STATES = 2048  # of a sparse MDP whose linear system may be solved as a dense one
MAX_SWEEPS, MAX_REFINEMENTS = 1_000_000, 40  # of one evaluation
UNROLLED_SUM = 16  # of one action; above it, compiling costs more than unrolling saves
ENDLESS_VALUE = -1e30  # stands for a sum that never ends, so that any way out is an improvement


class BellmanTables(NamedTuple):
    """An MDP with the state as its last axis, which is the one that a CPU vectorises."""

    successors: Array | None  # (K, A, S), or None where outcome k is state k
    weights: Array  # (K, A, S) discounted probabilities; 0 for an outcome that ends the episode
    rewards: Array  # (A, S) expected rewards
    stopping: Array  # (A, S) what the weights lack of 1, computed without a subtraction
    undiscounted: Array  # () whether the discount is 1

    def at_successors(self, x: Array) -> Array:
        """`x`, (S,), at each outcome's state. The result broadcasts to (K, A, S)."""
        return x[:, None, None] if self.successors is None else gather(x, self.successors)

    def may_enter(self, states: Array) -> Array:
        """(A, S): whether each action can lead into `states`, a mask (S,)."""
        return ((self.weights > 0) & self.at_successors(states)).any(0)


def bellman_tables(mdp: FiniteMDP, complement: Any) -> BellmanTables:
    """The tables of `mdp`, with each row scaled to sum to 1. `complement` is 1 - discount."""
    total = mdp.probabilities.sum(-1, keepdims=True)
    chances = (mdp.probabilities / jnp.where(total > 0, total, 1)).T
    ends = False if mdp.ends is None else mdp.ends.T
    ending = jnp.where(total[..., 0].T > 0, jnp.where(ends, chances, 0).sum(0), 1)
    return BellmanTables(
        successors=None if mdp.successors is None else mdp.successors.T,
        weights=jnp.where(ends, 0, mdp.discount * chances),
        rewards=(chances * mdp.rewards.T).sum(0),
        stopping=complement + mdp.discount * ending,
        undiscounted=jnp.asarray(complement <= 0),
    )


def gather(x: Array, states: Array) -> Array:
    """`x[states]`, without the code that indices out of range would need."""
    return x.at[states].get(mode="promise_in_bounds", wrap_negative_indices=False)


def sum_outcomes(x: Array) -> Array:
    """Sum over the first axis. Written out, a short sum fuses with what it adds up."""
    return x.sum(0) if len(x) > UNROLLED_SUM else functools.reduce(jnp.add, list(x))


def advantages(tables: BellmanTables, values: Array, remainder: Array) -> tuple[Array, ...]:
    """Each action's advantage when the states are worth `values + remainder`, both (S,).

    `remainder` holds the digits that do not fit in `values`.

    Returns:
        Three arrays (A, S): the advantages; the size of one step's reward, which tolerances are
        relative to; and a bound on the rounding error. None depends on a state out of reach.
    """
    rise = (tables.at_successors(values) - values) + (tables.at_successors(remainder) - remainder)
    flow, lost = tables.weights * rise, tables.stopping * values
    step_size = jnp.maximum(jnp.abs(tables.rewards), jnp.abs(lost))
    terms = step_size + sum_outcomes(jnp.abs(flow)) + 1e-6 * jnp.abs(values)
    rounding = 8 * jnp.finfo(values.dtype).eps * terms + 1e-30
    return tables.rewards - lost + sum_outcomes(flow), step_size, rounding


def policy_values(
    tables: BellmanTables, policy: Array, guess: Array, threshold: Any
) -> tuple[Array, Array, Array]:
    """Solve the Bellman equation of `policy`, (S,), from the values `guess`, (S,).

    Each state's equation is met to `threshold`, times its step's reward if that is under 1.

    Returns:
        The values to report, which are infinite or NaN where there is no finite sum, and NaN if
        none was found. Then the `values` and `remainder` for `advantages`, which are finite.
    """
    actions, states = tables.rewards.shape

    def followed(table: Array) -> Array:
        index = jnp.expand_dims(policy, range(table.ndim - 1))
        return jnp.take_along_axis(table, index, -2, mode="clip")

    chain = BellmanTables._make((*jax.tree.map(followed, tables[:-1]), tables.undiscounted))
    idle, trapped, infinity = _endless_states(chain)
    # The equation does not determine the values of those states, so they become terminal.
    fixed, fixed_value = idle | trapped, jnp.where(trapped, ENDLESS_VALUE, 0.0)
    chain = chain._replace(
        weights=jnp.where(fixed, 0, chain.weights),
        rewards=jnp.where(fixed, fixed_value, chain.rewards),
        stopping=jnp.where(fixed, 1, chain.stopping),
    )

    def refine(correction: Callable[[Array, Array], Array], limit: int, start: Any) -> Any:
        """Add corrections until every equation is met. Returns (values, remainder, residual, met).

        A state is corrected until it is well within its tolerance. At the very edge, each
        correction could unsettle a neighbour, and a long chain would take a sweep for each state.
        """

        def step(carry: Any) -> Any:
            count, (values, remainder, residual, _) = carry
            remainder += correction(residual, count)
            total = values + remainder
            remainder -= total - values
            residual, size, rounding = (x[0] for x in advantages(chain, total, remainder))
            share = jnp.abs(residual) / (threshold * jnp.minimum(size, 1) + rounding)
            residual = jnp.where(share <= 0.25, 0, residual)
            return count + 1, (total, remainder, residual, (share <= 1).all())

        def unmet(carry: Any) -> Array:
            return (carry[0] < limit) & ~carry[1][3] & (jnp.abs(carry[1][2]) > 0).any()

        return jax.lax.while_loop(unmet, step, (jnp.int32(0), start))[1]

    def sweep(residual: Array, count: Array) -> Array:
        # The first sweep only measures. An occasional half step damps a periodic chain.
        return residual * jnp.where(count % 16 == 15, 0.5, count > 0)

    def solve(residual: Array, count: Array) -> Array:
        # The barrier keeps XLA from factoring before the loop, which is often not entered.
        return _solve_linear(*jax.lax.optimization_barrier((chain, residual)))

    guess = jnp.where(fixed, fixed_value, jnp.where(jnp.isfinite(guess), guess, 0))
    start = (guess, jnp.zeros_like(guess), jnp.ones_like(guess), jnp.array(False))
    if tables.successors is None or states <= MAX_FACTORED_STATES:
        # Sweeps get about as much time as factoring the matrix would take.
        found = refine(sweep, 32 + states**2 // (32 * len(chain.weights)), start)
        solved = refine(solve, MAX_REFINEMENTS, found)
        found = jax.tree.map(lambda x, y: jnp.where(solved[3], y, x), found, solved)
    else:
        found = refine(sweep, MAX_SWEEPS, start)
    values, remainder, _, met = found
    known = met & ((policy >= 0) & (policy < actions)).all()
    return jnp.where(known, values + infinity, jnp.nan), values, remainder


def free_loops(tables: BellmanTables) -> Array:
    """(A, S): at a discount of 1, the actions after which every reward can be 0 for ever."""
    free = (tables.rewards == 0) & tables.undiscounted
    return _until_unchanged(lambda x: x & ~tables.may_enter(~x.any(0)), free, tables.undiscounted)


def greedy_policy(tables: BellmanTables, preferences: Array, values: Array) -> Array:
    """(S,): the actions with the greatest `preferences`, (A, S), that also earn `values`, (S,).

    At a discount of 1, waiting ties with moving on, and a policy that always waits earns nothing.
    So each state of positive value is linked to a positive reward, backwards from the rewards, by
    the actions that give up the least preference. A greedy policy with such links stays as it is.
    """
    regret = preferences.max(0) - preferences

    def link(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        linked, policy = carry
        leads = (tables.rewards > 0) | tables.may_enter(linked)
        cost = jnp.where(leads & ~linked & (values > 0), regret, jnp.inf)
        new = (cost.min(0) == cost.min()) & (cost.min() < jnp.inf)
        return linked | new, jnp.where(new, cost.argmin(0), policy)

    start = (jnp.zeros(len(values), bool), preferences.argmax(0))
    return _until_unchanged(link, start, tables.undiscounted)[1].astype(jnp.int32)


def _endless_states(chain: BellmanTables) -> tuple[Array, Array, Array]:
    """What a discount of 1 does to a chain, which is an MDP with one action. Each result is (S,).

    Returns:
        Which states never meet another reward; which are trapped among rewards for ever; and 0 for
        a state that cannot reach a trap, else an infinity of the rewards' sign, or NaN for both.
    """

    def can_reach(*targets: Array) -> Array:
        grow = jax.vmap(lambda x: x | chain.may_enter(x)[0])
        return _until_unchanged(grow, jnp.stack(targets), chain.undiscounted)

    gains, loses = can_reach(chain.rewards[0] > 0, chain.rewards[0] < 0)
    idle = chain.undiscounted & ~gains & ~loses
    trapped = ~can_reach(idle | (chain.stopping[0] > 0))[0]
    rises, falls = can_reach(trapped & gains, trapped & loses)
    return idle, trapped, jnp.where(rises, jnp.inf, 0) - jnp.where(falls, jnp.inf, 0)


@sequential_vmap  # so that a batch of MDPs holds one dense matrix at a time
def _solve_linear(chain: BellmanTables, rewards: Array) -> Array:
    """The values, (S,), of a chain with these `rewards`, (S,), by LU factorisation."""
    states = jnp.arange(len(rewards))
    moves = chain.weights[:, 0]
    if chain.successors is not None:
        moves = jnp.zeros((len(states),) * 2).at[chain.successors[:, 0], states].add(moves)
    moves = moves.at[states, states].set(0)
    # The transpose needs no pivoting, which would mix the scales of unrelated states.
    transposed = jnp.diag(chain.stopping[0] + moves.sum(0)) - moves
    return lu_solve(lu_factor(transposed), rewards, trans=1)


def _until_unchanged(update: Callable[[Any], Any], start: Any, needed: Array) -> Any:
    """Apply `update` until the first leaf stays the same, or not at all if it is not `needed`."""

    def step(carry: tuple[Any, Array]) -> tuple[Any, Array]:
        new = update(carry[0])
        return new, (jax.tree.leaves(new)[0] != jax.tree.leaves(carry[0])[0]).any()

    return jax.lax.while_loop(lambda carry: carry[1], step, (start, needed))[0]

"""The planners against float64 linear solves, where float32 and a discount of 1 make it hard."""

import itertools

import gymnasium
import jax
import numpy as np
import pytest

from jaxrl_algorithms import tabular
from jaxrl_algorithms.tabular import bellman
from jaxrl_assist import drinking

STATES, ACTIONS = 6, 2  # one shape for most tests, so that each solver compiles once
POLICIES = np.array(list(itertools.product(range(ACTIONS), repeat=STATES)))
LAST = np.arange(STATES) == STATES - 1
SOLVERS = [
    tabular.value_iteration,
    lambda mdp: tabular.value_iteration(mdp, span=True),
    tabular.policy_iteration,
]


def random_mdp(seed, discount):
    """Rewards from 1e-6 to 1e6 and zeros, in a graph with loops, dead ends and rare outcomes."""
    rng, shape = np.random.default_rng(seed), (ACTIONS, STATES, STATES)
    matrices = (rng.random(shape) < 0.15) * 10 ** rng.uniform(-3, 0, shape)
    matrices += np.eye(STATES)[rng.integers(STATES, size=shape[:2])]
    rewards = rng.normal(size=(STATES, ACTIONS)) * 10.0 ** rng.integers(-6, 7, (STATES, 1))
    rewards *= rng.random(rewards.shape) < 0.6
    matrices /= matrices.sum(-1, keepdims=True)
    if discount == 1:  # only a step that may end the episode pays, so no value is +infinity
        rewards = np.where(matrices[..., -1].T > 0, rewards, -abs(rewards))
    terminal = LAST & (discount == 1 or seed % 2 == 0)
    return tabular.from_matrices(matrices, rewards, discount, terminal=terminal)


def exact(mdp, policy):
    """A policy's values, and the same for the sizes of its rewards."""
    rows = np.arange(STATES), policy
    moves, rewards = (mdp.probabilities * ~mdp.ends)[rows], mdp.rewards[rows][:, 0]
    reach = np.linalg.matrix_power(np.eye(STATES) + (moves > 0), STATES) > 0
    # States that all their successors lead back to, and where no episode ends, recur for ever.
    recurs = (reach <= reach.T).all(1) & (reach @ moves.sum(1) > reach.sum(1) - 1e-9)
    recurs &= mdp.discount == 1
    visits = reach * np.linalg.inv(np.eye(STATES) - mdp.discount * moves * ~recurs[:, None])
    endless = reach @ (recurs & (rewards != 0))
    return np.where(endless, -np.inf, visits @ rewards), visits @ abs(rewards)


@pytest.mark.parametrize("discount", [0.5, 0.99, 0.9999, 0.999999, 1])
def test_what_is_called_converged_or_optimal_is_right(discount, seeds=range(25)):
    for seed in seeds:
        mdp = random_mdp(seed, discount)
        values, sizes = np.swapaxes([exact(mdp, policy) for policy in POLICIES], 0, 1)
        best, finite = values.max(0), np.isfinite(values).all(1)
        slack = 1e-3 * sizes[values.argmax(0), np.arange(STATES)] + 1e-20
        for solver in SOLVERS:
            found = jax.device_get(solver(mdp))
            if solver is tabular.policy_iteration or discount <= 0.99:
                assert found.converged == np.isfinite(best).all(), seed
            if found.converged:
                assert (abs(found.values - best) <= slack).all(), seed
                assert (best - exact(mdp, found.policy)[0] <= slack).all(), seed
        for i in [values.sum(1).argmax(), *range(seed % 7, len(POLICIES), 7)]:
            ours = np.asarray(tabular.evaluate_policy(mdp, POLICIES[i]))
            bounded = np.isfinite(values[i])
            assert (np.isfinite(ours) == bounded).all(), seed
            error = abs(ours[bounded] - values[i, bounded])
            assert (error <= 1e-4 * sizes[i, bounded] + 1e-20).all(), seed
            if tabular.score_policy(mdp, POLICIES[i]).optimal:
                assert finite[i] and (best - values[i] <= slack + 1e-3 * sizes[i]).all(), seed
            else:
                assert not finite[i] or (values[i] < best).any(), seed


def corridor(rewards, discount=1.0, wait=None):
    """Action 0 waits, or leads to the states `wait`. Action 1 moves on, to a terminal state."""
    moves = np.eye(STATES)[[wait or range(STATES), [1, 2, 3, 4, 5, 5]]]
    table = np.c_[np.zeros(STATES), [*rewards, 0]]
    return tabular.from_matrices(moves, table, discount, start=np.eye(STATES)[0], terminal=LAST)


@pytest.mark.parametrize("wait", [None, [1, 0, 1, 2, 3, 5]])
@pytest.mark.parametrize(
    ("rewards", "right"),
    [
        ([0, 0, 0, 0, 5], 5),
        ([0, 0, 0, 0, -1], 0),
        ([0, -2, 0, 0, 3e-7], 0),
        ([0, 0, 0, 0, 1e-9], 1e-9),
    ],
)
def test_with_no_discount_a_policy_waits_only_where_that_is_best(rewards, right, wait):
    mdp = corridor(rewards, wait=wait)
    for solver in SOLVERS:
        found = solver(mdp)
        score = tabular.score_policy(mdp, found.policy)
        assert found.converged and score.optimal
        np.testing.assert_allclose([found.values[0], score.value], right, rtol=1e-6)
    assert not tabular.score_policy(mdp, np.full(STATES, int(right == 0))).optimal


def test_a_reward_that_must_be_paid_back_is_not_counted():
    # Sweeps from zero settle at 1, as if the last step could always be the one that pays.
    mdp = corridor([1, -2, 0, 0, 0], wait=[0, 1, 2, 3, 4, 5])
    mdp.rewards[1, 0] = -1
    assert [float(solver(mdp).values[0]) for solver in SOLVERS] == [0, 0, 0]


@pytest.mark.parametrize("wage", [1e-8, -1e-8])
def test_rewards_that_never_end_have_an_infinite_sum(wage):
    mdp = corridor([0, 0, 0, 0, 1])
    mdp.rewards[2, 0] = wage
    values = tabular.evaluate_policy(mdp, np.array([0, 1, 0, 1, 1, 1]))
    assert values.tolist() == [0, wage * np.inf, wage * np.inf, 1, 1, 0]
    assert [bool(solver(mdp).converged) for solver in SOLVERS] == [wage < 0] * 3


def test_a_learner_does_not_wait_for_ever():
    config = tabular.TabularConfig(episodes=300, episode_length=30)
    learned = tabular.q_learning(corridor([0, 0, 0, 0, 5]), jax.random.key(0), config)
    assert learned.q[0, 0] == learned.q[0, 1] and learned.policy.tolist()[:5] == [1] * 5


def test_rows_that_sum_to_nearly_one_are_scaled():
    sixths = np.full((ACTIONS, STATES, STATES), 0.16666)
    made = tabular.from_matrices(
        sixths, np.ones(STATES), 0.99, start=sixths[0, 0], terminal=LAST & False
    )
    np.testing.assert_allclose([made.start, made.probabilities[0, 0]], 1 / 6, rtol=1e-12)
    unchecked = made._replace(probabilities=sixths.swapaxes(0, 1), start=sixths[0, 0])
    np.testing.assert_allclose([solver(unchecked).values for solver in SOLVERS], 100, atol=2e-3)
    assert tabular.score_policy(unchecked, POLICIES[0]).value == pytest.approx(100, rel=1e-5)


def test_undiscounted_frozen_lake_under_jit_and_vmap_with_sweeps_alone(monkeypatch):
    monkeypatch.setattr(bellman, "MAX_FACTORED_STATES", 0)  # as for a large MDP
    lake = tabular.from_gymnasium(gymnasium.make("FrozenLake-v1"), 1)

    def plan(discount):
        mdp = lake._replace(discount=discount)
        found = tabular.value_iteration(mdp)
        return found.converged, found.values[0], *tabular.score_policy(mdp, found.policy)

    converged, claimed, earned, optimal = jax.jit(jax.vmap(plan))(np.float32([1, 0.99]))
    assert converged.all() and optimal.all()
    np.testing.assert_allclose([claimed, earned], [[14 / 17, 0.542026]] * 2, atol=2e-5)


def test_a_long_chain_needs_no_sweep_for_each_of_its_states(monkeypatch):
    monkeypatch.setattr(bellman, "MAX_SWEEPS", 400)
    found = tabular.policy_iteration(drinking.DrinkingModel(levels=5001, discount=0.9).mdp())
    assert found.converged
    np.testing.assert_allclose(found.values, 10, rtol=1e-4)

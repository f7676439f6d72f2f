import gymnasium
import jax
import numpy as np
import pytest
from mdptoolbox import mdp as toolbox
from scipy import sparse

from jaxrl_algorithms import tabular

DISCOUNT = 0.9


def toy_text(name):
    """Our MDP, and the same as matrices with one more state in which episodes end."""
    env = gymnasium.make(max(key for key in gymnasium.registry if key.startswith(f"{name}-v")))
    states, actions = env.observation_space.n, env.action_space.n
    matrices, rewards = np.zeros((actions, states + 1, states + 1)), np.zeros((states + 1, actions))
    matrices[:, states, states] = 1
    for state, action in np.ndindex(states, actions):
        for chance, successor, reward, done in env.unwrapped.P[state][action]:
            matrices[action, state, states if done else successor] += chance
            rewards[state, action] += chance * reward
    return tabular.from_gymnasium(env, DISCOUNT), matrices, rewards


def random_mdp(states, actions, outcomes, form=np.asarray, seed=0):
    rng = np.random.default_rng(seed)
    matrices = np.zeros((actions, states, states))
    for action, state in np.ndindex(actions, states):
        np.add.at(matrices[action, state], rng.integers(states, size=outcomes), 1 / outcomes)
    rewards = rng.normal(size=(actions, states, states))
    ours = tabular.from_matrices([form(matrix) for matrix in matrices], rewards, DISCOUNT)
    return ours, matrices, rewards


CASES = {
    "FrozenLake": lambda: toy_text("FrozenLake"),
    "Taxi": lambda: toy_text("Taxi"),
    "dense": lambda: random_mdp(20, 3, 8),
    "sparse": lambda: random_mdp(40, 2, 2, sparse.coo_matrix),
    "sparse with long rows": lambda: random_mdp(60, 5, 32, sparse.csr_array),
}


@pytest.mark.parametrize("case", CASES)
def test_both_planners_agree_with_pymdptoolbox(case):
    mdp, matrices, rewards = CASES[case]()
    peer = toolbox.PolicyIteration(matrices, rewards, DISCOUNT, max_iter=30)
    peer.run()
    exact = np.array(peer.V)
    expected = rewards.T if rewards.ndim == 2 else (matrices * rewards).sum(-1)
    q, states = expected + DISCOUNT * matrices @ exact, np.arange(mdp.num_states)
    for planner in tabular.PLANNERS.values():
        solution = planner(mdp)
        assert solution.converged
        np.testing.assert_allclose(solution.values, exact[states], atol=1e-3)
        np.testing.assert_allclose(q[np.asarray(solution.policy), states], exact[states], atol=1e-3)


def test_the_span_rule_stops_sooner_at_the_same_values():
    mdp = CASES["dense"]()[0]
    plain, span = tabular.value_iteration(mdp), tabular.value_iteration(mdp, span=True)
    assert span.iterations < plain.iterations / 2
    np.testing.assert_allclose(span.values, plain.values, atol=1e-3)
    # Where every value changes alike, the tail depends on whether episodes end.
    coin = mdp._replace(rewards=mdp.rewards * 0 + 1)
    np.testing.assert_allclose(tabular.value_iteration(coin, span=True).values, 10, atol=1e-3)
    ending = coin._replace(ends=np.ones((20, 3, 1), bool))
    np.testing.assert_allclose(tabular.value_iteration(ending, span=True).values, 1, atol=1e-5)


def test_large_values_converge_and_endless_ones_say_that_they_do_not():
    mdp = CASES["dense"]()[0]
    assert tabular.value_iteration(mdp._replace(rewards=mdp.rewards * 1e6)).converged
    endless = mdp._replace(rewards=abs(mdp.rewards), discount=np.float64(1))
    assert not tabular.value_iteration(endless, max_iterations=500).converged


def test_terminal_states_are_worth_nothing_and_a_policy_is_scored_exactly():
    # Action 0 waits for a reward of 0.05; action 1 takes 1 and ends the episode.
    matrices = [[[1, 0], [0, 1]], [[0, 1], [0, 1]]]
    mdp = tabular.from_matrices(matrices, [[0.05, 1], [7, 7]], 0.9, terminal=[False, True])
    waiting, taking = (tabular.score_policy(mdp, np.array([a, 0])) for a in (0, 1))
    assert (waiting.value, bool(waiting.optimal)) == (pytest.approx(0.5, abs=1e-4), False)
    assert (taking.value, bool(taking.optimal)) == (pytest.approx(1), True)
    q = tabular.action_values(mdp, np.array([1.0, 0.0]))
    np.testing.assert_allclose(q, [[0.95, 1], [0, 0]], atol=1e-6)


@pytest.mark.parametrize("discount", [0.5, 0.999, 0.9999])
def test_a_small_loss_at_every_step_is_not_optimal_and_a_tie_is(discount):
    # Actions 0 and 1 tie by different routes, 2 earns less, and 3 is forbidden.
    matrices = np.random.default_rng(0).dirichlet(np.ones(50), (4, 50))
    mdp = tabular.from_matrices(matrices, np.tile([1, 1, 0.91, -1e6], (50, 1)), discount)
    optimal = [bool(tabular.score_policy(mdp, np.full(50, a)).optimal) for a in range(4)]
    assert optimal == [True, True, False, False]


def test_a_deep_pit_excuses_no_mistake_elsewhere():
    # Action 0 goes back, 1 goes on, and 2 falls into state 19. Reaching state 18 pays 1.
    successors = np.array([np.r_[0, 0:17, 18, 19], np.r_[1:19, 18, 19], np.r_[[19] * 18, 18, 19]])
    rewards = np.zeros((3, 20, 20))
    rewards[1, 17], rewards[:, 19] = 1, -1e9
    mdp = tabular.from_matrices(np.eye(20)[successors], rewards, 0.99)
    for planner in tabular.PLANNERS.values():
        found = planner(mdp)
        np.testing.assert_allclose(found.values[:18], 0.99 ** np.arange(18)[::-1], rtol=1e-4)
        assert found.converged and tabular.score_policy(mdp, found.policy).optimal
    assert not tabular.score_policy(mdp, np.r_[0, [1] * 19]).optimal


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_every_layout_of_rewards_is_read_whether_dense_or_sparse(form):
    _, matrices, full = random_mdp(4, 3, 2)
    each, cells = [sparse.csr_matrix(x) for x in full], np.empty(3, object)
    cells[:] = each
    moves = np.fromiter(map(form, matrices), object)
    expected = (matrices * full).sum(-1).T
    mixed = (sparse.dia_array(full[0]), full[1].tolist(), each[2].todense())
    layouts = [full, each, cells, mixed, expected, sparse.lil_array(expected), expected.tolist()]
    cases = [(x, expected) for x in layouts]
    cases += [(x, [[0], [1], [2], [3]]) for x in (range(4), sparse.coo_array(np.arange(4)))]
    for rewards, right in cases:
        mdp = tabular.from_matrices(moves, rewards, 0.5)
        assert np.allclose((mdp.probabilities * mdp.rewards).sum(-1), right)


@pytest.mark.parametrize("policy", [[0], [0, 1], [0, -1], [0.0, 0.0]])
def test_a_bad_policy_is_refused(policy):
    with pytest.raises(ValueError, match="policy must be 2 integers, 0 to 0"):
        tabular.score_policy(tabular.from_matrices([np.eye(2)], [0, 1], 0.5), policy)


def test_a_stack_of_mdps_is_solved_under_vmap():
    mdps = [random_mdp(20, 3, 8, seed=seed)[0] for seed in range(3)]
    together = jax.vmap(tabular.value_iteration)(jax.tree.map(lambda *x: np.stack(x), *mdps))
    for mdp, values in zip(mdps, np.asarray(together.values), strict=True):
        np.testing.assert_allclose(values, tabular.value_iteration(mdp).values, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": [[[0.5, 0.4], [0, 1]]]}, r"sum to 1, got 0.9 at \(0, 0\)"),
        ({"transitions": [[[1.5, -0.5], [0, 1]]]}, "must be probabilities"),
        ({"transitions": [[[np.nan, 1], [0, 1]]]}, "must be probabilities"),
        ({"transitions": np.eye(2)}, "square matrices"),
        ({"transitions": sparse.eye(2)}, "for each action"),
        ({"rewards": [1, 2, 3]}, "rewards must have shape"),
        ({"rewards": [sparse.eye(2), sparse.eye(3)]}, "rows of one shape"),
        ({"rewards": [1, np.inf]}, "finite"),
        ({"discount": 1.1}, "discount"),
        ({"start": [1]}, "start"),
        ({"terminal": [1]}, "booleans"),
    ],
)
def test_bad_tables_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        tabular.from_matrices(
            **{"transitions": [np.eye(2)], "rewards": [0, 1], "discount": 0.5} | change
        )


def test_what_cannot_become_tables_is_refused():
    with pytest.raises(ValueError, match="does not publish"):
        tabular.from_gymnasium(gymnasium.make("CartPole-v1"), 0.9)
    one_full_row = sparse.vstack([np.full((1, 20_000), 1 / 20_000), sparse.eye(19_999, 20_000)])
    with pytest.raises(ValueError, match="longest row of 20,000"):
        tabular.from_matrices([one_full_row], np.zeros(20_000), 0.9)

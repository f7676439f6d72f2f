import re

import gymnasium
import jax
import numpy as np
import pytest

from jaxrl_algorithms import tabular
from jaxrl_algorithms.tabular import TabularConfig
from jaxrl_algorithms.tabular.learning import BATCH, faster_together
from jaxrl_algorithms.tabular.sampling import sampler

KEY = jax.random.key(0)
STEADY = TabularConfig(
    episodes=3000, episode_length=50, learning_rate_decay=0.1, epsilon_start=0.4, epsilon_end=0.4
)


@pytest.fixture(scope="module")
def mdp():
    """Dense, with enough actions and outcomes for the searches to be loops."""
    rng = np.random.default_rng(0)
    matrices, rewards = rng.dirichlet(np.ones(6), (9, 6)), rng.normal(size=(6, 9))
    return tabular.from_matrices(matrices, rewards, 0.7, terminal=np.arange(6) == 5)


@pytest.mark.parametrize(("name", "epsilon"), [("q-learning", 0.0), ("sarsa", 0.4)])
def test_each_learner_reaches_the_values_of_its_own_target_policy(mdp, name, epsilon):
    q = np.zeros((6, 9))
    for _ in range(100):
        ahead = (1 - epsilon) * q.max(-1) + epsilon * q.mean(-1)
        q = mdp.rewards[..., 0] + 0.7 * (mdp.probabilities * ~mdp.ends) @ ahead
    learned = tabular.LEARNERS[name](mdp, KEY, STEADY.replace(learning_rate_decay=0.02))
    assert np.abs(learned.q - q).mean() < 0.1
    assert not learned.converged and learned.episodes == 3000


def test_the_rule_stops_after_enough_quiet_episodes_in_a_row(mdp):
    learned = tabular.q_learning(mdp, KEY, STEADY.replace(threshold=0.1, patience=3.0))
    episodes, variation = int(learned.episodes), np.asarray(learned.variation)
    quiet = np.convolve(variation[:episodes] < 0.1, np.ones(3), "valid") == 3
    assert learned.converged and quiet[-1] and not quiet[:-1].any()
    assert np.isnan(variation[episodes:]).all() and np.isnan(np.asarray(learned.returns)[-1])


def test_runs_in_one_batch_learn_what_they_would_alone(mdp):
    endless, keys = mdp._replace(ends=None), jax.random.split(KEY, BATCH)
    config = STEADY.replace(episodes=40, learning_rate_decay=2.0, threshold=0.1)
    assert faster_together(endless, BATCH)
    batch = jax.device_get(jax.vmap(lambda key: tabular.sarsa(endless, key, config))(keys))
    assert batch.episodes.min() < batch.episodes.max()
    for run in (batch.episodes.argmin(), batch.episodes.argmax()):
        for alone, beside in zip(tabular.sarsa(endless, keys[run], config), batch, strict=True):
            np.testing.assert_allclose(alone, beside[run], atol=1e-4)


def test_a_truncated_episode_bootstraps_and_counts_its_steps():
    loop = tabular.from_matrices([[[1]]], [1], 0.5)
    config = TabularConfig(episodes=2, episode_length=2, learning_rate=1, learning_rate_decay=0)
    learned = jax.device_get(tabular.sarsa(loop, KEY, config))
    assert (learned.q.item(), learned.steps) == (1.875, 4)
    assert (learned.returns.tolist(), learned.variation.tolist()) == ([2, 2], [1, 0.25])


def test_the_defaults_learn_frozen_lake_in_a_loop_that_is_one_kernel():
    lake = tabular.from_gymnasium(gymnasium.make("FrozenLake-v1"), 0.99)

    def values(keys):
        policies = jax.vmap(lambda key: tabular.q_learning(lake, key).policy)(keys)
        return jax.lax.map(lambda policy: tabular.score_policy(lake, policy).value, policies)

    keys = jax.random.split(KEY, 5)
    compiled = jax.jit(values).lower(keys).compile()
    assert np.median(compiled(keys)) > 0.52  # the best possible is 0.542
    if jax.default_backend() == "cpu":
        # Otherwise it still learns, but a hundred times slower.
        assert re.search(r"f32\[64\].* call\(.*xla_cpu_small_call", compiled.as_text())


@pytest.mark.parametrize("chances", [[0, 0.25, 0.75, 0], [0, 0.1, 0, 0.2, 0.3, 0.4, 0]])
def test_draws_follow_the_tables_and_never_pick_the_impossible(chances):
    count = len(chances)
    mdp = tabular.from_matrices([[chances] * count], np.zeros(count), 0.5, start=chances)

    @jax.jit
    @jax.vmap
    def draws(bits):
        return sampler(mdp).first_state(bits), sampler(mdp).step(np.uint32(1), bits)[0]

    for drawn in draws(np.linspace(0, 2**32 - 1, 1000).astype(np.uint32)):
        shares = np.bincount(drawn, minlength=count) / 1000
        np.testing.assert_allclose(shares, chances, rtol=0.02)


def test_a_bad_setting_is_named(mdp):
    with pytest.raises(ValueError, match="learning_rate must be a number, from 0 to 1"):
        tabular.sarsa(mdp, KEY, TabularConfig(learning_rate=2.0))


def test_learning_planning_and_emulating_work_in_64_bit_mode(mdp):
    with jax.enable_x64():
        env = tabular.emulator(mdp, 2)
        state, obs = jax.eval_shape(env.reset, KEY)
        assert jax.eval_shape(env.step, state, obs)[0] == state
        learned = jax.eval_shape(lambda: tabular.sarsa(mdp, KEY, STEADY))
        planned = jax.eval_shape(tabular.value_iteration, mdp)
        score = jax.eval_shape(tabular.score_policy, mdp, learned.policy)
    assert learned.q.dtype == planned.values.dtype == score.value.dtype == np.float64

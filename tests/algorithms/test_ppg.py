import chex
import jax
import numpy as np
import pytest

from jaxrl_algorithms.on_policy.ppg import PPGConfig, ppg
from jaxrl_algorithms.task import Batched
from jaxrl_algorithms.tuning import parallel
from tests.probes import Constant

CONFIG = PPGConfig(
    rollout_steps=8,
    minibatches=2,
    value_epochs=2,
    policy_iterations=3,
    auxiliary_minibatches=4,
    auxiliary_epochs=5,
    auxiliary_learning_rate=0.01,
    learning_rate=0.01,
    hidden=(8,),
    gamma=0.5,
    normalise_rewards=False,
)


@pytest.fixture(scope="module")
def history():
    """A function from floats to the (state, metrics) after each of 30 iterations."""
    agent = ppg(Batched(Constant(discrete=True), 8, time_limit=2), CONFIG)
    init = parallel.jit(agent.init, once=True)

    def run(**floats):
        steps = [(init(jax.random.key(0), 0, CONFIG.replace(**floats)), None)]
        for _ in range(30):
            steps.append(agent.step(steps[-1][0]))
        return steps[1:]

    return run


def test_each_phase_has_its_own_optimiser_and_number_of_steps(history):
    def count(learner):
        return int(learner.optimizer_state[1][0].count)

    for iteration, (state, _) in enumerate(history()[:7], 1):
        assert (count(state.actor), count(state.critic)) == (2 * iteration, 4 * iteration)
        assert (
            count(state.actor_auxiliary)
            == count(state.critic_auxiliary)
            == iteration // 3 * 5 * 3 * 4
        )


def test_the_store_holds_the_latest_rollouts_in_turn(history):
    stores = [state.store.value for state, _ in history()[:4]]
    assert [np.any(store, axis=1).sum() for store in stores] == [1, 2, 3, 3]
    assert list(np.any(stores[3] != stores[2], axis=1)) == [True, False, False]


def test_only_the_auxiliary_phase_trains_the_value_head(history):
    steps = history()
    chex.assert_trees_all_equal(steps[0][0].actor_auxiliary, steps[1][0].actor_auxiliary)
    assert steps[1][1]["auxiliary_head_loss"] == 0
    assert steps[-1][1]["auxiliary_head_loss"] < min(1e-3, steps[2][1]["auxiliary_head_loss"] / 10)
    assert steps[-1][1]["auxiliary_value_loss"] < 1e-3


def test_the_cloning_term_holds_the_policy_to_its_frozen_reference(history):
    free, held = (history(clone_weight=weight)[2][1]["clone_kl"] for weight in (0.0, 100.0))
    assert held < free / 10
    assert history(auxiliary_learning_rate=0.0)[2][1]["clone_kl"] == pytest.approx(0, abs=1e-6)

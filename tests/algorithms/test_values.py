"""Critics learn known values: nothing after a termination, and a bootstrap at a time limit."""

import jax
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_algorithms.networks import MLP, Network, ValueHead
from jaxrl_assist.algorithms import algorithm
from tests.probes import Constant

VALUES = [1.5, 1.0, 2.0]  # of Constant's observations, at a discount of one half
COMMON = {"gamma": 0.5, "hidden": (16,), "learning_rate": 0.01, "rollout_steps": 16}


def learn(name, **fields):
    factory, config_class = algorithm(name)
    env = ja.Batched(Constant(discrete=name != "td3"), 16, time_limit=2)
    agent = factory(env, config_class(**COMMON, **fields))
    return jax.jit(lambda key: agent.iterate(agent.init(key), 60))(jax.random.key(0))


def test_the_on_policy_critic():
    state, _ = learn("ppo", normalise_rewards=False, epochs=4, minibatches=2)
    values = Network(MLP((16,)), ValueHead()).apply(state.critic.params, np.eye(3))
    np.testing.assert_allclose(values, VALUES, atol=0.03)


@pytest.mark.parametrize("name", ["dqn", "td3"])
def test_the_off_policy_critics(name):
    own = {"target_period": 10} if name == "dqn" else {"tau": 0.2}
    _, metrics = learn(name, buffer_size=4096, learning_starts=256, updates_per_step=1 / 16, **own)
    assert metrics["value"][-1] == pytest.approx(np.dot(VALUES, [0.25, 0.25, 0.5]), abs=0.05)

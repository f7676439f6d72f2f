"""With `episodic`, the critic sees how far an episode has got, and the policy does not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_algorithms.networks import MLP, Network, ValueHead
from jaxrl_algorithms.normalise import encode
from jaxrl_algorithms.on_policy.progress import SPACE
from jaxrl_assist.algorithms import algorithm
from jaxrl_assist.export.tracing import to_numpy
from tests.probes import Match

COMMON = {"episodic": True, "gamma": 1.0, "hidden": (16,), "normalise_rewards": False}
COMMON |= {"rollout_steps": 8, "epochs": 4, "minibatches": 2, "learning_rate": 0.02}
COMMON |= {"schedule": "linear", "schedule_steps": 60 * 8 * 128.0}
OWN = {
    "ppo": {},
    "ppg": {"value_epochs": 4, "policy_iterations": 4, "auxiliary_epochs": 1},
    "recurrent-ppo": {"memory_size": 8, "sequence_length": 4, "refresh_carries": True},
}


class Prize:
    """Each step has an even chance of a prize that can be won once. Nothing shows it."""

    observation_space = action_space = ja.Box(-1, 1, (1,))

    def reset(self, key):
        return jnp.bool_(False), jnp.zeros(1)

    def step(self, key, won, action):
        wins = jax.random.bernoulli(key) & ~won
        return won | wins, jnp.zeros(1), wins.astype(float), False, {}


@pytest.mark.parametrize("name", OWN)
def test_the_critic_knows_what_is_left_to_win(name):
    factory, config_class = algorithm(name)
    agent = factory(ja.Batched(Prize(), 128, time_limit=3), config_class(**COMMON, **OWN[name]))
    state, metrics = jax.jit(lambda key: agent.iterate(agent.init(key), 60))(jax.random.key(0))
    assert metrics["episode_return"].mean() == pytest.approx(7 / 8, abs=0.02)
    # Only luck is left unexplained. A critic that saw no progress would have twice this loss.
    assert metrics["value_loss"][-5:].mean() < 0.045
    if name != "recurrent-ppo":
        progress = encode(SPACE, state.progress, np.float32([[0, 0], [1, 0], [2, 0], [1, 1]]))
        features = np.hstack([np.zeros((4, 1)), progress])
        values = Network(MLP((16,)), ValueHead()).apply(state.critic.params, features)
        np.testing.assert_allclose(values, [7 / 8, 3 / 4, 1 / 2, 0], atol=0.05)
    policy, obs = agent.policy(state), np.zeros((2, 1), np.float32)
    np.testing.assert_allclose(to_numpy(policy)(obs)[0], policy(obs)[0], atol=1e-5)


def test_it_needs_a_vector():
    with pytest.raises(ValueError, match="episodic needs an observation that is one vector"):
        ja.ppo(ja.Batched(Match(discrete=True), 8, 10), ja.PPOConfig(episodic=True))

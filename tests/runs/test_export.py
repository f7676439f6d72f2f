import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_algorithms.policy import Behaviour
from jaxrl_assist.export.tracing import to_numpy

IMAGE, ACTION = ja.Box(0, 1, (9, 8, 2)), ja.Box(-9, 9, (3,))


def pixels(x):
    x = nn.max_pool(nn.relu(nn.Conv(4, (3, 2), strides=(2, 1))(x)), (2, 2))
    return nn.avg_pool(nn.elu(nn.Conv(3, (2, 2), padding="VALID")(x)), (1, 2))


def attention(x):
    tokens = nn.RMSNorm()(x.reshape(len(x), 9, 16))
    return nn.softplus(nn.MultiHeadAttention(2)(tokens)[:, ::-1]).mean(1)


def odds_and_ends(x):
    a, b = jnp.split(nn.silu(x[:, 1:7:2, 0]), 2, -1)
    return jnp.stack([nn.leaky_relu(a - b), jnp.tile(jnp.sin(b[:, :1]), (1, 3, 1)) ** 3], -1)


def policy_of(body):
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(3)(body(x).reshape(len(x), -1))

    params = jax.jit(Net().init)(jax.random.key(0), np.zeros((1, *IMAGE.shape)))
    return ja.Policy(Behaviour(lambda p, x, c: (Net().apply(p, x), c), IMAGE, ACTION), params, None)


@pytest.mark.parametrize("body", [pixels, attention, odds_and_ends])
def test_own_networks_act_the_same_in_numpy_and_from_a_file(body, tmp_path):
    policy, obs = policy_of(body), np.random.default_rng(0).uniform(size=(2, *IMAGE.shape))
    expected, _ = policy(obs)
    stored = ja.load_policy(ja.export_policy(policy, tmp_path / "export"))
    np.testing.assert_allclose(stored(obs)[0], expected, atol=1e-4)
    np.testing.assert_allclose(stored.numpy(obs[1])[0], expected[1], atol=1e-4)
    assert stored.numpy(obs)[0].dtype == np.float32


def test_a_policy_that_went_through_jax_can_be_stored_again(tmp_path):
    stored = ja.load_policy(ja.export_policy(policy_of(jnp.tanh), tmp_path / "first"))
    again = ja.load_policy(ja.export_policy(jax.device_put(stored), tmp_path / "second"))
    obs = np.ones(IMAGE.shape)
    np.testing.assert_array_equal(again.numpy(obs)[0], stored.numpy(obs)[0])


def test_kept_policies_are_of_the_step_and_the_agent_that_were_asked_for(tmp_path):
    env = ja.make("drinking", levels=2)
    config = ja.DQNConfig(hidden=(), buffer_size=64, learning_starts=8, rollout_steps=4)
    agent, options = ja.dqn(env, config), {"resume": True, "progress": False}
    files = ja.train_checkpoints(agent, 24, 2, tmp_path, **options)
    assert [ja.load_policy(file).numpy.graph["steps"] for file in files[0]] == [12, 24]
    assert ja.train_checkpoints(agent, 24, 2, tmp_path, **options) == files
    with pytest.raises(ValueError, match="passed step 8"):
        ja.train_checkpoints(agent, 24, 3, tmp_path, **options)
    settings = tmp_path / "run.json"
    settings.write_text(settings.read_text().replace('"gamma": 0.99', '"gamma": 0.5'))
    with pytest.raises(ValueError, match="its gamma"):
        ja.train_checkpoints(agent, 24, 2, tmp_path, **options)


def test_what_cannot_be_exported_or_acted_on_is_named():
    with pytest.raises(ValueError, match="no twin of its `sort`"):
        to_numpy(policy_of(jnp.sort))
    with pytest.raises(ValueError, match="conv_general_dilated"):
        to_numpy(policy_of(lambda x: nn.Conv(2, (2, 2), kernel_dilation=2)(x)))
    policy = policy_of(jnp.tanh)
    for actor in (policy, to_numpy(policy)):
        with pytest.raises(ValueError, match=r"shape \(9, 8, 2\), got \(9, 8\)"):
            actor(np.zeros((9, 8)))
    with pytest.raises(ValueError, match="NaN"):
        to_numpy(policy)(np.full(IMAGE.shape, np.nan))

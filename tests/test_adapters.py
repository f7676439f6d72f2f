"""The adapters against the real libraries."""

import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_algorithms.env import shaped_like
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist.environments.adapters import brax, gymnax

pytestmark = pytest.mark.filterwarnings("ignore")  # both libraries warn of their own code


def needs(module):
    """An extra that is installed but cannot be imported is a failure, not a skip."""
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"the {module} extra is not installed")
    return importlib.import_module(module)


def play(env, action, steps):
    """The first observation, and `steps` steps of one action."""

    def run(key):
        state, obs = env.reset(key)
        actions = jnp.full((env.num_envs, *env.action_space.shape), action, env.action_space.dtype)
        return obs, jax.lax.scan(lambda state, _: env.step(state, actions), state, length=steps)[1]

    return jax.tree.map(np.asarray, parallel.jit(run, once=True)(jax.random.key(0)))


def assert_fresh_starts(first, steps, small):
    """No two episodes start alike, and `obs` is `final_obs` within an episode."""
    starts = np.concatenate([first, steps.obs[steps.restarted]])
    assert len(np.unique(starts, axis=0)) == len(starts) > 2 * len(first)
    assert np.abs(starts).max() <= small
    np.testing.assert_array_equal(steps.obs[~steps.restarted], steps.final_obs[~steps.restarted])


def test_gymnax_tells_a_fall_from_a_time_limit_even_on_the_last_step():
    needs("gymnax")
    first, steps = play(ja.make("gymnax/CartPole-v1", 32, max_steps_in_episode=9), 1, 30)
    fallen = np.abs(steps.final_obs[..., 2]) > np.radians(12)
    np.testing.assert_array_equal(steps.terminated, fallen)
    whole = ~steps.restarted[:8].any(axis=0)
    np.testing.assert_array_equal(steps.truncated[8], whole & ~fallen[8])
    assert steps.truncated[8].any() and steps.terminated[8].any()
    assert_fresh_starts(first, steps, 0.05)


@pytest.mark.parametrize(
    ("name", "full", "kept"),
    [("CartPoleNoVel-v1", "CartPole-v1", [0, 2]), ("PendulumNoVel-v1", "Pendulum-v1", [0, 1])],
)
def test_hiding_velocities_changes_nothing_else(name, full, kept):
    needs("gymnax")
    (_, hidden), (_, shown) = (play(ja.make(f"gymnax/{x}", 2), 1, 12) for x in (name, full))
    np.testing.assert_allclose(hidden.final_obs, shown.final_obs[..., kept], atol=1e-6)
    np.testing.assert_allclose(hidden.reward, shown.reward, atol=1e-6)


def test_every_gymnax_environment_fits_its_spaces_and_a_scan():
    needs("gymnax")
    # MNISTBandit downloads its images, and SimpleBandit cannot step in gymnax 0.0.9.
    for name in sorted(set(gymnax.names()) - {"MNISTBandit-bsuite", "SimpleBandit-bsuite"}):
        env = gymnax.make(name, 2)

        def run(key, action, env=env):
            state, obs = env.reset(key)
            return obs, jax.lax.scan(env.step, state, action)[1]

        obs, steps = jax.eval_shape(run, jax.random.key(0), shaped_like(env.action_space, 3, 2))
        assert obs == shaped_like(env.observation_space, 2), name
        assert steps.final_obs == shaped_like(env.observation_space, 3, 2), name
        assert steps.reward.shape == steps.terminated.shape == (3, 2), name


def test_gymnax_options_reach_the_constructor():
    needs("gymnax")
    assert gymnax.make("DeepSea-bsuite", size=5).observation_space.shape == (5, 5)


def test_brax_gives_true_endings_and_fresh_starts():
    needs("brax")
    env = ja.make("brax/inverted_pendulum", 4, episode_length=16, backend="spring")
    push = np.array([[0.0], [0.0], [1.0], [-1.0]])
    first, steps = play(env, push, 48)
    np.testing.assert_array_equal(steps.terminated, np.abs(steps.final_obs[..., 1]) > 0.2)
    np.testing.assert_array_equal(np.flatnonzero(steps.truncated[:, 0]), [15, 31, 47])
    assert steps.terminated[:, 2:].any(axis=0).all()
    assert_fresh_starts(first, steps, 0.01)
    assert {"ant", "inverted_pendulum"} <= set(brax.names())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("gymnax/Cartpole", {}, "did you mean gymnax/CartPole-v1"),
        ("gymnax/CartPole-v1", {"colour": 1}, "CartPole-v1 cannot take .*colour"),
        ("gymnax/CartPole-v1", {"max_steps_in_episode": 0}, "time_limit must be at least 1"),
        ("brax/hoper", {}, "did you mean brax/hopper"),
        ("brax/inverted_pendulum", {"colour": 1}, "inverted_pendulum cannot take .*colour"),
    ],
)
def test_bad_names_and_options_are_refused(name, options, message):
    needs(name.partition("/")[0])
    with pytest.raises(ValueError, match=message):
        ja.make(name, **options)

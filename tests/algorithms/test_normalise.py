import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxrl_algorithms import normalise
from jaxrl_algorithms.env import Box, Discrete, Step

update = jax.jit(normalise.update_moments)


@given(st.integers(0, 2**31), st.sampled_from([0.0, 1000.0]))
def test_moments_merged_in_batches_are_those_of_all_valid_rows(seed, offset):
    rng = np.random.default_rng(seed)
    x, valid = rng.normal(offset, 2, (4, 8, 2)).astype(np.float32), rng.random((4, 8)) < 0.7
    valid[rng.integers(4)] = False
    moments = normalise.no_moments((2,))
    for rows, mask in zip(np.where(valid[..., None], x, 1e9), valid, strict=True):
        moments = update(moments, rows, mask)
    assert moments.count == valid.sum()
    np.testing.assert_allclose(moments.mean, x[valid].mean(0), atol=1e-3)
    np.testing.assert_allclose(moments.variance, x[valid].var(0), rtol=1e-3)


def test_boxes_are_normalised_and_clipped_and_discretes_are_one_hot():
    space = {"x": Box(-np.inf, np.inf, (2,)), "cue": Discrete(3)}

    @jax.jit
    def encode(seen, obs):
        fresh = normalise.new_normaliser(space)
        normaliser = normalise.update_normaliser(fresh, seen, np.ones(2, bool))
        return normalise.encode(space, normaliser, obs)

    seen = {"x": np.array([[0.0, 5.0], [4.0, 5.0]]), "cue": np.array([0, 1])}
    features = encode(seen, {"x": np.array([6.0, 6.0]), "cue": 2})
    np.testing.assert_allclose(features["x"], [2, normalise.CLIP], rtol=1e-5)
    np.testing.assert_array_equal(features["cue"], [0, 0, 1])


def test_rewards_are_divided_by_the_spread_of_returns_within_episodes():
    reward, ended = np.array([[4.0], [2.0], [-4.0], [8.0]]), np.arange(4)[:, None] == 1
    steps = Step(None, None, reward, ended, ended & False, ended | True, {})
    scaler, scaled = jax.jit(normalise.scale_rewards)(normalise.new_reward_scaler(1), steps, 0.5)
    np.testing.assert_allclose(scaled, reward / np.std([4, 4, -4, 6]), rtol=1e-5)
    assert scaler.discounted == 6


def test_actions_map_onto_uneven_and_infinite_bounds():
    space = Box([0, -3, 0, -np.inf], [1, 5, np.inf, np.inf])
    actions = normalise.to_bounds(space, np.array([[-2.0] * 4, [0.5] * 4, [7.0] * 4]))
    np.testing.assert_array_equal(actions, [[0, -3, 0, -2], [0.75, 3, 0.5, 0.5], [1, 5, 7, 7]])

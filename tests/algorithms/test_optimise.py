import chex
import jax
import numpy as np
import optax
import pytest
from scipy import stats

from jaxrl_algorithms.optimise import fit_minibatches, new_learner, ppo_adam, with_norm_limit
from jaxrl_algorithms.tuning.keys import fast_key, shuffled, split_by_counting

KEY = fast_key(jax.random.key(0))
shuffle = jax.jit(shuffled, static_argnums=(1, 2, 3))


@pytest.mark.parametrize(("rows", "minibatches"), [(1, 1), (7, 7), (13, 1), (1200, 6), (4096, 8)])
def test_each_epoch_of_the_shuffle_is_a_permutation(rows, minibatches):
    order = np.asarray(shuffle(KEY, rows, 3, minibatches))
    assert order.shape == (3 * minibatches, rows // minibatches)
    np.testing.assert_array_equal(np.sort(order.reshape(3, rows)), [np.arange(rows)] * 3)


@pytest.mark.parametrize(("rows", "minibatches"), [(60, 5), (64, 8)])
def test_the_shuffle_puts_rows_together_as_a_uniform_one_would(rows, minibatches):
    epochs, size = 4000, rows // minibatches
    order = np.asarray(shuffle(KEY, rows, epochs, minibatches)).reshape(epochs, rows)
    batch = np.argsort(order) // size
    assert stats.chisquare(np.bincount(batch[:, 0])).pvalue > 1e-3
    together = (batch[:, :, None] == batch[:, None]).mean(0)[~np.eye(rows, dtype=bool)]
    np.testing.assert_allclose(together, (size - 1) / (rows - 1), atol=0.03)


def test_fit_with_flattened_adam_equals_a_plain_loop():
    data, order = np.arange(12.0).reshape(6, 2), np.array([[0, 5], [2, 2], [4, 1]])
    start = {"w": np.ones(2, np.float32), "b": np.float32(0)}

    def loss(params, batch):
        error = (batch @ params["w"] + params["b"]) ** 2
        return error.mean(), {"error": error}

    @jax.jit
    def plain(params):
        transform = optax.chain(optax.clip_by_global_norm(0.5), ppo_adam(0.1))
        state, errors = transform.init(params), []
        for rows in order:
            (error, _), gradient = jax.value_and_grad(loss, has_aux=True)(params, data[rows])
            updates, state = transform.update(gradient, state)
            params, errors = optax.apply_updates(params, updates), [*errors, error]
        return params, sum(errors) / len(errors)

    @jax.jit
    def ours(params, data):
        transform = with_norm_limit(ppo_adam, 0.1, 0.5)
        learner, metrics = fit_minibatches(
            loss, transform, new_learner(params, transform), data, order
        )
        return learner.params, metrics["error"]

    chex.assert_trees_all_close(ours(start, data), plain(start), rtol=1e-5)


def test_counted_keys_never_repeat_and_draw_unrelated_numbers():
    def draw(key, _):
        key, *keys = split_by_counting(key, 8)
        keys = jax.numpy.concatenate(keys)
        return key, (jax.random.key_data(keys), jax.vmap(jax.random.uniform)(keys))

    words, draws = map(np.asarray, jax.lax.scan(draw, KEY, length=4000)[1])
    assert len(np.unique(words.reshape(-1, 2), axis=0)) == draws.size
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-3
    correlation = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T)
    np.testing.assert_allclose(correlation, np.eye(32), atol=0.07)


def test_any_kind_of_key_becomes_a_fast_one():
    kinds = [jax.random.key(5), jax.random.PRNGKey(5), jax.random.key(5, impl="rbg")]
    for key in kinds:
        np.testing.assert_array_equal(jax.random.key_data(fast_key(key)), [0, 5])

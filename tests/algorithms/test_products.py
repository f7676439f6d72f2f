import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_algorithms.networks import MLP, Network, ValueHead
from jaxrl_algorithms.tuning import parallel, products
from jaxrl_algorithms.tuning.products import product
from tests.probes import Match

# (batch, inputs, outputs): between them, every arrangement of a product and of its gradients.
SIZES = [
    (50, 70, 9),
    (40, 20, 30),
    (1, 20, 30),
    (32, 4, 20),
    (32, 20, 2),
    (100, 6, 40),
    (100, 40, 3),
    (70, 20, 1),
]


def factors(*sizes):
    rng = np.random.default_rng(0)
    return [
        [rng.standard_normal(shape, np.float32) for shape in ((m, k), (k, n), (m, n))]
        for m, k, n in sizes
    ]


def with_gradients(dtype, x, w, slope):
    y, back = jax.vjp(functools.partial(product, dtype), x, w)
    return y, *back(slope)


@pytest.mark.parametrize(
    ("dtype", "least", "most"), [("bfloat16", 1e-4, 2**-8), ("float32", 0, 1e-6)]
)
def test_products_and_their_gradients_are_as_exact_as_their_type(dtype, least, most):
    cases = factors(*SIZES)
    results = jax.jit(lambda cases: [with_gradients(dtype, *x) for x in cases])(cases)
    for (x, w, slope), result in zip(cases, results, strict=True):
        for got, exact in zip(result, (x @ w, slope @ w.T, x.T @ slope), strict=True):
            assert least <= np.linalg.norm(got - exact) / np.linalg.norm(exact) < most


def test_products_have_second_derivatives_in_both_modes():
    ((x, w, _),) = factors((3, 9, 2))

    def curvatures(dot):
        def total(both):
            return jnp.sin(dot(*both)).sum()

        return jax.hessian(total)((x, w)), jax.grad(lambda x: jax.grad(total)((x, w))[1].sum())(x)

    ours, plain = jax.jit(
        lambda: [curvatures(f) for f in (functools.partial(product, "float32"), jnp.dot)]
    )()
    chex.assert_trees_all_close(ours, plain, atol=1e-5)


def test_products_round_alike_under_vmap():
    (case,) = factors(SIZES[0])
    alone = functools.partial(with_gradients, "bfloat16")
    both = jax.jit(
        lambda x, w, s: (alone(x, w, s), jax.vmap(alone, (0, None, None))(x[None], w, s))
    )
    for got, mapped in zip(*both(*case), strict=True):
        np.testing.assert_allclose(got, mapped[0], atol=1e-4)


def test_rounding_is_to_the_nearest_and_keeps_what_is_not_finite():
    rng = np.random.default_rng(0)
    x = rng.standard_normal(1000, np.float32) * np.float32(10) ** rng.integers(-30, 30, 1000)
    nans = np.uint32([0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF]).view(np.float32)
    x = np.float32([*x, 0, np.finfo(np.float32).max, np.inf, -np.inf, *nans])
    got = jax.jit(lambda x: product("bfloat16", x[:, None], jnp.ones((1, 1))))(x)
    np.testing.assert_array_equal(got[:, 0], np.float32(x.astype(jnp.bfloat16)))


def test_a_rounded_layer_has_gradients_in_64_bit_mode():
    network = Network(MLP((4, 4)), ValueHead(), training=("bfloat16", 4))

    def total(x):
        return network.apply(network.new_params(jax.random.key(0), x), x).sum()

    with jax.enable_x64():
        assert jax.eval_shape(jax.grad(total), np.ones((4, 4))).dtype == np.float64


@pytest.mark.parametrize(
    ("batch", "width", "able", "rounds"),
    [
        (256, 256, True, True),
        (256, 256, False, False),
        (4096, 64, True, False),
        (64, 999, True, False),
    ],
)
def test_auto_rounds_only_large_products_on_a_cpu_that_has_bfloat16(
    monkeypatch, batch, width, able, rounds
):
    monkeypatch.setattr(products, "_cpu_has_bfloat16", lambda: able)
    precision = ja.PPOConfig(hidden=(width, width)).resolved().precision
    network = Network(MLP((width, width)), nn.Dense(width), training=(precision, batch))
    x = np.ones((batch, width), np.float32)
    params = jax.eval_shape(network.new_params, jax.random.key(0), x)
    # Of the three layers, only the one between the hidden layers may round.
    rounded = str(jax.make_jaxpr(network.apply)(params, x)).count("bfloat16")
    assert rounded == (rounds and jax.default_backend() == "cpu")


def test_ppo_in_bfloat16_starts_from_a_ratio_of_one_and_has_a_float32_policy():
    # So narrow a Gaussian would show any difference in rounding between acting and learning.
    fields = {"rollout_steps": 16, "epochs": 1, "minibatches": 1, "initial_log_std": -9.0}
    env = ja.Batched(Match(discrete=False), 8, time_limit=10)
    agent = ja.ppo(env, ja.PPOConfig(precision="bfloat16", **fields))
    step = parallel.jit(lambda key: agent.step(agent.init(key)), once=True).trace(jax.random.key(0))
    state, metrics = step.lower().compile()(jax.random.key(0))
    assert "bfloat16" in str(step.jaxpr)
    assert metrics["approx_kl"] < 1e-4
    assert "bfloat16" not in str(jax.make_jaxpr(agent.policy(state))(state.collector.obs))

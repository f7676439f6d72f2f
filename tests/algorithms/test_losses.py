import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxrl_assist as ja
from jaxrl_algorithms.env import Discrete
from jaxrl_algorithms.networks.distributions import Categorical, Gaussian, draw_noise
from jaxrl_algorithms.on_policy.base import row_weights
from jaxrl_algorithms.on_policy.ppo import PPO, PolicyBatch, ValueBatch


def test_the_clipped_loss_and_its_gradient_in_each_region():
    ratio = np.array([0.5, 1.1, 1.5, 0.5, 1.1, 1.5, 1.0], np.float32)
    advantage = np.array([1, 1, 1, -1, -1, -1, 1], np.float32)
    valid = np.arange(7) < 6
    # Each action lies one deviation above its mean, so d log_prob / d mean is 1.
    old = np.where(valid, stats.norm.logpdf(1) - np.log(ratio), -1e30)

    def loss(mean):
        batch = PolicyBatch(None, np.ones((7, 1)), old, advantage, row_weights(valid))
        return PPO.policy_loss(
            None,
            None,
            Gaussian(mean, np.zeros(1)),
            batch,
            ja.PPOConfig(clip=0.2, entropy_weight=0.1),
        )

    (total, rows), gradient = jax.jit(jax.value_and_grad(loss, has_aux=True))(np.zeros((7, 1)))
    surrogate = np.mean([0.5, 1.1, 1.2, -0.8, -1.1, -1.5])
    assert total == pytest.approx(-surrogate - 0.1 * stats.norm.entropy(), abs=1e-6)
    np.testing.assert_allclose(-6 * gradient[:, 0], [0.5, 1.1, 0, 0, -1.1, -1.5, 0], atol=1e-6)
    divergence = np.mean((ratio - 1 - np.log(ratio))[:6])
    assert np.mean(rows["approx_kl"]) == pytest.approx(divergence, abs=1e-6)


def test_the_value_loss_ignores_invalid_rows():
    weight = row_weights(np.array([True, True, False]))
    loss, _ = PPO.value_loss(
        None, None, np.array([1.0, 3.0, 1e6]), ValueBatch(None, 0, weight), None
    )
    assert loss == pytest.approx((1 + 9) / 4)


def test_gaussians_agree_with_scipy():
    p, q = stats.norm(0.3, 0.5), stats.norm(-1.0, 2.0)
    ours, other = (Gaussian(np.full((1, 2), d.mean()), np.log([d.std()] * 2)) for d in (p, q))
    kl, _ = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -10, 10)
    np.testing.assert_allclose(ours.log_prob(np.array([0.0, 1.0])), p.logpdf([0, 1]).sum(), 1e-6)
    np.testing.assert_allclose(ours.entropy(), 2 * p.entropy(), 1e-6)
    assert ours.kl(other)[0] == pytest.approx(2 * kl, rel=1e-5)


def test_categoricals_agree_with_scipy_and_sample_in_proportion():
    logits, other = np.array([[0.0, 1.0, -1.0], [2.0, 0.0, 0.5]], np.float32)
    p, q = special.softmax(logits), special.softmax(other)

    @jax.jit
    def measure(key):
        ours = Categorical(logits)
        draws = ours.sample(draw_noise(key, Discrete(3), (20_000,)))
        return ours.log_prob(2), ours.entropy(), ours.kl(Categorical(other)), draws

    *numbers, draws = measure(jax.random.key(0))
    np.testing.assert_allclose(numbers, [np.log(p[2]), stats.entropy(p), stats.entropy(p, q)], 1e-5)
    np.testing.assert_allclose(np.bincount(draws) / len(draws), p, atol=0.01)

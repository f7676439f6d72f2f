"""A recorded computation gives the same numbers in NumPy and in every form that JAX runs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl_assist import physics
from jaxrl_assist.native.musculoskeletal.subject import shipped_model
from jaxrl_assist.physics import elementary, lowering
from jaxrl_assist.physics.symbolic import Computation, stack_scalars, unstack_scalars, where


def formula(x, unused):
    a, b, c = x
    shared = np.sin(a) * b - -c / (2 + b * b)
    both = np.exp(-abs(stack_scalars([shared, a])) * stack_scalars([1.0, 2.0]))
    chosen = where((a > b) & ~(c >= 0.5), np.arctan2(shared, b), np.maximum(0 * a, np.cos(shared)))
    return np.array([sum(unstack_scalars(both, 2)) + chosen, where(c > 0, 3 * a, a * 3), 1.0])


def plainly(x):
    a, b, c = x.T
    shared = np.sin(a) * b + c / (2 + b * b)
    chosen = np.where((a > b) & (c < 0.5), np.arctan2(shared, b), np.cos(shared).clip(0))
    return np.stack([np.exp(-abs(shared)) + np.exp(-2 * abs(a)) + chosen, 3 * a, a**0], 1)


@pytest.mark.parametrize("form", ["cpu", "small pieces and blocks", "accelerator"])
def test_every_form_gives_the_plain_result(form, monkeypatch):
    if form == "accelerator":
        monkeypatch.setattr(lowering, "on_cpu", lambda: False)
    elif form != "cpu":
        monkeypatch.setattr(lowering, "LOOPS_IN_A_PIECE", 1)
        monkeypatch.setattr(lowering, "MAX_BLOCK", 32)
    x = np.random.default_rng(0).normal(size=(70, 3))
    computation = Computation(formula, x[0], x[0])
    assert_allclose(computation(x, x), plainly(x), atol=1e-14)
    twice = lowering.over_blocks(functools.partial(lowering.run_rows, computation, repeat=2))
    found = jax.jit(jax.vmap(twice, (0, None)))(x.reshape(2, 35, 3), x[:35])
    assert_allclose(found.reshape(x.shape), plainly(plainly(x)), atol=1e-4)


def test_zeros_and_ones_leave_no_operations():
    computation = Computation(lambda x: np.eye(3) @ x * [1, 0, -1] * [1, 1, -1], np.zeros(3))
    assert {x.operation for x in computation.instructions} == {"input", "constant"}
    with pytest.raises(TypeError, match="use `where`"):
        Computation(lambda x: max(x), np.zeros(2))


def test_the_polynomials_have_float32s_precision():
    x, y = np.random.default_rng(0).uniform(-7, 7, (2, 2000)).astype(np.float32)
    for name, args in {"sin": [x], "cos": [x], "arctan2": [y, x], "arcsin": [x / 7]}.items():
        wanted = getattr(np, name)(*map(np.float64, args))
        assert_allclose(jax.jit(getattr(elementary, name))(*args), wanted, atol=1e-6)


def test_a_model_steps_alike_in_numpy_and_in_jax():
    model = shipped_model("arm2dof6musc.osim")
    data, controls = physics.make_data(model), np.linspace(0, 1, 6)[None]
    wanted = physics.step(model, data, controls, 0.05, 20)
    with jax.enable_x64():
        found = physics.step(model, data, jnp.asarray(controls), 0.05, 20)
    assert_allclose(np.hstack(found), np.hstack(wanted), rtol=1e-8, atol=1e-8)
    with pytest.raises(ValueError, match="shapes must be"):
        physics.step(model, data, controls[:, :5])

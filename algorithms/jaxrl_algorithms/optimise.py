"""Gradient descent: one step, and a step for each of a list of minibatches."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_algorithms.state import Struct

Params: TypeAlias = optax.Params
# An optimiser is a function of the learning rate, which travels in the state.
Optimizer: TypeAlias = Callable[[Any], optax.GradientTransformation]
Loss: TypeAlias = Callable[[Any, Any], tuple[Array, dict[str, Array]]]  # of (params, batch)

# Under Adam's square root. It changes no update, and keeps derivatives of an update finite where
# a gradient is exactly 0.
EPSILON_ROOT = 1e-30


class Learner(Struct):
    """Parameters, with the state of the optimiser that moves them."""

    params: Params
    optimizer_state: optax.OptState


AnyLearner = TypeVar("AnyLearner", bound=Learner)


def adam(learning_rate: Any) -> optax.GradientTransformation:
    """The default optimiser of DDPG, TD3 and SAC."""
    return optax.adam(learning_rate, eps_root=EPSILON_ROOT)


def flat_adam(learning_rate: Any) -> optax.GradientTransformation:
    """DQN's: Adam on one long vector, as a small network spends its time starting kernels."""
    return optax.flatten(adam(learning_rate))


def ppo_adam(learning_rate: Any) -> optax.GradientTransformation:
    """Adam with the larger epsilon that is usual for PPO."""
    return optax.adam(learning_rate, eps=1e-5, eps_root=EPSILON_ROOT)


def with_norm_limit(
    optimizer: Optimizer, learning_rate: Any, limit: float
) -> optax.GradientTransformation:
    """`optimizer` on gradients that are scaled down to a global norm of at most `limit`."""
    transform = optax.chain(optax.clip_by_global_norm(limit), optimizer(learning_rate))
    # On one long vector Adam is a third of the kernels. Other optimisers may need the shapes.
    return optax.flatten(transform) if optimizer is ppo_adam else transform


def new_learner(params: Params, transform: optax.GradientTransformation) -> Learner:
    """`params` before the first step of the optimiser `transform`."""
    return Learner(params, transform.init(params))


def descend(
    loss: Loss, transform: optax.GradientTransformation, learner: AnyLearner, batch: Any
) -> tuple[AnyLearner, dict[str, Array]]:
    """Take one gradient step.

    Args:
        loss: `loss(params, batch)` gives a scalar and a dictionary of metrics.
        transform: the Optax optimiser whose state `learner` holds.

    Returns:
        The new learner, and the metrics from before the step.
    """
    gradient, metrics = jax.grad(loss, has_aux=True)(learner.params, batch)
    updates, optimizer_state = transform.update(gradient, learner.optimizer_state, learner.params)
    params = optax.apply_updates(learner.params, updates)
    return learner._replace(params=params, optimizer_state=optimizer_state), metrics


def fit_minibatches(
    loss: Loss,
    transform: optax.GradientTransformation,
    learner: AnyLearner,
    data: Any,
    minibatches: Array,
) -> tuple[AnyLearner, dict[str, Array]]:
    """`descend` on each minibatch in turn.

    Args:
        data: a pytree whose leaves have shape (rows, ...).
        minibatches: (gradient steps, size), the row numbers of each, as from `shuffled`.

    Returns:
        The new learner, and the mean of each metric over all its entries and steps.
    """
    chex.assert_equal_shape_prefix(jax.tree.leaves(data), 1, exception_type=ValueError)
    chex.assert_rank(minibatches, 2, exception_type=ValueError)

    def on_minibatch(learner: AnyLearner, rows: Array) -> tuple[AnyLearner, dict[str, Array]]:
        batch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), data)
        return descend(loss, transform, learner, batch)

    learner, metrics = jax.lax.scan(on_minibatch, learner, minibatches)
    return learner, jax.tree.map(jnp.mean, metrics)


def as_rows(data: Any) -> Any:
    """Join the first two axes of each leaf, as from (time, num_envs, ...) to (rows, ...)."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), data)

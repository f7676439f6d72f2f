"""Deep Q-learning (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016)."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_algorithms.agent import Metrics, checked
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Discrete, Env, Obs
from jaxrl_algorithms.networks import example_features
from jaxrl_algorithms.networks.q_networks import network
from jaxrl_algorithms.off_policy.base import OffPolicyAgent, OffPolicyConfig, Rule, off_policy
from jaxrl_algorithms.off_policy.replay import Batch
from jaxrl_algorithms.optimise import Learner, Optimizer, descend

LOSSES = {"huber": optax.huber_loss, "mse": optax.squared_error}


class DQNConfig(OffPolicyConfig, kw_only=True):
    tau: float = setting(1.0, "how far the target network moves when it does", high=1)
    target_period: int = setting(250, "updates between moves of the target network", low=1)
    double: bool = setting(True, "let the online network choose the action that targets rate")
    loss: str = setting("huber", "of the temporal-difference error", choices=tuple(LOSSES))
    epsilon_start: float = setting(1.0, "chance of a random action at the start", high=1)
    epsilon_end: float = setting(0.05, "chance of a random action in the end", high=1)
    epsilon_steps: float = setting(10_000.0, "environment steps over which that chance falls")


class QNetworks(NamedTuple):
    online: Learner
    target: Any


def flat_adam(learning_rate: Any) -> optax.GradientTransformation:
    """Adam on one long vector: fewer kernels, which is what small networks spend their time on."""
    return optax.flatten(optax.adam(learning_rate))


def dqn(
    env: Env,
    config: DQNConfig | None = None,
    *,
    critic: nn.Module | None = None,
    optimizer: Optimizer = flat_adam,
) -> OffPolicyAgent:
    """DQN, for discrete actions.

    Args:
        critic: a torso, from encoded observations (batch, ...) to features (batch, width).
        optimizer: a function of the learning rate.
    """
    base = checked(env, config, DQNConfig)
    space, action_space = env.observation_space, env.action_space
    if not isinstance(action_space, Discrete):
        raise ValueError("dqn needs discrete actions: for continuous ones use ddpg, td3 or sac")
    q_network = network(base, critic, action_space.n)
    values_of = q_network.in_update

    def init(config: DQNConfig, descent: optax.GradientTransformation, key: Array) -> QNetworks:
        params = q_network.init(key, example_features(space))
        return QNetworks(Learner(params, descent.init(params)), jax.tree.map(jnp.copy, params))

    def greedy(params: Any, features: Obs) -> Array:
        return q_network.apply(params, features).argmax(-1)

    def epsilon(config: DQNConfig, steps: Array) -> Array:
        left = jnp.maximum(1 - steps / jnp.maximum(config.epsilon_steps, 1), 0)
        return config.epsilon_end + left * (config.epsilon_start - config.epsilon_end)

    def pick(values: Array, action: Array) -> Array:
        return (values * jax.nn.one_hot(action, action_space.n)).sum(-1)

    def learn(
        config: DQNConfig,
        descent: optax.GradientTransformation,
        networks: QNetworks,
        batch: Batch,
        key: Array,
        updates: Array,
    ) -> tuple[QNetworks, Metrics]:
        ahead = values_of(networks.target, batch.next_obs)
        if base.double:
            ahead = pick(ahead, values_of(networks.online.params, batch.next_obs).argmax(-1))
        else:
            ahead = ahead.max(-1)
        target = batch.reward + batch.discount * ahead

        def loss(params: Any, batch: Batch) -> tuple[Array, Metrics]:
            value = pick(values_of(params, batch.obs), batch.action)
            error = LOSSES[base.loss](value, target).mean()
            return error, {"loss": error, "value": value.mean()}

        online, metrics = descend(loss, descent, networks.online, batch)
        moved = jax.lax.cond(
            (updates + 1) % base.target_period == 0,
            lambda target: optax.incremental_update(online.params, target, config.tau),
            lambda target: target,
            networks.target,
        )
        return QNetworks(online, moved), metrics

    rule = Rule(init, learn, ("loss", "value"), lambda n: n.online.params, greedy, epsilon=epsilon)
    return off_policy("dqn", env, base, rule, optimizer)

"""Deep Q-learning (Mnih et al. 2015), with double Q-learning (van Hasselt et al. 2016)."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl_algorithms.agent import Metrics, factory
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Discrete, Env, Obs
from jaxrl_algorithms.networks import example_features
from jaxrl_algorithms.networks.torsos import Torso
from jaxrl_algorithms.off_policy.base import OffPolicy, OffPolicyConfig
from jaxrl_algorithms.off_policy.replay import ReplayBatch
from jaxrl_algorithms.optimise import Learner, Optimizer, Params, descend, flat_adam, new_learner
from jaxrl_algorithms.state import Struct

LOSSES = {"huber": optax.huber_loss, "mse": optax.squared_error}


class DQNConfig(OffPolicyConfig):
    """DQN's settings."""

    tau: float = setting(1.0, "how far the target network moves when it does", high=1)
    target_period: int = setting(250, "updates between moves of the target network", low=1)
    double: bool = setting(True, "let the online network choose the action that the target values")
    loss: str = setting("huber", "of the temporal-difference error", choices=tuple(LOSSES))
    epsilon_start: float = setting(1.0, "chance of a random action at the start", high=1)
    epsilon_end: float = setting(0.05, "chance of a random action in the end", high=1)
    epsilon_steps: float = setting(10_000.0, "environment steps over which that chance falls")


class DQNNetworks(Struct):
    """The Q-network that learns, and the older copy that gives its targets."""

    online: Learner
    target: Params


class DQN(OffPolicy):
    """DQN, for discrete actions.

    `dqn(...)` returns an agent for `train`, and `DQN` is the class to extend.

    Args:
        env: the environments to train in.
        config: the settings; by default `DQNConfig()`.
        critic: a Flax torso, from encoded observations (batch, ...) to features (batch, width).
        optimizer: a function from the learning rate to an Optax optimiser.
    """

    config_class = DQNConfig

    def __init__(
        self,
        env: Env,
        config: DQNConfig | None = None,
        *,
        critic: Torso | None = None,
        optimizer: Optimizer = flat_adam,
    ) -> None:
        super().__init__(env, config, optimizer)
        if not isinstance(env.action_space, Discrete):
            raise ValueError("dqn needs discrete actions: for continuous ones use ddpg, td3 or sac")
        self.config.warn_if_unused(critic)
        example = jax.eval_shape(lambda: example_features(env.observation_space))
        self.critic = self.network("critic", critic, env.action_space.n, example)

    def new_networks(self, key: Array, transform: optax.GradientTransformation) -> DQNNetworks:
        params = self.critic.new_params(key, example_features(self.env.observation_space))
        return DQNNetworks(new_learner(params, transform), jax.tree.map(jnp.copy, params))

    def policy_params(self, networks: DQNNetworks) -> Params:
        return networks.online.params

    def best_action(self, params: Any, features: Obs) -> Array:
        return self.critic.plain().apply(params, features).argmax(-1)

    def explore(self, state: Any, key: Array, features: Obs, noise: Any) -> tuple[Array, None]:
        return self.best_action(state.networks.online.params, features), None

    def epsilon(self, state: Any) -> Array:
        config = state.config
        left = jnp.maximum(1 - self.steps_so_far(state) / jnp.maximum(config.epsilon_steps, 1), 0)
        return config.epsilon_end + left * (config.epsilon_start - config.epsilon_end)

    def learn(self, state: Any, batch: ReplayBatch, key: Array) -> tuple[DQNNetworks, Metrics]:
        """One step of Q(s, a) towards y = r + gamma max_a' Q'(s', a'), where Q' is the target."""
        config, networks = state.config, state.networks
        next_q = self.critic.apply(networks.target, batch.next_obs)
        if config.double:
            chosen = self.critic.apply(networks.online.params, batch.next_obs).argmax(-1)
            next_value = _at(next_q, chosen)
        else:
            next_value = next_q.max(-1)
        target = batch.reward + batch.discount * next_value

        def loss(params: Any, batch: ReplayBatch) -> tuple[Array, Metrics]:
            value = _at(self.critic.apply(params, batch.obs), batch.action)
            error = LOSSES[config.loss](value, target).mean()
            return error, {"loss": error, "value": value.mean()}

        online, metrics = descend(loss, self.make_optimizer(state), networks.online, batch)
        moved = jax.lax.cond(
            (state.updates + 1) % config.target_period == 0,
            lambda target: optax.incremental_update(online.params, target, config.tau),
            lambda target: target,
            networks.target,
        )
        return networks._replace(online=online, target=moved), metrics


def _at(q: Array, action: Array) -> Array:
    """Of the values (batch, actions), those of `action` (batch,)."""
    return (q * jax.nn.one_hot(action, q.shape[-1])).sum(-1)


dqn = factory(DQN, "dqn")

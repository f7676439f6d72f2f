"""What DDPG, TD3 and SAC share: critics of actions, and ensembles of actors and critics."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrl_algorithms.agent import Metrics
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Box, Env, Obs
from jaxrl_algorithms.networks import Network, example_features
from jaxrl_algorithms.networks.distributions import action_size
from jaxrl_algorithms.networks.torsos import Torso
from jaxrl_algorithms.off_policy.base import OffPolicy, OffPolicyConfig
from jaxrl_algorithms.off_policy.replay import ReplayBatch
from jaxrl_algorithms.optimise import Learner, Optimizer, Params, adam, descend, new_learner
from jaxrl_algorithms.state import Struct


class ActorCriticConfig(OffPolicyConfig):
    """The settings that DDPG, TD3 and SAC share."""

    ensemble: int = setting(
        1,
        "actor-critic pairs; the agent takes the action that the critics value most",
        low=1,
        high=1024,
    )


class ActorCriticNetworks(Struct):
    """One actor with its critics. In an ensemble, every leaf has the leading axis `ensemble`."""

    actor: Learner
    critics: Learner  # of a list of parameters
    target_critics: Params


class ActorCritic(OffPolicy):
    """An actor and critics of its actions. A subclass gives `new_member` and `learn_member`.

    Attributes:
        critics: how many critics an actor has.
        outputs: how many numbers the actor puts out for each dimension of the action.
    """

    critics: ClassVar[int]
    outputs: ClassVar[int] = 1

    def __init__(
        self,
        env: Env,
        config: ActorCriticConfig | None = None,
        *,
        actor: Torso | None = None,
        critic: Torso | None = None,
        optimizer: Optimizer = adam,
    ) -> None:
        super().__init__(env, config, optimizer)
        name, space = type(self).__name__.lower(), env.action_space
        if not isinstance(space, Box):
            raise ValueError(f"{name} needs continuous actions: for discrete ones use dqn or ppo")
        if not np.isfinite([space.low, space.high]).all():
            raise ValueError(f"{name} needs finite action bounds, got {space.low} to {space.high}")
        self.config.warn_if_unused(actor, critic)
        self.action_size, self.batches = action_size(space), self.config.ensemble
        features, inputs = jax.eval_shape(self._examples)
        self.actor = self.network("actor", actor, self.outputs * self.action_size, features)
        self.critic = self.network("critic", critic, 1, inputs)

    def new_member(self, key: Array, transform: optax.GradientTransformation) -> Any:
        """A fresh actor with its critics. A subclass adds what else it learns."""
        features, inputs = self._examples()
        actor_key, *keys = jax.random.split(key, 1 + self.critics)
        critics = [self.critic.new_params(key, inputs) for key in keys]
        return ActorCriticNetworks(
            actor=new_learner(self.actor.new_params(actor_key, features), transform),
            critics=new_learner(critics, transform),
            target_critics=jax.tree.map(jnp.copy, critics),
        )

    @abstractmethod
    def learn_member(
        self, state: Any, networks: Any, batch: ReplayBatch, key: Array
    ) -> tuple[Any, Metrics]:
        """One actor's `networks` after an update on `batch`, and scalar metrics."""

    def q_values(self, critics: Any, features: Obs, action: Array) -> Array:
        """Q(s, a) under each of a list of parameters, (critics, batch)."""
        return _q_values(self.critic, critics, features, action)

    def fit_critics(
        self, state: Any, critics: Learner, batch: ReplayBatch, next_value: Array
    ) -> tuple[Learner, Metrics]:
        """One step towards y = r + discount x `next_value`, the value (batch,) of `next_obs`."""
        target = batch.reward + batch.discount * next_value

        def loss(params: Any, batch: ReplayBatch) -> tuple[Array, Metrics]:
            values = self.q_values(params, batch.obs, batch.action)
            error = ((values - target) ** 2).mean()
            return error, {"loss": error, "value": values.mean()}

        return descend(loss, self.make_optimizer(state), critics, batch)

    def new_networks(self, key: Array, transform: optax.GradientTransformation) -> Any:
        if self.config.ensemble == 1:
            return self.new_member(key, transform)
        keys = jax.random.split(key, self.config.ensemble)
        return jax.vmap(lambda key: self.new_member(key, transform))(keys)

    def learn(self, state: Any, batch: ReplayBatch, key: Array) -> tuple[Any, Metrics]:
        """Each member of an ensemble learns from a batch of its own."""
        count = self.config.ensemble
        if count == 1:
            return self.learn_member(state, state.networks, batch, key)
        batches = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), batch)
        members = (state.networks, batches, jax.random.split(key, count))
        networks, metrics = jax.lax.map(lambda own: self.learn_member(state, *own), members)
        return networks, jax.tree.map(jnp.mean, metrics)

    def policy_params(self, networks: Any) -> tuple[Any, Any]:
        return networks.actor.params, networks.critics.params if self.config.ensemble > 1 else None

    def choose(self, params: Any, features: Obs, propose: Callable[[Array], Array]) -> Array:
        """The action (batch, size), where `propose` makes one from an actor's output.

        Of an ensemble's proposals, it is the one with the highest mean value over all critics.
        """
        actors, critics = params

        def proposal(actor: Any) -> Array:
            return propose(self.actor.plain().apply(actor, features))

        def mean_value(action: Array) -> Array:
            values = jax.vmap(lambda own: _q_values(self.critic.plain(), own, features, action))
            return values(critics).mean((0, 1))

        if self.config.ensemble == 1:
            return proposal(actors)
        proposals = jax.vmap(proposal)(actors)
        best = jax.nn.one_hot(jax.vmap(mean_value)(proposals).argmax(0), len(proposals), axis=0)
        return (proposals * best[..., None]).sum(0)

    def _examples(self) -> tuple[Obs, Any]:
        features = example_features(self.env.observation_space)
        return features, _critic_inputs(features, jnp.zeros((1, self.action_size)))


def _critic_inputs(features: Obs, action: Array) -> Any:
    """What a critic's torso takes: one vector if the observation is one, or else the pair."""
    if isinstance(features, Array) and features.ndim == 2:
        return jnp.concatenate([features, action], axis=1)
    return features, action


def _q_values(critic: Network, critics: Any, features: Obs, action: Array) -> Array:
    return jnp.stack([critic.apply(x, _critic_inputs(features, action))[:, 0] for x in critics])

"""What DDPG, TD3 and SAC share: critics of actions, and ensembles of actors and critics."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrl_algorithms.agent import Metrics
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Box, Env, Obs
from jaxrl_algorithms.networks import example_features
from jaxrl_algorithms.networks.distributions import action_size
from jaxrl_algorithms.networks.q_networks import network
from jaxrl_algorithms.off_policy.base import OffPolicyConfig, Rule
from jaxrl_algorithms.off_policy.replay import Batch
from jaxrl_algorithms.optimise import Learner, descend


class ActorCriticConfig(OffPolicyConfig, kw_only=True):
    ensemble: int = setting(
        1, "actor-critic pairs; the agent takes the proposal that the critics rate best", low=1
    )


class Member(NamedTuple):
    """One actor with its critics. In an ensemble, every leaf has the leading axis `ensemble`."""

    actor: Learner
    critics: Learner  # of a list of parameters
    target_critics: Any
    own: Any  # DDPG's target actor, or SAC's temperature


class ActorCritic:
    """The networks' structure, and pure functions of their parameters. Actions are in [-1, 1].

    Args:
        outputs: how many numbers the actor puts out for each dimension of the action.
    """

    def __init__(
        self,
        name: str,
        env: Env,
        config: ActorCriticConfig,
        torsos: tuple[nn.Module | None, nn.Module | None],
        outputs: int,
        critics: int,
    ) -> None:
        space = env.action_space
        if not isinstance(space, Box):
            raise ValueError(f"{name} needs continuous actions: for discrete ones use dqn or ppo")
        if not np.isfinite([space.low, space.high]).all():
            raise ValueError(f"{name} needs finite action bounds, got {space.low} to {space.high}")
        self.space, self.action_size = env.observation_space, action_size(space)
        self.ensemble, self.critics = config.ensemble, critics
        self.actor = network(config, torsos[0], outputs * self.action_size)
        self.critic = network(config, torsos[1], 1)

    def new_member(self, descent: optax.GradientTransformation, key: Array) -> Member:
        features = example_features(self.space)
        actor_key, *keys = jax.random.split(key, 1 + self.critics)
        actor = self.actor.init(actor_key, features)
        inputs = _joined(features, jnp.zeros((1, self.action_size)))
        critics = [self.critic.init(key, inputs) for key in keys]
        return Member(
            actor=Learner(actor, descent.init(actor)),
            critics=Learner(critics, descent.init(critics)),
            target_critics=jax.tree.map(jnp.copy, critics),
            own=None,
        )

    def values(self, critics: Any, features: Obs, action: Array) -> list[Array]:
        """Each critic's values (batch,) within an update."""
        return _values(self.critic.in_update, critics, features, action)

    def least_value(self, critics: Any, features: Obs, action: Array) -> Array:
        return jnp.stack(self.values(critics, features, action)).min(0)

    def fit_critics(
        self, descent: optax.GradientTransformation, critics: Learner, batch: Batch, ahead: Array
    ) -> tuple[Learner, Metrics]:
        """One step towards the n-step return, where `ahead` (batch,) rates `batch.next_obs`."""
        target = batch.reward + batch.discount * ahead

        def loss(params: Any, batch: Batch) -> tuple[Array, Metrics]:
            values = jnp.stack(self.values(params, batch.obs, batch.action))
            error = ((values - target) ** 2).mean()
            return error, {"loss": error, "value": values.mean()}

        return descend(loss, descent, critics, batch)

    def policy_params(self, members: Member) -> tuple[Any, Any]:
        return members.actor.params, members.critics.params if self.ensemble > 1 else None

    def choose(self, params: Any, features: Obs, propose: Callable[[Any], Array]) -> Array:
        """The action (batch, size), where `propose` makes one from an actor's output."""
        actors, critics = params

        def proposal(actor: Any) -> Array:
            return propose(self.actor.apply(actor, features))

        if self.ensemble == 1:
            return proposal(actors)

        def rating(action: Array) -> Array:
            rate = jax.vmap(lambda own: _values(self.critic.apply, own, features, action))
            return jnp.concatenate(rate(critics)).mean(0)

        proposals = jax.vmap(proposal)(actors)
        return best_rated(proposals, jax.vmap(rating)(proposals))

    def for_each_member(self, rule: Rule) -> Rule:
        """`rule`, whose `init` and `learn` are one member's, for the whole ensemble.

        Members start from their own weights and learn from their own batches.
        """
        if self.ensemble == 1:
            return rule

        def init(config: Any, descent: Any, key: Array) -> Member:
            keys = jax.random.split(key, self.ensemble)
            return jax.vmap(lambda key: rule.init(config, descent, key))(keys)

        def learn(
            config: Any, descent: Any, members: Member, batch: Batch, key: Array, updates: Array
        ) -> tuple[Member, Metrics]:
            batches = jax.tree.map(lambda x: x.reshape(self.ensemble, -1, *x.shape[1:]), batch)
            members, metrics = jax.lax.map(
                lambda own: rule.learn(config, descent, *own, updates),
                (members, batches, jax.random.split(key, self.ensemble)),
            )
            return members, jax.tree.map(jnp.mean, metrics)

        return rule._replace(init=init, learn=learn, batches=self.ensemble)


def best_rated(proposals: Array, ratings: Array) -> Array:
    """Of `proposals` (count, batch, size), those with the highest `ratings` (count, batch)."""
    chosen = jax.nn.one_hot(ratings.argmax(0), len(proposals), axis=0)
    return (proposals * chosen[..., None]).sum(0)


def _joined(features: Obs, action: Array) -> Any:
    """What a critic's torso takes: one vector if the observation is one, or else the pair."""
    if isinstance(features, Array) and features.ndim == 2:
        return jnp.concatenate([features, action], axis=1)
    return features, action


def _values(apply: Callable[..., Array], critics: Any, features: Obs, action: Array) -> list[Array]:
    return [apply(params, _joined(features, action))[:, 0] for params in critics]

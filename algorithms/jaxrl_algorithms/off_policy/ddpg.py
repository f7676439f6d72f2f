"""Deep deterministic policy gradient (Lillicrap et al. 2016)."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxrl_algorithms.agent import Metrics, checked
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Env, Obs
from jaxrl_algorithms.off_policy.actor_critic import ActorCritic, ActorCriticConfig, Member
from jaxrl_algorithms.off_policy.base import OffPolicyAgent, OffPolicyState, Rule, off_policy
from jaxrl_algorithms.off_policy.exploration import NOISES
from jaxrl_algorithms.off_policy.replay import Batch
from jaxrl_algorithms.optimise import Optimizer, descend


class DDPGConfig(ActorCriticConfig, kw_only=True):
    noise: str = setting("gaussian", "kind of exploration noise", choices=tuple(NOISES))
    noise_scale: float = setting(0.1, "its standard deviation, where actions span -1 to 1")
    noise_correlation: float = setting(0.85, "of ou noise, from one step to the next", high=1)


def ddpg(
    env: Env,
    config: DDPGConfig | None = None,
    *,
    actor: nn.Module | None = None,
    critic: nn.Module | None = None,
    optimizer: Optimizer = optax.adam,
) -> OffPolicyAgent:
    """DDPG, for continuous actions with finite bounds.

    Args:
        actor: a torso, from encoded observations (batch, ...) to features (batch, width).
        critic: a torso that also takes the action: appended to the observation if that is a
            vector, and otherwise as the pair (observation, action).
        optimizer: a function of the learning rate.
    """
    base = checked(env, config, DDPGConfig)
    networks = ActorCritic("ddpg", env, base, (actor, critic), outputs=1, critics=1)
    return off_policy("ddpg", env, base, deterministic_rule(networks, base), optimizer)


def deterministic_rule(
    networks: ActorCritic,
    base: DDPGConfig,
    policy_delay: int = 1,
    smooth: Callable[[Any, Array, Array], Array] = lambda config, key, action: action,
) -> Rule:
    """DDPG's rule. TD3 gives it a delay, and `smooth(config, key, action)` for target actions."""

    def init(config: DDPGConfig, descent: optax.GradientTransformation, key: Array) -> Member:
        member = networks.new_member(descent, key)
        return member._replace(own=jax.tree.map(jnp.copy, member.actor.params))

    def greedy(params: Any, features: Obs) -> Array:
        return networks.choose(params, features, jnp.tanh)

    def explore(
        state: OffPolicyState, key: Array, features: Obs, noise: Array
    ) -> tuple[Array, Array]:
        noise = NOISES[base.noise](key, noise, state.config.noise_correlation)
        action = greedy(networks.policy_params(state.networks), features)
        return jnp.clip(action + state.config.noise_scale * noise, -1, 1), noise

    def learn(
        config: DDPGConfig,
        descent: optax.GradientTransformation,
        member: Member,
        batch: Batch,
        key: Array,
        updates: Array,
    ) -> tuple[Member, Metrics]:
        action = smooth(config, key, jnp.tanh(networks.actor.in_update(member.own, batch.next_obs)))
        ahead = networks.least_value(member.target_critics, batch.next_obs, action)
        critics, metrics = networks.fit_critics(descent, member.critics, batch, ahead)

        # The critic is taken from before its step, so that a second core can work on the actor.
        def actor_loss(params: Any, obs: Obs) -> tuple[Array, Metrics]:
            action = jnp.tanh(networks.actor.in_update(params, obs))
            return -networks.values(member.critics.params[:1], obs, action)[0].mean(), {}

        def improve(actor: Any, *targets: Any) -> tuple[Any, ...]:
            actor, _ = descend(actor_loss, descent, actor, batch.obs)
            online = (critics.params, actor.params)
            return actor, *optax.incremental_update(online, targets, config.tau)

        slow = (member.actor, member.target_critics, member.own)
        if policy_delay == 1:
            actor, *targets = improve(*slow)
        else:
            due = (updates + 1) % policy_delay == 0
            actor, *targets = jax.lax.cond(due, improve, lambda *same: same, *slow)
        return Member(actor, critics, *targets), metrics

    calm = np.zeros(networks.action_size, np.float32)
    names = ("loss", "value")
    rule = Rule(init, learn, names, networks.policy_params, greedy, explore, initial_noise=calm)
    return networks.for_each_member(rule)

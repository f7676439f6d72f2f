"""Proximal policy optimisation (Schulman et al. 2017)."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms import collect, normalise
from jaxrl_algorithms.advantage import gae
from jaxrl_algorithms.agent import Agent, Metrics, steps_taken
from jaxrl_algorithms.config import Config, setting
from jaxrl_algorithms.distributions import draw_noise
from jaxrl_algorithms.env import Env, Obs
from jaxrl_algorithms.losses import Targets, clipped_loss, value_loss
from jaxrl_algorithms.networks import ACTIVATIONS, MLP, PolicyHead, ValueHead, example_features
from jaxrl_algorithms.optimise import Learner, Optimizer, adam, fit, shuffled
from jaxrl_algorithms.policy import Behaviour, Policy


class PPOConfig(Config, kw_only=True):
    rollout_steps: int = setting(128, "steps of each environment in an iteration", low=1)
    epochs: int = setting(10, "passes over each rollout", low=1)
    minibatches: int = setting(8, "gradient steps in a pass", low=1)
    gae_lambda: float = setting(0.95, "decay of the advantage trace", high=1)
    clip: float = setting(0.2, "how far the probability ratio may move from 1")
    entropy_weight: float = setting(0.0, "weight of the entropy bonus")
    max_grad_norm: float = setting(0.5, "limit on the norm of each network's gradient")
    initial_log_std: float = setting(0.0, "log of the action noise at the start", low=-math.inf)
    hidden: tuple[int, ...] = setting((64, 64), "widths of the default networks' layers", low=1)
    activation: str = setting("tanh", "of the default networks", choices=tuple(ACTIVATIONS))
    normalise_observations: bool = setting(True, "by their running mean and spread")
    normalise_rewards: bool = setting(True, "by the running spread of discounted returns")


class PPOState(NamedTuple):
    key: Array
    config: PPOConfig
    iteration: Array
    actor: Learner
    critic: Learner
    normaliser: Any
    reward_scaler: normalise.RewardScaler
    collector: collect.Collector


def ppo(
    env: Env,
    config: PPOConfig | None = None,
    *,
    actor: nn.Module | None = None,
    critic: nn.Module | None = None,
    optimizer: Optimizer = adam,
) -> Agent:
    """PPO with separate policy and value networks.

    Args:
        actor, critic: torsos, from encoded observations (batch, ...) to features (batch, width).
        optimizer: a function of the learning rate.
    """
    base = config or PPOConfig()
    base.check()
    rows = env.num_envs * base.rollout_steps
    if rows % base.minibatches:
        raise ValueError(
            f"minibatches ({base.minibatches}) must divide num_envs x rollout_steps "
            f"({env.num_envs} x {base.rollout_steps} = {rows})"
        )
    space, default = env.observation_space, MLP(base.hidden, base.activation)

    def actor_network(config: PPOConfig) -> nn.Module:
        return nn.Sequential(
            [actor or default, PolicyHead(env.action_space, config.initial_log_std)]
        )

    policy_of = actor_network(base).apply
    critic_network = nn.Sequential([critic or default, ValueHead()])
    value_of = critic_network.apply

    def transform(config: PPOConfig, iteration: Array) -> optax.GradientTransformation:
        rate = config.learning_rate * config.decay(steps_taken(iteration, rows))
        return optax.chain(optax.clip_by_global_norm(config.max_grad_norm), optimizer(rate))

    def init(key: Array, run: ArrayLike = 0, config: PPOConfig | None = None) -> PPOState:
        config, iteration = base.with_floats_of(config), jnp.uint32(0)
        key, actor_key, critic_key, env_key = jax.random.split(key, 4)

        def learner(network: nn.Module, key: Array) -> Learner:
            params = network.init(key, example_features(space))
            return Learner(params, transform(config, iteration).init(params))

        return PPOState(
            key,
            config,
            iteration,
            learner(actor_network(config), actor_key),
            learner(critic_network, critic_key),
            normalise.new_normaliser(space, base.normalise_observations),
            normalise.new_reward_scaler(env.num_envs),
            collect.start(env, env_key, run),
        )

    def step(state: PPOState) -> tuple[PPOState, Metrics]:
        config = state.config
        key, noise_key, order_key = jax.random.split(state.key, 3)

        def act(obs: Obs, carry: None, noise: Array) -> tuple[Array, None, Any]:
            features = normalise.encode(space, state.normaliser, obs)
            policy: Any = policy_of(state.actor.params, features)
            action = policy.sample(noise)
            record = (features, action, policy.log_prob(action))
            return normalise.to_bounds(env.action_space, action), carry, record

        noise = draw_noise(noise_key, env.action_space, (base.rollout_steps, env.num_envs))
        collector, seen = collect.rollout(env, act, state.collector, noise)
        steps, reward_scaler = seen.step, state.reward_scaler
        if base.normalise_rewards:
            reward_scaler, reward = normalise.scale_rewards(reward_scaler, steps, config.gamma)
            steps = steps._replace(reward=reward)

        features, action, log_prob = seen.record
        value, final_value = (
            jax.vmap(value_of, (None, 0))(state.critic.params, x)
            for x in (features, normalise.encode(space, state.normaliser, steps.final_obs))
        )
        advantage = gae(steps, value, final_value, config.gamma, config.gae_lambda)
        targets = Targets(action, log_prob, advantage, value + advantage, steps.valid)
        data = jax.tree.map(lambda x: x.reshape(rows, *x.shape[2:]), (features, targets))

        def actor_loss(params: Any, batch: tuple[Obs, Targets]) -> tuple[Array, Metrics]:
            policy: Any = policy_of(params, batch[0])
            return clipped_loss(policy, batch[1], config.clip, config.entropy_weight)

        def critic_loss(params: Any, batch: tuple[Obs, Targets]) -> tuple[Array, Metrics]:
            value: Any = value_of(params, batch[0])
            return value_loss(value, batch[1])

        order = shuffled(order_key, rows, base.epochs, base.minibatches)
        descent = transform(config, state.iteration)
        actor, actor_metrics = fit(actor_loss, descent, state.actor, data, order)
        critic, critic_metrics = fit(critic_loss, descent, state.critic, data, order)
        # Updated last, so that acting and learning saw the same features.
        normaliser = normalise.update_normaliser(state.normaliser, seen.obs, steps.valid)
        state = PPOState(
            key, config, state.iteration + 1, actor, critic, normaliser, reward_scaler, collector
        )
        return state, collect.episode_metrics(seen) | actor_metrics | critic_metrics

    def restart(state: PPOState, run: ArrayLike = 0) -> PPOState:
        key, env_key = jax.random.split(state.key)
        scaler = state.reward_scaler._replace(discounted=jnp.zeros(env.num_envs))
        collector = collect.start(env, env_key, run)
        return state._replace(key=key, reward_scaler=scaler, collector=collector)

    def mode(params: Any, features: Obs, carry: None) -> tuple[Array, None]:
        policy: Any = policy_of(params, features)
        return policy.mode(), carry

    behaviour = Behaviour(mode, space, env.action_space)

    def policy(state: PPOState) -> Policy:
        return Policy(behaviour, state.actor.params, state.normaliser)

    return Agent("ppo", env, base, rows, init, jax.jit(step), policy, restart)

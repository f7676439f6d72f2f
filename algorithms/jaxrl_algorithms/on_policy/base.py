"""What PPO and its variants share besides their mathematics: the state, acting, and the agent."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms import collect, normalise
from jaxrl_algorithms.agent import Agent, Metrics, steps_taken
from jaxrl_algorithms.config import Config, setting
from jaxrl_algorithms.env import Env, Obs, Step
from jaxrl_algorithms.networks import ACTIVATIONS, Network, example_features, layer_widths
from jaxrl_algorithms.networks.distributions import draw_noise
from jaxrl_algorithms.on_policy import progress
from jaxrl_algorithms.optimise import Learner, Optimizer, with_norm_limit
from jaxrl_algorithms.policy import Behaviour, Policy
from jaxrl_algorithms.tuning import parallel
from jaxrl_algorithms.tuning.keys import fast_key
from jaxrl_algorithms.tuning.products import Products, precision_setting, with_products
from jaxrl_algorithms.tuning.stages import StagedAgent, Stages

MAX_ROWS = 2**30
# Rows that an iteration learns from. With fewer, threads cost more than they save.
MIN_OVERLAPPED_ROWS = 2048


class OnPolicyConfig(Config, kw_only=True):
    rollout_steps: int = setting(128, "steps of each environment in an iteration", low=1)
    epochs: int = setting(10, "passes over each rollout", low=1)
    minibatches: int = setting(8, "gradient steps in a pass", low=1)
    max_grad_norm: float = setting(0.5, "limit on the norm of each network's gradient")
    initial_log_std: float = setting(0.0, "log of the action noise at the start", low=-math.inf)
    hidden: tuple[int, ...] = setting((64, 64), "widths of the default networks' layers", low=1)
    activation: str = setting("tanh", "of the default networks", choices=tuple(ACTIVATIONS))
    precision: str = precision_setting()
    normalise_observations: bool = setting(True, "by their running mean and spread")
    normalise_rewards: bool = setting(True, "by the running spread of discounted returns")
    episodic: bool = setting(
        False, "time limits end the return, and the critic sees the steps and return so far"
    )


class Setup(NamedTuple):
    """What is fixed once an agent is built. Read sizes from this config, floats from a state's."""

    env: Env
    config: Any
    actor: Network
    critic: Network
    optimizer: Optimizer

    @property
    def rows(self) -> int:
        """Steps in a rollout."""
        return self.env.num_envs * self.config.rollout_steps

    @property
    def space(self) -> Any:
        """Of the observations in a `Rollout`."""
        space = self.env.observation_space
        return progress.space_with_progress(space) if self.config.episodic else space


class OnPolicyState(NamedTuple):
    key: Array
    config: Any
    iteration: Array
    actor: Learner
    critic: Learner
    normaliser: Any
    reward_scaler: normalise.RewardScaler
    collector: collect.Collector  # holds the actor's memory
    actor_extra: Any = None  # what a variant keeps beside each network: PPG's second optimisers,
    critic_extra: Any = None  # and a recurrent critic's memory
    store: Any = None  # PPG's past rollouts
    progress: Any = None  # the normaliser of what only an episodic critic sees


class Rollout(NamedTuple):
    """Leaves have shape (time, num_envs, ...)."""

    obs: Obs
    features: Obs  # `obs` encoded as it was for acting
    final_features: Obs  # `steps.final_obs`, encoded alike
    carry: Any  # the actor's memory before it acted
    action: Array  # before scaling and clipping
    log_prob: Array
    steps: Step  # with the rewards scaled


def init(setup: Setup, key: Array, run: ArrayLike = 0, config: Any = None) -> OnPolicyState:
    config, space = setup.config.with_floats_of(config), setup.env.observation_space
    key, actor_key, critic_key, env_key = jax.random.split(fast_key(key), 4)
    features = _joined(example_features(setup.space))

    def learner(network: Network, key: Array) -> Learner:
        params = network.init(key, features, network.blank(1), method="step")
        transform = with_norm_limit(setup.optimizer, config.learning_rate, config.max_grad_norm)
        return Learner(params, transform.init(params))

    head = setup.actor.head.clone(initial_log_std=config.initial_log_std)
    return OnPolicyState(
        key,
        config,
        jnp.uint32(0),
        learner(setup.actor.clone(head=head), actor_key),
        learner(setup.critic, critic_key),
        normalise.new_normaliser(space, config.normalise_observations),
        normalise.new_reward_scaler(setup.env.num_envs),
        collect.start(setup.env, env_key, run, setup.actor.blank()),
        critic_extra=setup.critic.blank(setup.env.num_envs),
        progress=normalise.new_normaliser(progress.SPACE, config.episodic),
    )


def restart(setup: Setup, state: OnPolicyState, run: ArrayLike = 0) -> OnPolicyState:
    key, env_key = jax.random.split(state.key)
    return state._replace(
        key=key,
        reward_scaler=state.reward_scaler._replace(discounted=jnp.zeros(setup.env.num_envs)),
        collector=collect.start(setup.env, env_key, run, setup.actor.blank()),
        critic_extra=setup.critic.blank(setup.env.num_envs) or state.critic_extra,
    )


def gather(setup: Setup, state: OnPolicyState) -> tuple[OnPolicyState, Rollout, Array, Metrics]:
    """Begin an iteration: follow the policy for `rollout_steps`, then update the normalisers.

    Also returns a key for the rest of the iteration.
    """
    env, config = setup.env, state.config
    key, noise_key, spare_key = jax.random.split(state.key, 3)
    encode = partial(normalise.encode, env.observation_space, state.normaliser)

    def act(obs: Obs, carry: Any, noise: Array) -> tuple[Array, Any, Any]:
        policy, following = setup.actor.advance(state.actor.params, encode(obs), carry)
        action = policy.sample(noise)
        record = (carry, action, policy.log_prob(action))
        return normalise.to_bounds(env.action_space, action), following, record

    noise = draw_noise(noise_key, env.action_space, (config.rollout_steps, env.num_envs))
    collector, seen = collect.rollout(env, act, state.collector, noise, setup.actor.blank())
    metrics, valid = collect.episode_metrics(seen), seen.step.valid
    normaliser = normalise.update_normaliser(state.normaliser, seen.obs, valid)
    if config.episodic:
        seen = progress.with_progress(seen)
        moments = normalise.update_moments(state.progress, seen.obs.progress, valid)
        state = state._replace(progress=moments)  # at once, as acting did not use it
    steps, scaler = seen.step, state.reward_scaler
    if config.normalise_rewards:
        scaler, reward = normalise.scale_rewards(scaler, steps, config.gamma)
        steps = steps._replace(reward=reward)
    carry, action, log_prob = seen.record
    features, final_features = (features_of(setup, state, x) for x in (seen.obs, steps.final_obs))
    rollout = Rollout(seen.obs, features, final_features, carry, action, log_prob, steps)
    state = state._replace(
        key=key,
        iteration=state.iteration + 1,
        normaliser=normaliser,
        reward_scaler=scaler,
        collector=collector,
    )
    return state, rollout, spare_key, metrics


def features_of(setup: Setup, state: OnPolicyState, obs: Obs) -> Obs:
    """What the networks take of observations in `setup.space`."""
    normaliser = state.normaliser
    if setup.config.episodic:
        normaliser = progress.WithProgress(normaliser, state.progress)
    return _joined(normalise.encode(setup.space, normaliser, obs))


def _joined(features: Obs) -> Obs:
    paired = isinstance(features, progress.WithProgress)
    return jnp.concatenate(features, axis=-1) if paired else features


def descent(setup: Setup, state: OnPolicyState, rate: float) -> optax.GradientTransformation:
    """The optimiser for the iteration under way, at `rate` times the schedule's factor."""
    decay = state.config.decay(steps_taken(state.iteration - 1, setup.rows))
    return with_norm_limit(setup.optimizer, rate * decay, state.config.max_grad_norm)


def check_rows(name: str, times: int, rows: int) -> None:
    """Refuse `times` rollouts of `rows` steps if they are too many to index."""
    if times * rows > MAX_ROWS:
        raise ValueError(
            f"{name} x num_envs x rollout_steps must be at most {MAX_ROWS:,}, got {times * rows:,}"
        )


def agent(
    name: str,
    setup: Setup,
    experience: Callable[..., Any],
    improve_policy: Callable[..., Any],
    improve_value: Callable[..., Any],
    init: Callable[..., OnPolicyState] = init,
) -> Agent:
    """Bind the functions of an algorithm, which each take `setup` first, into an agent."""
    env, config = setup.env, setup.config
    check_rows("epochs", config.epochs, setup.rows)
    if config.episodic:
        setup = setup._replace(actor=setup.actor.clone(inputs=setup.space.obs.shape[0]))

    def act(params: Any, features: Obs, carry: Any) -> tuple[Array, Any]:
        policy, carry = setup.actor.advance(params, features, carry)
        return policy.mode(), carry

    behaviour = Behaviour(act, env.observation_space, env.action_space)

    def policy(state: OnPolicyState) -> Policy:
        return Policy(behaviour, state.actor.params, state.normaliser, setup.actor.blank())

    batch = setup.rows // config.minibatches
    # Rollouts round as updates do, or the probability ratio would not start at 1.
    products = Products(config.precision, batch)
    actor, critic = (with_products(x, products) for x in (setup.actor, setup.critic))
    training = setup._replace(actor=actor, critic=critic)
    branches = (partial(improve_policy, training), partial(improve_value, training))
    stages = Stages(partial(experience, training), branches)
    parts = (partial(init, setup), jax.jit(stages.step), policy, partial(restart, setup))
    widths = layer_widths(env.observation_space, config.hidden)
    grain = "fine" if parallel.is_fine(max(batch, env.num_envs), widths) else None
    if config.epochs * setup.rows < MIN_OVERLAPPED_ROWS:
        return Agent(name, env, config, setup.rows, *parts, grain=grain)
    return StagedAgent(name, env, config, setup.rows, *parts, stages, grain=grain)

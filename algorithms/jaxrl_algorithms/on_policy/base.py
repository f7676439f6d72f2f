"""The acting half of an on-policy algorithm: the policy network, its rollouts and normalisers."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms import collect, normalise
from jaxrl_algorithms.agent import Algorithm, Metrics
from jaxrl_algorithms.config import check_rows, setting
from jaxrl_algorithms.env import Env, Obs, Step
from jaxrl_algorithms.networks import MLP, Network, NetworkConfig, PolicyHead, example_features
from jaxrl_algorithms.networks.distributions import draw_noise
from jaxrl_algorithms.networks.torsos import Torso, checked_torso
from jaxrl_algorithms.on_policy import progress
from jaxrl_algorithms.optimise import Learner, Optimizer, new_learner, with_norm_limit
from jaxrl_algorithms.policy import Behaviour, Policy
from jaxrl_algorithms.state import AgentState
from jaxrl_algorithms.tuning.keys import fast_key


class OnPolicyConfig(NetworkConfig):
    """The settings that every on-policy algorithm has."""

    rollout_steps: int = setting(128, "steps of each environment in an iteration", low=1)
    epochs: int = setting(10, "passes over each rollout", low=1)
    minibatches: int = setting(8, "gradient steps in a pass", low=1)
    max_grad_norm: float = setting(0.5, "limit on the norm of each network's gradient")
    initial_log_std: float = setting(0.0, "log of the action noise at the start", low=-math.inf)
    normalise_rewards: bool = setting(True, "by the running spread of discounted returns")
    episodic: bool = setting(
        False, "time limits end the return, and the critic sees the steps and return so far"
    )


class OnPolicyState(AgentState):
    """What acting needs. The memory of a recurrent actor is `collector.carry`."""

    actor: Learner
    normaliser: normalise.Normaliser
    reward_scaler: normalise.RewardScaler
    progress: normalise.Moments | None  # the normaliser of what only an episodic critic sees


class Rollout(NamedTuple):
    """What the policy did in one iteration. Leaves have shape (time, num_envs, ...)."""

    obs: Obs
    features: Obs  # `obs` as the networks take it, normalised as it was for acting
    final_features: Obs  # the same of each true successor, `steps.final_obs`
    carry: Any  # the actor's memory before it acted; None if it has none
    action: Array  # before scaling to the bounds and clipping
    log_prob: Array  # of `action`, under the policy that acted
    steps: Step  # with the rewards scaled, if the config says so
    weight: Array  # from `row_weights`


class OnPolicy(Algorithm):
    """Follows a stochastic policy. A subclass adds its critics, and a `step` that learns.

    Attributes:
        actor: the policy network, from features to a distribution over actions.
        space: that of the observations in a `Rollout`.
    """

    def __init__(
        self, env: Env, config: OnPolicyConfig | None, actor: Torso | None, optimizer: Optimizer
    ) -> None:
        super().__init__(env, config)
        space, episodic = env.observation_space, self.config.episodic
        self.steps_per_iteration = rows = env.num_envs * self.config.rollout_steps
        check_rows("epochs x num_envs x rollout_steps", self.config.epochs * rows)
        self.optimizer = optimizer
        self.space: Any = progress.space_with_progress(space) if episodic else space
        network = self.network("actor", actor, PolicyHead(env.action_space), space)
        inputs = jax.tree.leaves(space)[0].shape[0] if episodic else None  # all but the progress
        self.actor = network.clone(inputs=inputs)
        self._behaviour = Behaviour(self._best_action, space, env.action_space)

    def network(self, role: str, torso: Torso | None, head: Any, space: Any) -> Network:
        """`head` on `torso`, or on the default torso, for observations in `space`."""
        config = self.config
        default = MLP(config.hidden, config.activation)
        # Rollouts use these products too, or the probability ratio would not start at 1.
        training = config.precision, self.steps_per_iteration // config.minibatches
        torso = checked_torso(role, torso, default, progress.joined(example_features(space)))
        return Network(torso, head, training=training)

    def new_learner(self, network: Network, key: Array, config: Any) -> Learner:
        """Fresh parameters for `network`, with their optimiser's state."""
        params = network.new_params(key, progress.joined(example_features(self.space)))
        transform = with_norm_limit(self.optimizer, config.learning_rate, config.max_grad_norm)
        return new_learner(params, transform)

    def init(self, key: Array, run: ArrayLike = 0, config: Any = None) -> Any:
        env, config = self.env, self.config.with_floats_of(config)
        key, actor_key, _, env_key = jax.random.split(fast_key(key), 4)
        head = self.actor.head.clone(initial_log_std=config.initial_log_std)
        return OnPolicyState(
            key,
            config,
            jnp.uint32(0),
            collect.start(env, env_key, run, self.actor.initial_carry()),
            self.new_learner(self.actor.clone(head=head), actor_key, config),
            normalise.new_normaliser(env.observation_space, config.normalise_observations),
            normalise.new_reward_scaler(env.num_envs),
            normalise.new_normaliser(progress.SPACE, config.episodic),
        )

    def spare_key(self, key: Array) -> Array:
        """The part of `init`'s `key` that it leaves for a subclass's networks."""
        return jax.random.split(fast_key(key), 4)[2]

    def restart(self, state: Any, run: ArrayLike = 0) -> Any:
        key, env_key = jax.random.split(state.key)
        return state._replace(
            key=key,
            reward_scaler=state.reward_scaler._replace(discounted=jnp.zeros(self.env.num_envs)),
            collector=collect.start(self.env, env_key, run, self.actor.initial_carry()),
        )

    def collect(self, state: Any) -> tuple[Any, Rollout, Array, Metrics]:
        """Begin an iteration: follow the policy for `rollout_steps`, then update the normalisers.

        Returns:
            The state, the rollout, a key for the rest of the iteration, and the episodes' metrics.
        """
        env, config = self.env, state.config
        key, noise_key, spare_key = jax.random.split(state.key, 3)
        encode = partial(normalise.encode, env.observation_space, state.normaliser)

        def act(obs: Obs, carry: Any, noise: Array) -> tuple[Array, Any, Any]:
            policy, after = self.actor.apply(state.actor.params, encode(obs), carry, method="step")
            action = policy.sample(noise)
            record = (carry, action, policy.log_prob(action))
            return normalise.to_bounds(env.action_space, action), after, record

        noise = draw_noise(noise_key, env.action_space, (config.rollout_steps, env.num_envs))
        blank = self.actor.initial_carry()
        collector, seen = collect.rollout(env, act, state.collector, noise, blank)
        carry, action, log_prob = seen.record
        # These two follow from what is kept anyway, so the loop above need not store them.
        next_obs = jax.tree.map(lambda x, y: jnp.append(x[1:], y[None], 0), seen.obs, collector.obs)
        seen = seen._replace(action=action, step=seen.step._replace(obs=next_obs))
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
        features = self.features(state, seen.obs), self.features(state, steps.final_obs)
        rollout = Rollout(seen.obs, *features, carry, action, log_prob, steps, row_weights(valid))
        state = state._replace(
            key=key,
            iteration=state.iteration + 1,
            normaliser=normaliser,
            reward_scaler=scaler,
            collector=collector,
        )
        return state, rollout, spare_key, metrics

    def features(self, state: OnPolicyState, obs: Obs) -> Obs:
        """What the networks take of observations in `self.space`, with any batch axes."""
        normaliser = state.normaliser
        if self.config.episodic:
            normaliser = progress.WithProgress(normaliser, state.progress)
        return progress.joined(normalise.encode(self.space, normaliser, obs))

    def make_optimizer(self, state: Any, learning_rate: float) -> optax.GradientTransformation:
        """The optimiser for the iteration under way, with its schedule and its limit on norms."""
        decay = state.config.decay(self.steps_taken(state.iteration - 1))
        return with_norm_limit(self.optimizer, learning_rate * decay, state.config.max_grad_norm)

    def policy(self, state: OnPolicyState) -> Policy:
        carry = self.actor.initial_carry()
        return Policy(self._behaviour, state.actor.params, state.normaliser, carry)

    def _best_action(self, params: Any, features: Obs, carry: Any) -> tuple[Array, Any]:
        policy, carry = self.actor.plain().apply(params, features, carry, method="step")
        return policy.mode(), carry


def row_weights(valid: Array) -> Array:
    """0 for invalid rows, and for the rest what makes `mean(weight * x)` their mean of `x`."""
    weight = valid.astype(jnp.float32)
    return weight * (valid.size / jnp.maximum(weight.sum(), 1))

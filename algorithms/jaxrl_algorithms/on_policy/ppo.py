"""Proximal policy optimisation (Schulman et al. 2017), with separate policy and value networks.

`PPO.step` is an iteration, the paper's Algorithm 1, and `clipped_surrogate` is its objective.
A variant extends the class: see docs/algorithms/parts.md.

`OnPolicy`, in base.py, does the acting. It gives the policy network `self.actor`, and `collect`,
which returns a `Rollout`. For each step of each environment, that holds:

- `features` and `final_features`: the normalised observation, and its true successor;
- `action`, and its `log_prob` under the policy that acted;
- `steps`: the scaled `reward`, whether the episode ended, and `info`, where a cost would be;
- `weight`: 0 for a step that is invalid because a simulator crashed. The others are equal, and
  the mean is 1. Multiply each term of a loss by it.
"""

from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.agent import Metrics, factory
from jaxrl_algorithms.config import check_divides, setting
from jaxrl_algorithms.env import Env
from jaxrl_algorithms.networks import Network, ValueHead
from jaxrl_algorithms.networks.distributions import Distribution
from jaxrl_algorithms.networks.torsos import Torso
from jaxrl_algorithms.on_policy.advantage import gae, standardise, successor_values
from jaxrl_algorithms.on_policy.base import OnPolicy, OnPolicyConfig, OnPolicyState, Rollout
from jaxrl_algorithms.optimise import Learner, Loss, Optimizer, as_rows, fit_minibatches, ppo_adam
from jaxrl_algorithms.tuning.keys import shuffled


class PPOConfig(OnPolicyConfig):
    """PPO's settings. `clip` is the paper's epsilon, and `entropy_weight` its c2."""

    gae_lambda: float = setting(0.95, "decay of the advantage trace", high=1)
    clip: float = setting(0.2, "how far the probability ratio may move from 1")
    entropy_weight: float = setting(0.0, "weight of the entropy bonus")


class PPOState(OnPolicyState):
    """The critic, beside the `actor`, normalisers, episodes and `config` of an `OnPolicyState`.

    A `Learner` is a network's parameters with its optimiser's state.
    """

    critic: Learner


class Estimate(NamedTuple):
    """GAE advantages and value targets. Arrays have shape (time, num_envs)."""

    advantage: Array
    target: Array  # the return that the critic should predict
    memory: Any = None  # the hidden state of a recurrent critic


class PolicyBatch(NamedTuple):
    """The steps that the policy learns from. In a loss, leaves have shape (minibatch size, ...)."""

    inputs: Any  # the rollout's `features`
    action: Array
    log_prob: Array  # of `action`, under the old policy that collected it
    advantage: Array
    weight: Array  # as in the rollout


class ValueBatch(NamedTuple):
    """The same steps for a critic."""

    inputs: Any
    target: Array
    weight: Array


def clipped_surrogate(ratio: Array, advantage: Array, epsilon: float) -> Array:
    """L^CLIP of each step (equation 7): min(r A, clip(r, 1 - epsilon, 1 + epsilon) A)."""
    chex.assert_equal_shape([ratio, advantage], exception_type=ValueError)
    clipped = jnp.clip(ratio, 1 - epsilon, 1 + epsilon)
    return jnp.minimum(ratio * advantage, clipped * advantage)


class PPO(OnPolicy):
    """PPO, for continuous and discrete actions.

    `ppo(...)` returns an agent for `train`, and `PPO` is the class to extend.

    `self.actor` and `self.critic` are the networks, which hold no parameters: those are in
    `state.actor` and `state.critic`. Read sizes and switches from `self.config`, which is fixed.
    Read floats from `state.config`, or sweeps and `vmap` will not vary them.

    Args:
        env: the environments to train in.
        config: the settings; by default `PPOConfig()`.
        actor, critic: Flax torsos, from normalised observations (batch, ...) to a hidden layer
            (batch, width). By default each is an MLP of the config's `hidden` layers.
        optimizer: a function from the learning rate to an Optax optimiser.
    """

    config_class = PPOConfig

    def __init__(
        self,
        env: Env,
        config: PPOConfig | None = None,
        *,
        actor: Torso | None = None,
        critic: Torso | None = None,
        optimizer: Optimizer = ppo_adam,
    ) -> None:
        super().__init__(env, config, actor, optimizer)
        self.critic = self.network("critic", critic, ValueHead(), self.space)
        self.check(actor, critic)

    def check(self, *torsos: Torso | None) -> None:
        """Refuse sizes that do not fit, and warn of settings that a user's torsos make unused."""
        rows = ("num_envs x rollout_steps", self.steps_per_iteration)
        check_divides(("minibatches", self.config.minibatches), rows)
        self.config.warn_if_unused(*torsos)

    def init(self, key: Array, run: ArrayLike = 0, config: Any = None) -> Any:
        """A fresh state. `run` tells apart the runs that share a bridge's simulators.

        `spare_key(key)` always gives the same key, so fold a number into it for a second critic.
        """
        state = super().init(key, run, config)
        return PPOState(**vars(state), critic=self.new_critic(self.spare_key(key), state.config))

    def new_critic(self, key: Array, config: PPOConfig) -> Learner:
        """Fresh parameters for `self.critic`. A variant may keep any number of critics."""
        return self.new_learner(self.critic, key, config)

    def step(self, state: Any) -> tuple[Any, Metrics]:
        """One iteration: act, estimate the advantages, and fit both networks to that rollout."""
        # Run the policy for `rollout_steps` steps in each environment.
        state, rollout, key, episode_metrics = self.collect(state)
        estimate = self.estimate(state, state.critic, rollout, rollout.steps.reward)
        advantage = standardise(estimate.advantage, rollout.weight)  # to mean 0 and variance 1
        # Both networks go `epochs` times over the rollout, each with its own loss and optimiser.
        minibatches = self.minibatches(key, self.config.epochs)
        state, policy_metrics = self.update_actor(state, rollout, advantage, minibatches)
        critic, value_metrics = self.fit_critic(state, state.critic, rollout, estimate, minibatches)
        return state._replace(critic=critic), episode_metrics | policy_metrics | value_metrics

    def estimate(self, state: Any, critic: Any, rollout: Rollout, reward: Array) -> Estimate:
        """Compute GAE advantages and value targets for `reward`, of shape (time, num_envs)."""
        value, next_value, memory = self.values(critic, rollout)
        steps, config = rollout.steps._replace(reward=reward), state.config
        advantage = gae(steps, value, next_value, config.gamma, config.gae_lambda)
        return Estimate(advantage, value + advantage, memory)

    def values(self, critic: Any, rollout: Rollout) -> tuple[Array, Array, Any]:
        """V(s_t) and V(s_t+1) for each step, and a recurrent critic's hidden state, or None.

        Where a time limit cut an episode, s_t+1 is its last observation and not the next start.
        """

        def value_fn(features: Any) -> Array:
            value = self.critic.apply(critic.params, as_rows(features))
            return value.reshape(-1, self.env.num_envs)

        value, truncated = value_fn(rollout.features), rollout.steps.truncated
        return value, successor_values(value_fn, value, rollout.final_features, truncated), None

    def minibatches(self, key: Array, epochs: int) -> Array:
        """Row indices for each gradient step, (gradient steps, size). An epoch uses every row."""
        return shuffled(key, self.steps_per_iteration, epochs, self.config.minibatches)

    def policy_loss(
        self, params: Any, policy: Distribution, batch: PolicyBatch, config: Any
    ) -> tuple[Array, Metrics]:
        """-(L^CLIP + c2 x entropy) on a minibatch, and metrics, which are averaged later.

        Args:
            params: the actor's parameters. They are unused here, but a penalty may need them.
            policy: pi(. | s), the distribution that they give for each of `batch.inputs`.
        """
        weight = batch.weight
        # The probability ratio r = pi(a | s) / pi_old(a | s). An invalid step's is held at 1.
        log_ratio = jnp.where(weight > 0, policy.log_prob(batch.action) - batch.log_prob, 0.0)
        ratio = jnp.exp(log_ratio)
        surrogate = weight * clipped_surrogate(ratio, batch.advantage, config.clip)
        entropy = weight * policy.entropy()
        loss = -jnp.mean(surrogate + config.entropy_weight * entropy)
        approx_kl = weight * (ratio - 1 - log_ratio)  # estimates KL(pi_old || pi)
        return loss, {"policy_loss": -surrogate, "entropy": entropy, "approx_kl": approx_kl}

    def value_loss(
        self, params: Any, value: Array, batch: ValueBatch, config: Any
    ) -> tuple[Array, Metrics]:
        """L^VF on a minibatch: half the squared error of the critic's `value`, V(s)."""
        error = value - batch.target
        loss = batch.weight * error * error / 2
        return loss.mean(), {"value_loss": loss}

    def update_actor(
        self, state: Any, rollout: Rollout, advantage: Array, minibatches: Array
    ) -> tuple[Any, Metrics]:
        """The state after a gradient step on `policy_loss` for each minibatch, and its metrics."""
        inputs, weight = rollout.features, rollout.weight
        batch = PolicyBatch(inputs, rollout.action, rollout.log_prob, advantage, weight)
        loss = bind_loss(self.policy_loss, self.actor, state.config)
        actor, metrics = self._fit(state, loss, state.actor, batch, minibatches)
        return state._replace(actor=actor), metrics

    def fit_critic(
        self, state: Any, critic: Any, rollout: Rollout, estimate: Estimate, minibatches: Array
    ) -> tuple[Learner, Metrics]:
        """Take a gradient step on `value_loss` for each minibatch, from the `Learner` `critic`.

        It returns the critic and not the state, so that it serves any number of critics.
        """
        batch = ValueBatch(rollout.features, estimate.target, rollout.weight)
        loss = bind_loss(self.value_loss, self.critic, state.config)
        return self._fit(state, loss, critic, batch, minibatches)

    def _fit(self, state: Any, loss: Loss, learner: Any, batch: Any, minibatches: Array) -> Any:
        transform = self.make_optimizer(state, state.config.learning_rate)  # Adam, on a schedule
        return fit_minibatches(loss, transform, learner, self.rows(batch), minibatches)

    def rows(self, batch: Any) -> Any:
        """Flatten leaves of shape (time, num_envs, ...) to one row for each step."""
        return as_rows(batch)


def bind_loss(loss: Any, network: Network, config: Any) -> Loss:
    """Make a function of (params, batch) that runs `network` and hands its output to `loss`."""
    return lambda params, batch: loss(params, network.apply(params, batch.inputs), batch, config)


ppo = factory(PPO, "ppo")

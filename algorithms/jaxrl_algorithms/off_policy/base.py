"""The loop that DQN, DDPG, TD3 and SAC share: act, store the step in replay, and update."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms import collect, normalise
from jaxrl_algorithms.agent import Agent, Algorithm, Metrics
from jaxrl_algorithms.config import MAX_ROWS, check_rows, setting
from jaxrl_algorithms.env import Discrete, Env, Obs, Step
from jaxrl_algorithms.networks import MLP, Network, NetworkConfig
from jaxrl_algorithms.networks.torsos import Torso, checked_torso
from jaxrl_algorithms.off_policy import replay
from jaxrl_algorithms.off_policy.replay import ReplayBatch, ReplayBuffer
from jaxrl_algorithms.optimise import Optimizer
from jaxrl_algorithms.policy import Behaviour, Policy
from jaxrl_algorithms.state import AgentState, per_run
from jaxrl_algorithms.task import where_rows
from jaxrl_algorithms.tuning.control import inlined, scan_packed
from jaxrl_algorithms.tuning.keys import fast_key, random_below, split_by_counting

Networks = TypeVar("Networks")
# Uniform within 1 / sqrt(inputs), as in the DDPG paper.
FAN_IN_UNIFORM = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class OffPolicyConfig(NetworkConfig):
    """The settings that every off-policy algorithm has."""

    hidden: tuple[int, ...] = (256, 256)
    activation: str = "relu"
    normalise_observations: bool = False
    layer_norm: bool = setting(False, "normalise each hidden layer of the default networks")
    buffer_size: int = setting(1_000_000, "transitions that replay holds", low=1, high=MAX_ROWS)
    batch_size: int = setting(256, "transitions in an update", low=1, high=2**24)
    learning_starts: int = setting(1000, "environment steps of random actions before any update")
    updates_per_step: float = setting(1.0, "updates for each step of one environment", high=1e4)
    n_steps: int = setting(1, "rewards that a target sums before it bootstraps", low=1, high=1000)
    tau: float = setting(0.005, "how far the target networks move when they do", high=1)
    rollout_steps: int = setting(64, "steps of each environment in an iteration", low=1)


class OffPolicyState(AgentState, Generic[Networks]):
    """The state of the loop. Each algorithm has its own class of `networks`."""

    networks: Networks
    normaliser: normalise.Normaliser
    replay: ReplayBuffer = per_run()
    noise: Array | None = per_run()  # each environment's last exploration noise, if that matters
    extra_steps: Array = per_run()  # observed since the last whole iteration
    updates: Array = per_run()  # uint32, and free to wrap: it only times what happens periodically
    updates_due: Array = per_run()  # a float, as the ratio may be a fraction


@dataclass(frozen=True, eq=False)
class OffPolicyAgent(Agent):
    """An agent that also offers the pure parts of its `step`, for asynchronous collection.

    `env_ids` (batch,) names distinct environments, in any order. An id of `num_envs` or more is
    padding, so that one compiled size serves any number. Donate the state, or each call copies
    the replay buffer.

    Attributes:
        act: `act(state, env_ids, obs)` gives (state, action, choice): exploring actions in the
            environment's units, and the same as the learner sees them.
        observe: `observe(state, env_ids, obs, choice, step)` gives the state with those
            transitions stored and counted, and `updates_due` raised to hold the ratio.
        update: `update(state, limit=inf)` gives (state, metrics) after the updates that are due,
            or `limit` of them. Its metrics are `updates` and means over them, 0 if none ran.
    """

    act: Callable[[Any, Array, Obs], tuple[Any, Array, Array]]
    observe: Callable[[Any, Array, Obs, Array, Step], Any]
    update: Callable[..., tuple[Any, Metrics]]


class OffPolicy(Algorithm):
    """Learns from replay. A subclass gives the networks, how they act, and one update of them.

    Its methods take observations encoded, and actions as integers from 0 or in [-1, 1] units.

    Attributes:
        batches: how many times `batch_size` rows `learn` takes.
        initial_noise: one environment's `state.noise` at the start of an episode.
    """

    batches = 1
    initial_noise: Any = None

    def __init__(self, env: Env, config: OffPolicyConfig | None, optimizer: Optimizer) -> None:
        super().__init__(env, config)
        self.steps_per_iteration = env.num_envs * self.config.rollout_steps
        check_rows("num_envs x rollout_steps", self.steps_per_iteration)
        replay.check_capacity(env, self.config.buffer_size, self.config.n_steps)
        self.optimizer, self._layout = optimizer, replay.layout(env)
        self._behaviour = Behaviour(
            lambda params, features, carry: (self.best_action(params, features), carry),
            env.observation_space,
            env.action_space,
        )

    @abstractmethod
    def new_networks(self, key: Array, transform: optax.GradientTransformation) -> Any:
        """A fresh `state.networks`, with the states of the optimiser `transform`."""

    @abstractmethod
    def policy_params(self, networks: Any) -> Any:
        """The parameters that `best_action` takes."""

    @abstractmethod
    def best_action(self, params: Any, features: Obs) -> Array:
        """The deterministic action for each of a batch of observations."""

    @abstractmethod
    def explore(self, state: Any, key: Array, features: Obs, noise: Any) -> tuple[Array, Any]:
        """An exploring action for each of a batch of observations, and their new `noise`."""

    @abstractmethod
    def learn(self, state: Any, batch: ReplayBatch, key: Array) -> tuple[Any, Metrics]:
        """`state.networks` after one update on `batch`, and scalar metrics."""

    def epsilon(self, state: Any) -> Array | None:
        """The chance of a uniformly random action in place of `explore`'s, if there is one."""
        return None

    def network(self, role: str, torso: Torso | None, outputs: int, example: Any) -> Network:
        """A linear head on `torso`, or on the default one, for inputs shaped like `example`."""
        config = self.config
        default = MLP(config.hidden, config.activation, config.layer_norm, FAN_IN_UNIFORM)
        torso = checked_torso(role, torso, default, example)
        head = nn.Dense(outputs, kernel_init=FAN_IN_UNIFORM)
        return Network(torso, head, training=(config.precision, config.batch_size))

    def steps_so_far(self, state: Any) -> Array:
        """The environment steps that `state` has observed, as a float."""
        return self.steps_taken(state.iteration) + state.extra_steps

    def make_optimizer(self, state: Any) -> optax.GradientTransformation:
        """The optimiser at this point of its schedule."""
        config = state.config
        return self.optimizer(config.learning_rate * config.decay(self.steps_so_far(state)))

    def init(self, key: Array, run: ArrayLike = 0, config: Any = None) -> OffPolicyState[Any]:
        env, config = self.env, self.config.with_floats_of(config)
        key, network_key, env_key = jax.random.split(fast_key(key), 3)
        return OffPolicyState(
            key=key,
            config=config,
            iteration=jnp.uint32(0),
            collector=collect.start(env, env_key, run),
            networks=self.new_networks(network_key, self.optimizer(config.learning_rate)),
            normaliser=normalise.new_normaliser(
                env.observation_space, config.normalise_observations
            ),
            replay=replay.empty(self._layout, env.num_envs, config.buffer_size, config.n_steps),
            noise=self._fresh_noise(),
            extra_steps=jnp.uint32(0),
            updates=jnp.uint32(0),
            updates_due=jnp.float32(0),
        )

    def step(self, state: Any) -> tuple[Any, Metrics]:
        """`rollout_steps` times: act in every environment, store that, and do the updates due."""
        everyone = jnp.arange(self.env.num_envs)

        def once(carry: tuple[Any, Metrics]) -> tuple[Any, collect.Transition]:
            state, totals = carry
            state, action, choice = self.act(state, everyone, state.collector.obs)
            collector, seen = collect.advance(
                self.env, lambda *_: (action, None, None), state.collector, None
            )
            state = self._store(state, everyone, seen.obs, choice, seen.step)
            numbers = {name: seen.step.info[name] for name in seen.info_totals}
            logged = seen._replace(step=seen.step._replace(final_obs=None, info=numbers))
            return self._updates(state._replace(collector=collector), totals), logged

        start = state, self._no_totals(state)
        (after, totals), seen = scan_packed(once, start, self.config.rollout_steps)
        metrics = collect.episode_metrics(seen) | _means(totals, after.updates - state.updates)
        return self._count_iterations(after), metrics

    def act(self, state: Any, env_ids: Array, obs: Obs) -> tuple[Any, Array, Array]:
        """See `OffPolicyAgent`. Actions are uniformly random until `learning_starts`."""
        space = self.env.action_space
        key, (explore_key, coin_key), (random_key, _) = split_by_counting(state.key, 2)
        noise = jax.tree.map(lambda x: x[env_ids], state.noise)
        choice, noise = self.explore(state, explore_key, self._encode(state, obs), noise)
        at_random = self.steps_so_far(state) < self.config.learning_starts
        if (epsilon := self.epsilon(state)) is not None:
            at_random |= jax.random.uniform(coin_key, env_ids.shape) < epsilon
        if isinstance(space, Discrete):
            uniform = random_below(random_key, space.n, len(choice))
        else:
            uniform = jax.random.uniform(random_key, choice.shape, jnp.float32, -1, 1)
        choice = where_rows(at_random, uniform, choice)
        state = state._replace(key=key, noise=_put(state.noise, env_ids, noise))
        return state, normalise.to_bounds(space, choice), choice

    def observe(self, state: Any, env_ids: Array, obs: Obs, choice: Array, step: Step) -> Any:
        """See `OffPolicyAgent`."""
        return self._count_iterations(self._store(state, env_ids, obs, choice, step))

    def update(self, state: Any, limit: ArrayLike = jnp.inf) -> tuple[Any, Metrics]:
        """See `OffPolicyAgent`."""
        after, totals = self._updates(state, self._no_totals(state), limit)
        return after, _means(totals, after.updates - state.updates)

    def restart(self, state: Any, run: ArrayLike = 0) -> Any:
        key, (env_key,), _ = split_by_counting(state.key, 1)
        collector = collect.start(self.env, env_key, run)
        return state._replace(
            key=key, noise=self._fresh_noise(), replay=replay.cut(state.replay), collector=collector
        )

    def policy(self, state: Any) -> Policy:
        return Policy(self._behaviour, self.policy_params(state.networks), state.normaliser)

    def agent(self, name: str) -> OffPolicyAgent:
        whole = {k: x for k, x in vars(super().agent(name)).items() if not k.startswith("_")}
        return OffPolicyAgent(**whole, act=self.act, observe=self.observe, update=self.update)

    def _encode(self, state: Any, obs: Obs) -> Obs:
        return normalise.encode(self.env.observation_space, state.normaliser, obs)

    def _fresh_noise(self) -> Any:
        return jax.tree.map(lambda x: jnp.tile(x, (self.env.num_envs, 1)), self.initial_noise)

    def _store(self, state: Any, env_ids: Array, obs: Obs, choice: Array, step: Step) -> Any:
        config, real = state.config, env_ids < self.env.num_envs
        step = step._replace(valid=step.valid & real)
        noise = jax.tree.map(lambda x: x[env_ids], state.noise)
        noise = where_rows(step.restarted, self.initial_noise, noise)
        counted = jnp.where(self.steps_so_far(state) < config.learning_starts, 0, step.valid.sum())
        return state._replace(
            extra_steps=state.extra_steps + real.sum(dtype=jnp.uint32),
            updates_due=state.updates_due + config.updates_per_step * counted,
            normaliser=normalise.update_normaliser(state.normaliser, obs, step.valid),
            noise=_put(state.noise, env_ids, noise),
            replay=replay.add(state.replay, env_ids, obs, choice, step, config.gamma),
        )

    def _count_iterations(self, state: Any) -> Any:
        whole, extra = jnp.divmod(state.extra_steps, self.steps_per_iteration)
        return state._replace(iteration=state.iteration + whole, extra_steps=extra)

    @cached_property
    def _sample_and_learn(self) -> Any:
        """From a state to its next key and networks, and metrics."""

        def once(state: Any) -> tuple[Array, Any, Metrics]:
            key, (batch_key,), (own_key,) = split_by_counting(state.key, 1)
            rows = self.batches * self.config.batch_size
            batch = replay.sample(state.replay, self._layout, batch_key, rows)
            obs, next_obs = self._encode(state, batch.obs), self._encode(state, batch.next_obs)
            return key, *self.learn(state, batch._replace(obs=obs, next_obs=next_obs), own_key)

        return inlined(once)

    def _no_totals(self, state: Any) -> Metrics:
        return jax.tree.map(jnp.zeros_like, self._sample_and_learn.eval_shape(state)[2])

    def _updates(self, state: Any, totals: Metrics, limit: ArrayLike = jnp.inf) -> Any:
        """Run the updates that are due, and add their metrics to `totals`."""
        count = jnp.floor(jnp.minimum(state.updates_due, limit))
        last = state.updates + jnp.uint32(count)

        def once(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            updates, key, networks, totals = carry
            now = state._replace(updates=updates, key=key, networks=networks)
            key, networks, metrics = self._sample_and_learn(now)
            return updates + 1, key, networks, jax.tree.map(jnp.add, totals, metrics)

        # Replay stays out of the carry: under `vmap` a loop's carry is copied on every turn.
        _, key, networks, totals = jax.lax.while_loop(
            lambda carry: carry[0] != last, once, (state.updates, state.key, state.networks, totals)
        )
        due = state.updates_due - count
        return state._replace(key=key, networks=networks, updates=last, updates_due=due), totals


def _means(totals: Metrics, count: Array) -> Metrics:
    return {"updates": count} | {name: x / jnp.maximum(count, 1) for name, x in totals.items()}


def _put(everyone: Any, env_ids: Array, rows: Any) -> Any:
    return jax.tree.map(lambda x, new: x.at[env_ids].set(new, mode="drop"), everyone, rows)

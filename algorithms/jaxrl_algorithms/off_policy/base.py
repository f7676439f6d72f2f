"""The loop that DQN, DDPG, TD3 and SAC share: act, observe, update. Each supplies a `Rule`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms import collect, normalise
from jaxrl_algorithms.agent import Agent, Metrics, steps_taken
from jaxrl_algorithms.config import Config, setting
from jaxrl_algorithms.env import ActionSpace, Discrete, Env, Obs, Step
from jaxrl_algorithms.networks import ACTIVATIONS, layer_widths
from jaxrl_algorithms.off_policy import replay
from jaxrl_algorithms.optimise import Optimizer
from jaxrl_algorithms.policy import Behaviour, Policy
from jaxrl_algorithms.task import where_rows
from jaxrl_algorithms.tuning import parallel
from jaxrl_algorithms.tuning.keys import fast_key, tick
from jaxrl_algorithms.tuning.products import precision_setting


class OffPolicyConfig(Config, kw_only=True):
    buffer_size: int = setting(
        1_000_000, "transitions that replay holds", low=1, high=replay.MAX_CAPACITY
    )
    batch_size: int = setting(256, "transitions in an update", low=1)
    learning_starts: int = setting(1000, "environment steps of random actions before any update")
    updates_per_step: float = setting(1.0, "updates for each step of one environment", high=1e4)
    n_steps: int = setting(1, "rewards that a target sums before it bootstraps", low=1, high=1000)
    tau: float = setting(0.005, "how far the target networks move when they do", high=1)
    rollout_steps: int = setting(64, "steps of each environment in an iteration", low=1)
    hidden: tuple[int, ...] = setting((256, 256), "widths of the default networks' layers", low=1)
    activation: str = setting("relu", "of the default networks", choices=tuple(ACTIVATIONS))
    layer_norm: bool = setting(False, "normalise each hidden layer of the default networks")
    precision: str = precision_setting()
    normalise_observations: bool = setting(False, "by their running mean and spread")


class OffPolicyState(NamedTuple):
    key: Array
    config: Any
    iteration: Array
    extra_steps: Array  # observed since the last whole iteration
    updates: Array  # uint32, and free to wrap: it only times what happens periodically
    updates_due: Array  # a float, as the ratio may be a fraction
    networks: Any
    normaliser: Any
    noise: Any  # each environment's exploration memory; None if the rule has none
    replay: replay.Replay
    collector: collect.Collector


class Rule(NamedTuple):
    """What tells one off-policy algorithm from another. Observations arrive encoded.

    Attributes:
        init: (config, optimiser, key) to networks.
        learn: (config, optimiser, networks, batch, key, updates so far) to (networks, metrics).
        metrics: the names of those metrics.
        policy_params: networks to the parameters that `greedy` takes.
        greedy: (params, features) to the deterministic action.
        explore: (state, key, features, noise) to (action, noise); None acts greedily.
        epsilon: (config, steps so far) to the chance of a uniformly random action instead.
        batches: how many times `batch_size` rows `learn` takes.
        initial_noise: one environment's exploration memory at the start of an episode.
    """

    init: Callable[..., Any]
    learn: Callable[..., tuple[Any, Metrics]]
    metrics: tuple[str, ...]
    policy_params: Callable[[Any], Any]
    greedy: Callable[[Any, Obs], Array]
    explore: Callable[..., tuple[Array, Any]] | None = None
    epsilon: Callable[[Any, Array], Array] | None = None
    batches: int = 1
    initial_noise: Any = None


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

    act: Callable[[OffPolicyState, Array, Obs], tuple[OffPolicyState, Array, Array]]
    observe: Callable[[OffPolicyState, Array, Obs, Array, Step], OffPolicyState]
    update: Callable[..., tuple[OffPolicyState, Metrics]]


def off_policy(
    name: str, env: Env, base: OffPolicyConfig, rule: Rule, optimizer: Optimizer
) -> OffPolicyAgent:
    """Bind `rule` to `env`. `base` has been checked."""
    replay.check_capacity(env, base.buffer_size, base.n_steps)
    space, action_space, shapes = env.observation_space, env.action_space, replay.layout(env)
    per_iteration = env.num_envs * base.rollout_steps

    def steps_of(state: OffPolicyState) -> Array:
        return steps_taken(state.iteration, per_iteration) + state.extra_steps

    def transform(config: OffPolicyConfig, steps: ArrayLike) -> optax.GradientTransformation:
        return optimizer(config.learning_rate * config.decay(steps))

    def fresh_noise() -> Any:
        return jax.tree.map(lambda x: jnp.tile(x, (env.num_envs, 1)), rule.initial_noise)

    def init(key: Array, run: ArrayLike = 0, config: Any = None) -> OffPolicyState:
        config = base.with_floats_of(config)
        key, network_key, env_key = jax.random.split(fast_key(key), 3)
        return OffPolicyState(
            key=key,
            config=config,
            iteration=jnp.uint32(0),
            extra_steps=jnp.uint32(0),
            updates=jnp.uint32(0),
            updates_due=jnp.float32(0),
            networks=rule.init(config, transform(config, 0.0), network_key),
            normaliser=normalise.new_normaliser(space, base.normalise_observations),
            noise=fresh_noise(),
            replay=replay.empty(shapes, env.num_envs, base.buffer_size, base.n_steps),
            collector=collect.start(env, env_key, run),
        )

    def act(state: OffPolicyState, env_ids: Array, obs: Obs) -> tuple[OffPolicyState, Array, Array]:
        key, (explore_key, coin_key), (random_key, _) = tick(state.key, 2)
        steps, features = steps_of(state), normalise.encode(space, state.normaliser, obs)
        noise = jax.tree.map(lambda x: x[env_ids], state.noise)
        if rule.explore:
            choice, noise = rule.explore(state, explore_key, features, noise)
        else:
            choice = rule.greedy(rule.policy_params(state.networks), features)
        at_random = steps < base.learning_starts
        if rule.epsilon:
            coin = jax.random.uniform(coin_key, env_ids.shape)
            at_random |= coin < rule.epsilon(state.config, steps)
        choice = where_rows(at_random, _uniform(random_key, action_space, choice.shape), choice)
        state = state._replace(key=key, noise=_put(state.noise, env_ids, noise))
        return state, normalise.to_bounds(action_space, choice), choice

    def store(
        state: OffPolicyState, env_ids: Array, obs: Obs, choice: Array, step: Step
    ) -> OffPolicyState:
        config, real = state.config, env_ids < env.num_envs
        step = step._replace(valid=step.valid & real)
        noise = jax.tree.map(lambda x: x[env_ids], state.noise)
        noise = where_rows(step.restarted, rule.initial_noise, noise)
        earning = jnp.where(steps_of(state) < base.learning_starts, 0, step.valid.sum())
        return state._replace(
            extra_steps=state.extra_steps + real.sum(dtype=jnp.uint32),
            updates_due=state.updates_due + config.updates_per_step * earning,
            normaliser=normalise.update_normaliser(state.normaliser, obs, step.valid),
            noise=_put(state.noise, env_ids, noise),
            replay=replay.add(state.replay, env_ids, obs, choice, step, config.gamma),
        )

    def carry_over(state: OffPolicyState) -> OffPolicyState:
        whole, extra = jnp.divmod(state.extra_steps, per_iteration)
        return state._replace(iteration=state.iteration + whole, extra_steps=extra)

    def observe(
        state: OffPolicyState, env_ids: Array, obs: Obs, choice: Array, step: Step
    ) -> OffPolicyState:
        return carry_over(store(state, env_ids, obs, choice, step))

    def learn(
        state: OffPolicyState, totals: Metrics, limit: ArrayLike = jnp.inf
    ) -> tuple[OffPolicyState, Metrics]:
        """Run the updates that are due, and add their metrics to `totals`."""
        count = jnp.floor(jnp.minimum(state.updates_due, limit))
        descent, last = transform(state.config, steps_of(state)), state.updates + jnp.uint32(count)

        def once(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            updates, key, networks, totals = carry
            key, (batch_key,), (own_key,) = tick(key, 1)
            batch = replay.sample(state.replay, shapes, batch_key, rule.batches * base.batch_size)
            batch = batch._replace(
                obs=normalise.encode(space, state.normaliser, batch.obs),
                next_obs=normalise.encode(space, state.normaliser, batch.next_obs),
            )
            networks, metrics = rule.learn(state.config, descent, networks, batch, own_key, updates)
            return updates + 1, key, networks, jax.tree.map(jnp.add, totals, metrics)

        # Replay stays out of the carry: under `vmap` a loop's carry is copied on every turn.
        _, key, networks, totals = jax.lax.while_loop(
            lambda carry: carry[0] != last, once, (state.updates, state.key, state.networks, totals)
        )
        due = state.updates_due - count
        return state._replace(key=key, networks=networks, updates=last, updates_due=due), totals

    no_totals: Any = dict.fromkeys(rule.metrics, 0.0)

    def means(totals: Metrics, count: Array) -> Metrics:
        return {"updates": count} | {k: x / jnp.maximum(count, 1) for k, x in totals.items()}

    def update(state: OffPolicyState, limit: ArrayLike = jnp.inf) -> tuple[OffPolicyState, Metrics]:
        after, totals = learn(state, no_totals, limit)
        return after, means(totals, after.updates - state.updates)

    def step(state: OffPolicyState) -> tuple[OffPolicyState, Metrics]:
        def once(carry: tuple[OffPolicyState, Metrics], _: None) -> tuple[Any, collect.Transition]:
            (state, totals), everyone = carry, jnp.arange(env.num_envs)
            state, action, choice = act(state, everyone, state.collector.obs)
            collector, seen = collect.advance(
                env, lambda *_: (action, None, None), state.collector, None
            )
            state = store(state, everyone, seen.obs, choice, seen.step)
            return learn(state._replace(collector=collector), totals), seen

        (after, totals), seen = jax.lax.scan(once, (state, no_totals), length=base.rollout_steps)
        metrics = collect.episode_metrics(seen) | means(totals, after.updates - state.updates)
        return carry_over(after), metrics

    def restart(state: OffPolicyState, run: ArrayLike = 0) -> OffPolicyState:
        key, (env_key,), _ = tick(state.key, 1)
        collector = collect.start(env, env_key, run)
        return state._replace(
            key=key, noise=fresh_noise(), replay=replay.cut(state.replay), collector=collector
        )

    behaviour = Behaviour(
        lambda params, features, carry: (rule.greedy(params, features), carry),
        space,
        action_space,
    )

    def policy(state: OffPolicyState) -> Policy:
        return Policy(behaviour, rule.policy_params(state.networks), state.normaliser)

    fine = parallel.is_fine(max(base.batch_size, env.num_envs), layer_widths(space, base.hidden))
    parts = (init, jax.jit(step), policy, restart, act, observe, update)
    return OffPolicyAgent(
        name, env, base, per_iteration, *parts, grain="fine" if fine else "coarse"
    )


def _uniform(key: Array, space: ActionSpace, shape: tuple[int, ...]) -> Array:
    """Uniform over the actions: integers, or numbers in [-1, 1] units."""
    if isinstance(space, Discrete):
        return replay.random_below(key, space.n, shape)
    return jax.random.uniform(key, shape, jnp.float32, -1, 1)


def _put(everyone: Any, env_ids: Array, rows: Any) -> Any:
    return jax.tree.map(lambda x, new: x.at[env_ids].set(new, mode="drop"), everyone, rows)

"""Q-learning and SARSA: temporal-difference learning from sampled episodes."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxrl_algorithms.config import Config, setting
from jaxrl_algorithms.tabular.mdp import FiniteMDP, cumulative, draw, entry
from jaxrl_algorithms.tabular.scalar import Stream, in_turn, open_stream, uniform


class TabularConfig(struct.PyTreeNode, kw_only=True):
    """Settings of both learners. The discount belongs to the MDP."""

    episodes: int = setting(10_000, "the most episodes in a run", low=1, high=10_000_000)
    episode_length: int = setting(200, "steps before an episode is cut off", low=1, high=10**9)
    learning_rate: float = setting(0.8, "step size in the first episode", high=1)
    learning_rate_decay: float = setting(0.002, "the step size is divided by 1 + this x episode")
    epsilon_start: float = setting(1.0, "share of random actions in the first episode", high=1)
    epsilon_end: float = setting(0.05, "the share that it decays towards", high=1)
    epsilon_decay: float = setting(5e-4, "it decays as exp(-this x episode)")
    initial_value: float = setting(0.0, "every action's value at the start", low=-float("inf"))
    threshold: float = setting(0.0, "an episode is quiet if no update is this large")
    patience: float = setting(1.0, "stop after this many quiet episodes in a row", low=1)

    def check(self: Any) -> None:
        """Raise a ValueError that names the first field out of its range."""
        Config.check(self)


class Learned(NamedTuple):
    q: Array  # (S, A)
    policy: Array  # (S,) greedy actions
    episodes: Array  # how many were run
    steps: Array  # a float, as the count may pass 2^32
    converged: Array  # whether the stopping rule fired
    returns: Array  # (config.episodes,) each episode's undiscounted return; NaN after the stop
    variation: Array  # (config.episodes,) each episode's largest update; NaN after the stop


def q_learning(mdp: FiniteMDP, key: Array, config: TabularConfig | None = None) -> Learned:
    """Learn the values of the greedy policy while following an epsilon-greedy one."""
    return _learn(mdp, key, _checked(config), on_policy=False)


def sarsa(mdp: FiniteMDP, key: Array, config: TabularConfig | None = None) -> Learned:
    """Learn the values of the epsilon-greedy policy that is being followed."""
    return _learn(mdp, key, _checked(config), on_policy=True)


def _checked(config: TabularConfig | None) -> TabularConfig:
    config = config or TabularConfig()
    config.check()
    return config


class _Walk(NamedTuple):
    """The carry of an episode. `pending` is the last update, as (state, action, value)."""

    q: Array
    pending: tuple[Array, Array, Array]
    stream: Stream
    state: Array
    action: Array
    time: Array
    ended: Array
    total: Array
    variation: Array


@functools.partial(jax.jit, static_argnames="on_policy")
def _learn(mdp: FiniteMDP, key: Array, config: TabularConfig, on_policy: bool) -> Learned:
    def run(mdp: FiniteMDP, sums: Any, config: TabularConfig, stream: Stream) -> tuple[Array, ...]:
        def episode(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            q, number, steps, quiet, returns, variation, stream = carry
            walk = _episode(mdp, sums, config, on_policy, q, stream, number)
            return (
                _write(walk.q, walk.pending),
                number + 1,
                steps + walk.time,
                jnp.where(walk.variation < config.threshold, quiet + 1, 0),
                jax.lax.dynamic_update_index_in_dim(returns, walk.total, number, 0),
                jax.lax.dynamic_update_index_in_dim(variation, walk.variation, number, 0),
                walk.stream,
            )

        q = jnp.full((mdp.num_states, mdp.num_actions), config.initial_value, float)
        zero, blank = jnp.int32(0), jnp.full(config.episodes, jnp.nan, float)
        return jax.lax.while_loop(
            lambda carry: (carry[1] < config.episodes) & (carry[3] < config.patience),
            episode,
            (q, zero, jnp.zeros(()), zero, blank, blank, stream),
        )[:-1]

    sums = cumulative(mdp.start), cumulative(mdp.probabilities)
    q, episodes, steps, quiet, *curves = in_turn(run)(mdp, sums, config, open_stream(key))
    return Learned(q, q.argmax(axis=-1), episodes, steps, quiet >= config.patience, *curves)


def _episode(
    mdp: FiniteMDP,
    sums: tuple[Array, Array],
    config: TabularConfig,
    on_policy: bool,
    q: Array,
    stream: Stream,
    number: Array,
) -> _Walk:
    learning_rate = config.learning_rate / (1 + config.learning_rate_decay * number)
    decay = jnp.exp(-config.epsilon_decay * number)
    epsilon = config.epsilon_end + (config.epsilon_start - config.epsilon_end) * decay
    actions = mdp.num_actions

    def behave(q: Array, state: Array, chance: Array) -> Array:
        # Given that it is under epsilon, `chance` is uniform up to it, and picks the action too.
        random = jnp.minimum((chance * (actions / epsilon)).astype(jnp.int32), actions - 1)
        return jnp.where(chance < epsilon, random.astype(jnp.uint32), _greedy(q, state)[0])

    def step(walk: _Walk) -> _Walk:
        # With the write before every read, XLA updates the table in place instead of copying it.
        q = _write(walk.q, walk.pending)
        stream, chance = uniform(walk.stream)
        stream, luck = uniform(stream)
        state = walk.state
        action = walk.action if on_policy else behave(q, state, chance)
        successor, reward, ended = mdp.outcome(state, action, draw(sums[1], (state, action), luck))
        if on_policy:
            next_action = behave(q, successor, chance)
            next_value = entry(q, successor, next_action)
        else:
            next_action, next_value = walk.action, _greedy(q, successor)[1]
        value = entry(q, state, action)
        target = reward + jnp.where(ended, 0.0, mdp.discount * next_value)
        update = learning_rate * (target - value)
        return _Walk(
            q,
            (state, action, value + update),
            stream,
            successor,
            next_action,
            walk.time + 1,
            ended,
            walk.total + reward,
            jnp.maximum(walk.variation, jnp.abs(update)),
        )

    stream, luck = uniform(stream)
    stream, chance = uniform(stream)
    state = draw(sums[0], (), luck)
    action = behave(q, state, chance)
    no_update, zero = (state, action, entry(q, state, action)), jnp.zeros(())
    first = _Walk(q, no_update, stream, state, action, jnp.int32(0), jnp.array(False), zero, zero)
    return jax.lax.while_loop(lambda w: (w.time < config.episode_length) & ~w.ended, step, first)


def _write(q: Array, update: tuple[Array, Array, Array]) -> Array:
    state, action, value = update
    return jax.lax.dynamic_update_slice(q, value[None, None], (state, action))


def _greedy(q: Array, state: Array) -> tuple[Array, Array]:
    """The first best action in `state`, and its value."""

    def compare(action: Any, best: tuple[Array, Array]) -> tuple[Array, Array]:
        value = entry(q, state, action)
        better = value > best[1]
        return jnp.where(better, jnp.uint32(action), best[0]), jnp.where(better, value, best[1])

    actions, best = q.shape[1], (jnp.uint32(0), entry(q, state, 0))
    if actions > 8:
        return jax.lax.fori_loop(1, actions, compare, best)
    return functools.reduce(lambda best, action: compare(action, best), range(1, actions), best)

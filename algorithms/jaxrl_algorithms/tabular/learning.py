"""Q-learning and SARSA: temporal-difference learning from sampled episodes.

On a CPU, XLA compiles a loop whose body touches under a kilobyte into one piece of machine code,
and runs any other loop an operation at a time, at a hundred times the cost. So the loop over steps
works on scalars only, and carries as few as it can.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.custom_batching import custom_vmap, sequential_vmap

from jaxrl_algorithms.config import Config, setting
from jaxrl_algorithms.tabular.bellman import bellman_tables, greedy_policy
from jaxrl_algorithms.tabular.mdp import FiniteMDP
from jaxrl_algorithms.tabular.sampling import Sampler, cutoff, entry, sampler
from jaxrl_algorithms.tuning.keys import fast_key

BATCH = 256  # the fewest runs that a CPU steps together
ENDED = 2**30  # added to an episode's clock when it ends, which saves carrying a flag


class TabularConfig(struct.PyTreeNode, kw_only=True):
    """Settings of both learners. The discount belongs to the MDP."""

    episodes: int = setting(10_000, "the most episodes in a run", low=1, high=10_000_000)
    episode_length: int = setting(200, "steps before an episode is cut off", low=1, high=10**6)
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
    """What one run of a learner found."""

    q: Array  # (S, A)
    policy: Array  # (S,) greedy actions; at a discount of 1, ones that do not wait for ever
    episodes: Array  # how many were run
    steps: Array  # a float, as the count may pass 2^32
    converged: Array  # whether the stopping rule fired
    returns: Array  # (config.episodes,) each episode's undiscounted return; NaN after the stop
    variation: Array  # (config.episodes,) each episode's largest update; NaN after the stop


def q_learning(mdp: FiniteMDP, key: Array, config: TabularConfig | None = None) -> Learned:
    """Learn the values of the greedy policy while following an epsilon-greedy one.

    Args:
        mdp: the model, with S states and A actions, which samples are drawn from.
        key: a random key.
        config: the settings; `TabularConfig()` by default.

    Returns:
        The action values (S, A), their greedy policy (S,), and a record of each episode.
    """
    return _learn(mdp, key, _checked(config), on_policy=False)


def sarsa(mdp: FiniteMDP, key: Array, config: TabularConfig | None = None) -> Learned:
    """Learn the values of the epsilon-greedy policy that is being followed.

    Args:
        mdp, key, config: as for `q_learning`.

    Returns:
        The same record as `q_learning`, whose values (S, A) here include the cost of exploring.
    """
    return _learn(mdp, key, _checked(config), on_policy=True)


def _checked(config: TabularConfig | None) -> TabularConfig:
    config = config or TabularConfig()
    config.check()
    return config


class _Episode(NamedTuple):
    """The carry of an episode. `q` is flat, and `pending` is an (index, value) not yet written."""

    q: Array
    pending: tuple[Array, Array]
    pair: Array  # state x actions + the action that is about to be taken
    time: Array  # twice the steps so far, plus ENDED once the episode has
    total: Array
    variation: Array


def faster_together(mdp: FiniteMDP, runs: int) -> bool:
    """Whether a CPU gains by stepping `runs` in one batch, rather than taking them in turn.

    It takes many to pay for the dispatch, tables that stay in cache, and episodes of one length.

    Args:
        mdp: the model that all the runs learn.
        runs: how many there are.
    """
    return runs >= BATCH and mdp.ends is None and mdp.num_states * mdp.num_actions <= 512


@functools.partial(jax.jit, static_argnames="on_policy")
def _learn(mdp: FiniteMDP, key: Array, config: TabularConfig, on_policy: bool) -> Learned:
    shape = (mdp.num_states, mdp.num_actions)

    def run(
        any_run: Callable[[Array], Array],
        tables: Sampler,
        discount: Array,
        config: TabularConfig,
        key: Array,
    ) -> Any:
        def episode(carry: tuple[Any, ...]) -> tuple[Any, ...]:
            number, q, quiet, episodes, steps, returns, variation = carry
            going = quiet < config.patience  # a run that has stopped idles beside the others
            own_key = jax.random.fold_in(key, number)
            noise = jax.random.bits(own_key, (2 * config.episode_length + 2,), jnp.uint32)
            learning = config.replace(learning_rate=going * config.learning_rate)
            current = _episode(tables, discount, learning, on_policy, q, noise, number)
            return (
                number + 1,
                _write(current.q, *current.pending),
                jnp.where(current.variation < config.threshold, quiet + 1, 0),
                episodes + going,
                steps + going * (current.time % ENDED // 2),
                _write(returns, number, jnp.where(going, current.total, jnp.nan)),
                _write(variation, number, jnp.where(going, current.variation, jnp.nan)),
            )

        q = jnp.full(shape, config.initial_value, float).ravel()
        zero, blank = jnp.int32(0), jnp.full(config.episodes, jnp.nan, float)
        return jax.lax.while_loop(
            lambda carry: (carry[0] < config.episodes) & any_run(carry[2] < config.patience),
            episode,
            (jnp.uint32(0), q, zero, zero, jnp.zeros(()), blank, blank),
        )[1:]

    alone = functools.partial(run, lambda going: going)
    together = functools.partial(run, lambda going: jax.lax.pmax(jnp.int32(going), "runs") > 0)
    learn = custom_vmap(alone)

    @learn.def_vmap
    def learn_many(runs: int, batched: list[Any], *args: Any) -> Any:
        in_turn = jax.default_backend() == "cpu" and not faster_together(mdp, runs)
        axes = tuple(jax.tree.map(lambda has_axis: 0 if has_axis else None, batched))
        each = sequential_vmap(alone) if in_turn else together
        result = jax.vmap(each, axes, axis_name="runs")(*args)
        return result, jax.tree.map(lambda _: True, result)

    q, quiet, episodes, steps, *curves = learn(sampler(mdp), mdp.discount, config, fast_key(key))
    q = q.reshape(shape)
    policy = greedy_policy(bellman_tables(mdp, 1 - mdp.discount), q.T, q.max(-1))
    return Learned(q, policy, episodes, steps, quiet >= config.patience, *curves)


def _episode(
    tables: Sampler,
    discount: Array,
    config: TabularConfig,
    on_policy: bool,
    q: Array,
    noise: Array,
    number: Array,
) -> _Episode:
    learning_rate = config.learning_rate / (1 + config.learning_rate_decay * number)
    decay = jnp.exp(-config.epsilon_decay * number)
    epsilon = cutoff(config.epsilon_end + (config.epsilon_start - config.epsilon_end) * decay)
    actions = len(q) // len(tables.start)

    def behave(q: Array, state: Array, bits: Array) -> tuple[Array, Array]:
        """The pair that an epsilon-greedy choice makes, and the state's greatest value."""
        best, value = _greedy(q, state * actions, actions)
        # The high bits decide whether to explore, which leaves the remainder uniform.
        return state * actions + jnp.where(bits >> 1 < epsilon, bits % actions, best), value

    def step(current: _Episode) -> _Episode:
        # With the write before every read, XLA updates the table in place instead of copying it.
        q = _write(current.q, *current.pending)
        successor, reward, ended = tables.step(current.pair, entry(noise, current.time))
        next_pair, greatest = behave(q, successor, entry(noise, current.time + 1))
        ahead = entry(q, next_pair) if on_policy else greatest
        value = entry(q, current.pair)
        update = learning_rate * (reward + jnp.where(ended, 0.0, discount * ahead) - value)
        return _Episode(
            q,
            (current.pair, value + update),
            next_pair,
            current.time + 2 + ENDED * ended.astype(jnp.uint32),
            current.total + reward,
            jnp.maximum(current.variation, jnp.abs(update)),
        )

    pair, _ = behave(q, tables.first_state(noise[-1]), noise[-2])
    first = _Episode(q, (jnp.uint32(0), q[0]), pair, jnp.uint32(0), jnp.zeros(()), jnp.zeros(()))
    return jax.lax.while_loop(lambda current: current.time < 2 * config.episode_length, step, first)


def _write(table: Array, index: Array, value: Array) -> Array:
    return jax.lax.dynamic_update_slice(table, value[None], [index])


def _greedy(q: Array, first: Array, actions: int) -> tuple[Array, Array]:
    """The first best of the actions whose values start at `q[first]`, and its value."""

    def compare(action: Any, best: tuple[Array, Array]) -> tuple[Array, Array]:
        value = entry(q, first + jnp.uint32(action))
        better = value > best[1]
        # Arithmetic, since a choice would become a branch that the processor cannot predict.
        return jnp.maximum(best[0], better * jnp.uint32(action)), jnp.where(better, value, best[1])

    best = (jnp.uint32(0), entry(q, first))
    if actions > 8:
        return jax.lax.fori_loop(1, actions, compare, best)
    return functools.reduce(lambda best, action: compare(action, best), range(1, actions), best)

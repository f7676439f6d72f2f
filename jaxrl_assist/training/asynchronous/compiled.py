"""An off-policy agent compiled as two programs that can run at once: one learns, and one acts."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms import collect
from jaxrl_algorithms.agent import Metrics
from jaxrl_algorithms.env import renumbered
from jaxrl_algorithms.off_policy.base import OffPolicyAgent, OffPolicyState
from jaxrl_algorithms.task import where_rows
from jaxrl_algorithms.tuning import dataflow, parallel
from jaxrl_algorithms.tuning.control import inlined
from jaxrl_algorithms.tuning.keys import fast_key
from jaxrl_assist.training.program import Initialiser, compile_with, initialiser, pick, watched

LEARN_WIDTH, ACT_WIDTH = 32, 16  # the most environments in one call

ActingLeaves = list[Array]  # copies of the leaves of a state that acting reads


class ActAndLearn(NamedTuple):
    """Calls have a fixed width, padded with the id `num_envs`. `rows` are as a pool gives them.

    Attributes:
        learn: (states, ids, rows, choices) to (states, view, metrics, whether all is finite),
            after storing those steps and running every update that is due. States have a leading
            axis of one run, and are destroyed.
        act: (view, key, noise, first noise, ids, rows) to (key, noise, actions, choices). The
            key is raw, and the noise is each environment's exploration memory.
        summarise: episode metrics from an iteration's rows, and their episodes' totals so far.
    """

    start: Initialiser
    learn: Callable[..., tuple[OffPolicyState, ActingLeaves, Metrics, Array]]
    act: Callable[..., tuple[Array, Any, Array, Array]]
    summarise: Callable[..., Metrics]
    learn_padding: tuple[np.ndarray, ...]  # what `learn` takes after the states: all padding
    act_padding: tuple[np.ndarray, ...]  # likewise, the ids and rows of `act`


@lru_cache(maxsize=4)
def act_and_learn(agent: OffPolicyAgent) -> ActAndLearn:
    """Compile the `act`, `observe` and `update` of `agent`, whose environment is a bridge."""
    bridge: Any = agent.env
    layout, begin = bridge.pool.layout, initialiser(agent, 1)
    shapes, structure = jax.tree.flatten(_shared(begin.like))

    def padding(width: int) -> tuple[np.ndarray, np.ndarray]:
        ids = np.full(min(width, bridge.num_envs), bridge.num_envs, np.int32)
        return ids, np.zeros((len(ids), layout.info.stop), np.float32)

    def act_on(
        leaves: list[Any], key: Array, noise: Any, first: Any, ids: Array, rows: Array
    ) -> Any:
        step = bridge.read(rows)
        restarted = jnp.zeros(bridge.num_envs, bool).at[ids].set(step.restarted, mode="drop")
        state = jax.tree.unflatten(structure, leaves)
        state = state._replace(key=fast_key(key), noise=where_rows(restarted, first, noise))
        state, actions, choices = agent.act(state, ids, step.obs)
        actions = renumbered(bridge.action_space, actions, -1)  # the pool counts from 0
        return jax.random.key_data(state.key), state.noise, actions, choices

    # A call costs more for each array that it takes, so acting gets only those that it reads.
    act_padding, own = padding(ACT_WIDTH), (np.zeros(2, np.uint32), *[begin.like.noise] * 2)
    traced, (*_, choice) = jax.make_jaxpr(act_on, return_shape=True)(shapes, *own, *act_padding)
    inputs = {id(x) for equation in traced.eqns for x in equation.invars}
    read = [i for i in range(len(shapes)) if id(traced.jaxpr.invars[i]) in inputs]

    def act(view: ActingLeaves, *args: Any) -> Any:
        given = dict(zip(read, view, strict=True))
        return act_on([given.get(i, jnp.zeros_like(x)) for i, x in enumerate(shapes)], *args)

    def learn(states: OffPolicyState, ids: Array, rows: Array, choices: Array) -> Any:
        state, step = jax.tree.map(lambda x: x[0], states), bridge.read(rows)
        everyone = state.collector._replace(env_state=None)
        own, seen = collect.count_step(jax.tree.map(lambda x: x[ids], everyone), choices, step)
        everyone = jax.tree.map(lambda x, new: x.at[ids].set(new, mode="drop"), everyone, own)
        collector = everyone._replace(env_state=state.collector.env_state)
        state = agent.observe(state._replace(collector=collector), ids, seen.obs, choices, step)
        state, metrics = agent.update(state)
        metrics["episode_totals"] = jnp.stack(jax.tree.leaves(_totals(seen)), axis=1)
        finite = jnp.array([jnp.isfinite(x).all() for x in watched(agent, state, metrics)]).all()
        leaves = jax.tree.leaves(_shared(state))
        return jax.tree.map(lambda x: x[None], state), [leaves[i] for i in read], metrics, finite

    totals: Any = jax.tree.structure(_totals(begin.like.collector))

    def summarise(rows: Array, columns: Array) -> Metrics:
        step, (returns, lengths, info) = bridge.read(rows), totals.unflatten(list(columns.T))
        seen = collect.Transition(step.obs, None, step, returns, lengths, info, None)
        return collect.episode_metrics(seen)

    ids, rows = padding(LEARN_WIDTH)
    learn_padding = ids, rows, np.zeros((len(ids), *choice.shape[1:]), choice.dtype)
    learn = inlined(learn)
    grain = dataflow.grain(jax.make_jaxpr(learn)(begin.traced.out_info, *learn_padding).jaxpr)
    compiled = ActAndLearn(
        begin,
        parallel.jit(learn, grain=grain, donate_argnums=0),
        parallel.jit(act, grain="fine"),
        jax.jit(summarise),
        learn_padding,
        act_padding,
    )
    compile_with(begin.traced, compiled.learn, *learn_padding)
    pick.lower(begin.traced.out_info, 0).compile()  # or the first save would wait for it
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), ([shapes[i] for i in read], *own))
    compiled.act(*blank, *act_padding)
    size = agent.steps_per_iteration
    compiled.summarise(
        *(np.zeros((size, n), np.float32) for n in (rows.shape[1], totals.num_leaves))
    )
    return compiled


def _totals(episodes: collect.Collector | collect.Transition) -> tuple[Array, Array, Any]:
    return episodes.episode_return, episodes.episode_length, episodes.info_totals


def _shared(state: Any) -> Any:
    """A state without the parts of which the acting program has its own."""
    return state._replace(key=None, noise=None)


def padded(blanks: tuple[np.ndarray, ...], *values: Any) -> list[np.ndarray]:
    """Copies of `blanks` that begin with `values`."""
    full = [blank.copy() for blank in blanks]
    for array, value in zip(full, values, strict=True):
        array[: len(value)] = value
    return full

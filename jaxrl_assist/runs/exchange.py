"""The compiled half of asynchronous collection: store what has arrived, learn, and act again."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms import collect, parallel
from jaxrl_algorithms.agent import Metrics
from jaxrl_algorithms.env import Step, shaped_like
from jaxrl_algorithms.off_policy import OffPolicyAgent, OffPolicyState
from jaxrl_assist.runs.program import Start, compile_with, start, watched

MAX_WIDTH = 32  # environments in one call


class Order(NamedTuple):
    """What the host asks of one call. An id of `num_envs` is padding."""

    arrived: Array | np.ndarray  # (width,) ids of the environments that have stepped
    rows: Array | np.ndarray  # (width, columns) their results, as the pool gives them
    choices: Array | np.ndarray  # (width, ...) the actions that led there, as the learner sees them
    asking: Array | np.ndarray  # (width,) ids of those to act for
    quota: Array | np.ndarray  # (2,) due updates to run in any case, and the most to leave due


class Reply(NamedTuple):
    actions: Any  # (width, ...) for `asking`
    choices: Any
    owed: Any  # updates that are still due, and that these actions have not seen
    finite: Any
    metrics: Any  # of the agent's `update`


class Exchange(NamedTuple):
    """States have a leading axis of one run, and `call` destroys those that it is given."""

    start: Start
    blank: Order  # one that asks for nothing
    call: Callable[[OffPolicyState, Order], tuple[OffPolicyState, Reply]]
    summarise: Callable[..., Metrics]  # of an iteration's rows, and their episodes' running totals


@lru_cache(maxsize=4)
def exchange(agent: OffPolicyAgent) -> Exchange:
    """Compile one call that serves any set of environments and any number of updates."""
    bridge: Any = agent.env
    layout, width = bridge.pool.layout, min(bridge.num_envs, MAX_WIDTH)

    def call(states: OffPolicyState, order: Order) -> tuple[OffPolicyState, Reply]:
        state = jax.tree.map(lambda x: x[0], states)
        arrived, rows, choices, asking, (least, most) = jax.tree.map(jnp.asarray, order)
        step, obs = Step(**layout.read(rows)), state.collector.obs
        state = agent.observe(
            state, arrived, jax.tree.map(lambda x: x[arrived], obs), choices, step
        )
        obs = jax.tree.map(lambda x, new: x.at[arrived].set(new, mode="drop"), obs, step.obs)
        state = state._replace(collector=state.collector._replace(obs=obs))
        state, metrics = agent.update(
            state, jnp.maximum(least, jnp.floor(state.updates_due) - most)
        )
        state, actions, choices = agent.act(state, asking, jax.tree.map(lambda x: x[asking], obs))
        finite = jnp.array([jnp.isfinite(x).all() for x in watched(agent, state, metrics)]).all()
        reply = Reply(actions, choices, jnp.int32(state.updates_due), finite, metrics)
        return jax.tree.map(lambda x: x[None], state), reply

    def summarise(rows: Array, returns: Array, lengths: Array) -> Metrics:
        step = Step(**layout.read(rows))
        return collect.episode_metrics(collect.Transition(None, None, step, returns, lengths))

    nobody, action = np.full(width, bridge.num_envs, np.int32), shaped_like(bridge.action_space)
    flat = () if action.dtype == np.int32 else (action.size,)
    rows = np.zeros((width, layout.info.stop), np.float32)
    blank = Order(
        nobody, rows, np.zeros((width, *flat), action.dtype), nobody, np.zeros(2, np.float32)
    )
    begin, compiled = start(agent, 1), parallel.jit(call, grain=agent.grain, donate_argnums=0)
    compile_with(begin.traced, compiled, blank)
    summary, size = jax.jit(summarise), agent.steps_per_iteration
    summary(np.zeros((size, layout.info.stop), np.float32), *np.zeros((2, size), np.float32))
    return Exchange(begin, blank, compiled, summary)

"""PPO with an LSTM or a GRU in the actor and another in the critic.

A rollout is cut into sequences of one length, so nothing is padded: where an episode ends inside
one, the memory is wiped there. Minibatches are of whole sequences.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.agent import Agent, Metrics, checked
from jaxrl_algorithms.config import setting
from jaxrl_algorithms.env import Env, Obs
from jaxrl_algorithms.networks import MLP, Network, PolicyHead, ValueHead
from jaxrl_algorithms.networks.recurrent import CELLS, Carry, Recurrent, Sequences
from jaxrl_algorithms.on_policy import base as on_policy
from jaxrl_algorithms.on_policy import ppo
from jaxrl_algorithms.on_policy.base import OnPolicyState, Setup
from jaxrl_algorithms.on_policy.ppo import Lesson, PPOConfig
from jaxrl_algorithms.optimise import Learner, Optimizer, adam, as_rows, check_divides, shuffled
from jaxrl_algorithms.tuning.stages import Changes


class RecurrentPPOConfig(PPOConfig, kw_only=True):
    cell: str = setting("lstm", "the kind of memory", choices=tuple(CELLS))
    memory_size: int = setting(64, "units of the memory, which the hidden layers follow", low=1)
    sequence_length: int = setting(16, "steps that a gradient flows back through", low=1)
    refresh_carries: bool = setting(
        False, "after each epoch, recompute the memory that each sequence starts from"
    )


class Replay(NamedTuple):
    """What both networks need to go over a rollout again."""

    lesson: Lesson  # its rows are sequences, as yet with no carry
    features: Obs  # (time, num_envs, ...)
    restarted: Array
    actor_starts: Carry  # each network's memory before each sequence, (sequences, size)
    critic_starts: Carry


def recurrent_ppo(
    env: Env,
    config: RecurrentPPOConfig | None = None,
    *,
    actor: nn.Module | None = None,
    critic: nn.Module | None = None,
    optimizer: Optimizer = adam,
) -> Agent:
    """Recurrent PPO. Each network is a torso, the memory, the `hidden` layers and a head.

    Args:
        actor, critic: torsos, from encoded observations (batch, ...) to features (batch, width).
            By default the memory takes the observations themselves.
        optimizer: a function of the learning rate.
    """
    config = checked(env, config, RecurrentPPOConfig)
    length, steps = config.sequence_length, config.rollout_steps
    check_divides(("sequence_length", length), ("rollout_steps", steps))
    check_divides(
        ("minibatches", config.minibatches),
        ("num_envs x rollout_steps / sequence_length", env.num_envs * steps // length),
    )
    decoder = MLP(config.hidden, config.activation)
    network = partial(Recurrent, decoder=decoder, cell=CELLS[config.cell], size=config.memory_size)
    policy = network(actor or MLP(()), PolicyHead(env.action_space))
    setup = Setup(env, config, policy, network(critic or MLP(()), ValueHead()), optimizer)
    return on_policy.agent("recurrent-ppo", setup, experience, improve_policy, improve_value)


def experience(setup: Setup, state: OnPolicyState) -> tuple[OnPolicyState, Replay, Metrics]:
    """Follow the policy, run the critic over the same steps, and cut them into sequences."""
    config, params = setup.config, state.critic.params
    state, rollout, key, metrics = on_policy.gather(setup, state)
    features, restarted = rollout.features, rollout.steps.restarted
    before, after, last = _remember(setup.critic, params, features, restarted, state.critic_extra)
    value: Any = setup.critic.apply(params, after[0], method="read")
    # A successor is rated with the memory of its own episode, even if that ended there.
    final_value, _ = setup.critic.advance(params, *as_rows((rollout.final_features, after)))
    targets = ppo.estimate(state.config, rollout, value, final_value.reshape(value.shape))
    sequences = setup.rows // config.sequence_length
    order = shuffled(key, sequences, config.epochs, config.minibatches)
    lesson = Lesson(_cut(setup, Sequences(features, restarted, None)), _cut(setup, targets), order)
    replay = Replay(lesson, features, restarted, *_starts(setup, (rollout.carry, before)))
    return state._replace(critic_extra=last), replay, metrics


def improve_policy(setup: Setup, state: OnPolicyState, replay: Replay) -> tuple[Changes, Metrics]:
    def improve(actor: Learner, lesson: Lesson) -> tuple[Learner, Metrics]:
        changes, metrics = ppo.improve_policy(setup, state._replace(actor=actor), lesson)
        return changes["actor"], metrics

    actor, carry, metrics = _epochs(
        setup, setup.actor, improve, replay, state.actor, replay.actor_starts, state.collector.carry
    )
    return {"actor": actor, "collector": state.collector._replace(carry=carry)}, metrics


def improve_value(setup: Setup, state: OnPolicyState, replay: Replay) -> tuple[Changes, Metrics]:
    def improve(critic: Learner, lesson: Lesson) -> tuple[Learner, Metrics]:
        changes, metrics = ppo.improve_value(setup, state._replace(critic=critic), lesson)
        return changes["critic"], metrics

    critic, carry, metrics = _epochs(
        setup, setup.critic, improve, replay, state.critic, replay.critic_starts, state.critic_extra
    )
    return {"critic": critic, "critic_extra": carry}, metrics


def _epochs(
    setup: Setup,
    network: Network,
    improve: Callable[[Learner, Lesson], tuple[Learner, Metrics]],
    replay: Replay,
    learner: Learner,
    starts: Carry,
    last: Carry,
) -> tuple[Learner, Carry, Metrics]:
    """`improve` on sequences that begin at `starts`. `last` is what the next rollout begins with.

    Both were computed by the parameters that acted, and go stale as those move. A refresh runs
    the new parameters over the rollout, from the memory that it began with.
    """
    config, lesson = setup.config, replay.lesson
    first = jax.tree.map(lambda x: x[: setup.env.num_envs], starts)

    def epochs(carry: Any, order: Array) -> tuple[Any, Metrics]:
        learner, starts, last = carry
        inputs = lesson.inputs._replace(carry=starts)
        learner, metrics = improve(learner, Lesson(inputs, lesson.targets, order))
        if config.refresh_carries:
            seen = (replay.features, replay.restarted)
            before, _, last = _remember(network, learner.params, *seen, first)
            starts = _starts(setup, before)
        return (learner, starts, last), metrics

    rounds = config.epochs if config.refresh_carries else 1
    orders = lesson.order.reshape(rounds, -1, lesson.order.shape[1])
    (learner, _, last), metrics = jax.lax.scan(epochs, (learner, starts, last), orders)
    return learner, last, jax.tree.map(jnp.mean, metrics)


def _remember(network: Network, params: Any, features: Obs, restarted: Array, carry: Carry) -> Any:
    return network.apply(params, features, restarted, carry, method="remember")


def _cut(setup: Setup, data: Any) -> Any:
    """Leaves (time, num_envs, ...) to (sequences, sequence_length, ...), earliest first."""
    length = setup.config.sequence_length
    return as_rows(
        jax.tree.map(
            lambda x: x.reshape(len(x) // length, length, *x.shape[1:]).swapaxes(1, 2), data
        )
    )


def _starts(setup: Setup, before: Any) -> Any:
    """Of the memory before each step, (time, num_envs, size), that before each sequence."""
    return as_rows(jax.tree.map(lambda x: x[:: setup.config.sequence_length], before))

"""PPO with an LSTM or a GRU in the actor and another in the critic.

The iteration and the losses are PPO's. A rollout is cut into sequences of one length, so nothing
is padded: where an episode ends inside one, the memory is wiped there. Minibatches are of whole
sequences, so in a loss the leaves of a batch have shape (sequences, sequence_length, ...).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.agent import Metrics, factory
from jaxrl_algorithms.config import check_divides, setting
from jaxrl_algorithms.networks import MAX_WIDTH, MLP, Network
from jaxrl_algorithms.networks.recurrent import CELLS, Carry, Recurrent, Sequences
from jaxrl_algorithms.networks.torsos import Torso
from jaxrl_algorithms.on_policy.base import Rollout
from jaxrl_algorithms.on_policy.ppo import PPO, Estimate, PPOConfig
from jaxrl_algorithms.optimise import Learner, as_rows
from jaxrl_algorithms.state import per_run
from jaxrl_algorithms.tuning.keys import shuffled


class RecurrentPPOConfig(PPOConfig):
    """PPO's settings, and those of the memory."""

    cell: str = setting("lstm", "the kind of memory", choices=tuple(CELLS))
    memory_size: int = setting(
        64, "units of the memory, which the hidden layers follow", low=1, high=MAX_WIDTH
    )
    sequence_length: int = setting(16, "steps that a gradient flows back through", low=1)
    refresh_carries: bool = setting(
        False, "after each epoch, recompute the memory that each sequence starts from"
    )


class RecurrentCritic(Learner):
    """A critic with its memory of the episodes in progress, each leaf (num_envs, memory_size)."""

    carry: Carry = per_run()


class Memory(NamedTuple):
    """A network's memory over a rollout."""

    before: Carry  # each step: (time, num_envs, memory_size)
    last: Carry  # what the next rollout begins with: (num_envs, memory_size)


class RecurrentPPO(PPO):
    """Recurrent PPO. Each network is a torso, the memory, the `hidden` layers and a head.

    `recurrent_ppo(...)` returns an agent for `train`, and `RecurrentPPO` is the class to extend.

    Args:
        env, config, optimizer: as for `ppo`.
        actor, critic: Flax torsos, from encoded observations (batch, ...) to features
            (batch, width). By default the memory takes the observations themselves.
    """

    config_class = RecurrentPPOConfig

    def check(self, *torsos: Torso | None) -> None:
        length, steps = self.config.sequence_length, self.config.rollout_steps
        check_divides(("sequence_length", length), ("rollout_steps", steps))
        check_divides(
            ("minibatches", self.config.minibatches),
            ("num_envs x rollout_steps / sequence_length", self.steps_per_iteration // length),
        )

    def network(self, role: str, torso: Torso | None, head: Any, space: Any) -> Network:
        config = self.config
        outer = super().network(role, MLP(()) if torso is None else torso, head, space)
        return Recurrent(
            outer.torso,
            head,
            training=outer.training,
            decoder=MLP(config.hidden, config.activation),
            cell=CELLS[config.cell],
            size=config.memory_size,
        )

    def new_critic(self, key: Array, config: PPOConfig) -> RecurrentCritic:
        carry = self.critic.initial_carry(self.env.num_envs)
        return RecurrentCritic(**vars(super().new_critic(key, config)), carry=carry)

    def restart(self, state: Any, run: ArrayLike = 0) -> Any:
        def is_critic(node: Any) -> bool:
            return isinstance(node, RecurrentCritic)

        blank = self.critic.initial_carry(self.env.num_envs)
        state = super().restart(state, run)
        return jax.tree.map(
            lambda x: x._replace(carry=blank) if is_critic(x) else x, state, is_leaf=is_critic
        )

    def values(self, critic: Any, rollout: Rollout) -> tuple[Array, Array, Memory]:
        params = critic.params
        before, after, last = _carries(self.critic, params, rollout, critic.carry)
        value = self.critic.apply(params, after[0], method="read")
        # A successor is valued with the memory of its own episode, even if that ended there.
        successors = as_rows((rollout.final_features, after))
        next_value, _ = self.critic.apply(params, *successors, method="step")
        return value, next_value.reshape(value.shape), Memory(before, last)

    def minibatches(self, key: Array, epochs: int) -> Array:
        sequences = self.steps_per_iteration // self.config.sequence_length
        return shuffled(key, sequences, epochs, self.config.minibatches)

    def rows(self, batch: Any) -> Any:
        """One row for each sequence, with the memory before its first step."""
        length = self.config.sequence_length

        def cut(x: Array) -> Array:
            return as_rows(x.reshape(len(x) // length, length, *x.shape[1:]).swapaxes(1, 2))

        starts = as_rows(jax.tree.map(lambda x: x[::length], batch.inputs.carry))
        batch = jax.tree.map(cut, batch._replace(inputs=batch.inputs._replace(carry=None)))
        return batch._replace(inputs=batch.inputs._replace(carry=starts))

    def update_actor(
        self, state: Any, rollout: Rollout, advantage: Array, minibatches: Array
    ) -> tuple[Any, Metrics]:
        update = super().update_actor

        def fit(actor: Learner, rollout: Rollout, rows: Array) -> tuple[Learner, Metrics]:
            after, metrics = update(state._replace(actor=actor), rollout, advantage, rows)
            return after.actor, metrics

        memory = Memory(rollout.carry, state.collector.carry)
        actor, last, metrics = self._epochs(
            self.actor, fit, state.actor, rollout, memory, minibatches
        )
        return state._replace(actor=actor, collector=state.collector._replace(carry=last)), metrics

    def fit_critic(
        self, state: Any, critic: Any, rollout: Rollout, estimate: Estimate, minibatches: Array
    ) -> tuple[Learner, Metrics]:
        fit_critic = super().fit_critic

        def fit(critic: Learner, rollout: Rollout, rows: Array) -> tuple[Learner, Metrics]:
            return fit_critic(state, critic, rollout, estimate, rows)

        critic, last, metrics = self._epochs(
            self.critic, fit, critic, rollout, estimate.memory, minibatches
        )
        return critic._replace(carry=last), metrics

    def _epochs(
        self,
        network: Network,
        fit: Callable[[Any, Rollout, Array], tuple[Any, Metrics]],
        learner: Any,
        rollout: Rollout,
        memory: Memory,
        minibatches: Array,
    ) -> tuple[Any, Carry, Metrics]:
        """`fit` on sequences that start from `memory`. Also returns the next rollout's memory.

        The memory was computed by the parameters that acted, and goes stale as those move. A
        refresh runs the new parameters over the rollout, from the memory that it began with.
        """
        refresh, first = self.config.refresh_carries, jax.tree.map(lambda x: x[0], memory.before)

        def epoch(carry: tuple[Any, Memory], rows: Array) -> tuple[Any, Metrics]:
            learner, memory = carry
            inputs = Sequences(rollout.features, rollout.steps.restarted, memory.before)
            learner, metrics = fit(learner, rollout._replace(features=inputs), rows)
            if refresh:
                before, _, last = _carries(network, learner.params, rollout, first)
                memory = Memory(before, last)
            return (learner, memory), metrics

        if refresh:
            epochs = minibatches.reshape(-1, self.config.minibatches, minibatches.shape[1])
            (learner, memory), metrics = jax.lax.scan(epoch, (learner, memory), epochs)
        else:
            (learner, memory), metrics = epoch((learner, memory), minibatches)
        return learner, memory.last, jax.tree.map(jnp.mean, metrics)


def _carries(network: Network, params: Any, rollout: Rollout, first: Carry) -> Any:
    return network.apply(params, rollout.features, rollout.steps.restarted, first, method="carries")


recurrent_ppo = factory(RecurrentPPO, "recurrent-ppo")

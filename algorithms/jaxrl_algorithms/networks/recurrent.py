"""LSTM and GRU networks that act a step at a time and learn from whole sequences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.networks import Network, scaled_uniform
from jaxrl_algorithms.optimise import as_rows
from jaxrl_algorithms.task import where_rows
from jaxrl_algorithms.tuning.recurrence import Carry, scan_recurrence, unroll


class Cell(NamedTuple):
    """`update` takes the products of the input and of the last output with their weights."""

    update: Callable[[Array, Array, Carry], Carry]
    gates: int
    parts: int  # of its carry

    def step(self, inputs: tuple[Array, Array], hidden: Array, carry: Carry) -> tuple[Carry, Carry]:
        """From (input product, whether the episode ends): the next step's carry, and this one's."""
        after = self.update(inputs[0], hidden, carry)
        return where_rows(inputs[1] > 0, (0.0,) * self.parts, after), after


def _sigmoid(x: Array) -> Array:
    """By way of tanh, which XLA computes far faster on a CPU."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def _lstm(inputs: Array, hidden: Array, carry: Carry) -> Carry:
    input_gate, forget_gate, candidate, output_gate = jnp.split(inputs + hidden, 4, axis=-1)
    # The 1 makes a new network remember by default (Jozefowicz et al. 2015).
    cell = _sigmoid(forget_gate + 1) * carry[1] + _sigmoid(input_gate) * jnp.tanh(candidate)
    return _sigmoid(output_gate) * jnp.tanh(cell), cell


def _gru(inputs: Array, hidden: Array, carry: Carry) -> Carry:
    x, h = jnp.split(inputs, 3, axis=-1), jnp.split(hidden, 3, axis=-1)
    candidate = jnp.tanh(x[2] + _sigmoid(x[0] + h[0]) * h[2])
    return (candidate + _sigmoid(x[1] + h[1]) * (carry[0] - candidate),)


CELLS = {"lstm": Cell(_lstm, 4, 2), "gru": Cell(_gru, 3, 1)}


class Sequences(NamedTuple):
    """A batch of unbroken stretches of a rollout. An episode may end anywhere in one."""

    features: Obs  # (batch, time, ...)
    restarted: Array  # (batch, time): the memory is wiped after this step
    carry: Carry  # (batch, size): the memory before the first step


class Recurrent(Network, kw_only=True):
    """A torso, a recurrent cell of `size` units, a `decoder` and a head."""

    decoder: nn.Module
    cell: Cell
    size: int

    def setup(self) -> None:
        width, weights = self.cell.gates * self.size, scaled_uniform(self.cell.gates**0.5)
        self.project = nn.Dense(width, kernel_init=weights)  # the cell's input weights
        self.recall = self.param("recall", weights, (self.size, width))  # its recurrent weights

    def __call__(self, batch: Sequences) -> Any:
        """The head's output at each step, (batch, time, ...)."""
        features, restarted = jax.tree.map(lambda x: x.swapaxes(0, 1), batch[:2])
        inputs = self._projected(features), jnp.float32(restarted)
        return self.read(unroll(self.cell.step, self.recall, inputs, batch.carry)[0].swapaxes(0, 1))

    def step(self, features: Obs, carry: Carry) -> tuple[Any, Carry]:
        carry = self.cell.update(self.project(self.embed(features)), carry[0] @ self.recall, carry)
        return self.read(carry[0]), carry

    def carries(self, features: Obs, restarted: Array, carry: Carry) -> tuple[Carry, Carry, Carry]:
        """The memory before and after each step of (time, batch, ...), and for the step after."""
        inputs = self._projected(features), jnp.float32(restarted)
        last, (before, _, after) = scan_recurrence(self.cell.step, self.recall, inputs, carry)
        return before, after, last

    def read(self, output: Array) -> Any:
        """The head's output from the cell's, (..., size)."""
        hidden = self.decoder(output.reshape(-1, self.size))
        return self.head(hidden.reshape(*output.shape[:-1], -1))

    def _projected(self, features: Obs) -> Array:
        batch = jax.tree.leaves(features)[0].shape[:2]
        return self.project(self.embed(as_rows(features))).reshape(*batch, -1)

    @nn.nowrap
    def initial_carry(self, *batch: int) -> Carry:
        return tuple(jnp.zeros((*batch, self.size)) for _ in range(self.cell.parts))

"""LSTM and GRU networks that act a step at a time and learn from whole sequences."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.env import Obs
from jaxrl_algorithms.networks import Network, linear, scaled_uniform
from jaxrl_algorithms.optimise import as_rows
from jaxrl_algorithms.task import where_rows

Carry = tuple[Array, ...]  # each (..., size); the first is the cell's output


class Cell(NamedTuple):
    """`update` takes the products of the input and of the last output with their weights."""

    update: Callable[[Array, Array, Carry], Carry]
    gates: int
    parts: int  # of its carry


def _sigmoid(x: Array) -> Array:
    """By way of tanh, which XLA computes far faster on a CPU."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * x)


def _lstm(given: Array, recalled: Array, carry: Carry) -> Carry:
    admit, keep, new, show = jnp.split(given + recalled, 4, axis=-1)
    # The 1 makes a new network remember by default (Jozefowicz et al. 2015).
    cell = _sigmoid(keep + 1) * carry[1] + _sigmoid(admit) * jnp.tanh(new)
    return _sigmoid(show) * jnp.tanh(cell), cell


def _gru(given: Array, recalled: Array, carry: Carry) -> Carry:
    x, h = jnp.split(given, 3, axis=-1), jnp.split(recalled, 3, axis=-1)
    new = jnp.tanh(x[2] + _sigmoid(x[0] + h[0]) * h[2])
    return (new + _sigmoid(x[1] + h[1]) * (carry[0] - new),)


CELLS = {"lstm": Cell(_lstm, 4, 2), "gru": Cell(_gru, 3, 1)}


class Sequences(NamedTuple):
    """A batch of unbroken stretches of a rollout. An episode may end anywhere in one."""

    features: Obs  # (batch, time, ...)
    restarted: Array  # (batch, time): the memory is wiped after this step
    carry: Any  # (batch, size): the memory before the first step


class Recurrent(Network, kw_only=True):
    """A torso, a recurrent cell of `size` units, a `decoder` and a head."""

    decoder: nn.Module
    cell: Cell
    size: int

    def setup(self) -> None:
        width, gain = self.cell.gates * self.size, self.cell.gates**0.5
        self.project = linear(width, gain)
        self.recall = self.param("recall", scaled_uniform(gain), (self.size, width))

    def __call__(self, batch: Sequences) -> Any:
        """The head's output at each step, (batch, time, ...)."""
        features, restarted = jax.tree.map(lambda x: x.swapaxes(0, 1), batch[:2])
        outputs = _unroll(self.cell, self.recall, self._given(features), restarted, batch.carry)
        return self.read(outputs.swapaxes(0, 1))

    def step(self, features: Obs, carry: Carry) -> tuple[Any, Carry]:
        given = self.project(self.perceive(features))
        carry = self.cell.update(given, carry[0] @ self.recall, carry)
        return self.read(carry[0]), carry

    def remember(self, features: Obs, restarted: Array, carry: Carry) -> tuple[Carry, Carry, Carry]:
        """The memory before and after each step of (time, batch, ...), and what is left of it."""
        last, (before, _, after) = _scan(
            self.cell, self.recall, self._given(features), restarted, carry
        )
        return before, after, last

    def _given(self, features: Obs) -> Array:
        batch = jax.tree.leaves(features)[0].shape[:2]
        return self.project(self.perceive(as_rows(features))).reshape(*batch, -1)

    def read(self, output: Array) -> Any:
        hidden = self.decoder(output.reshape(-1, self.size))
        return self.head(hidden.reshape(*output.shape[:-1], -1))

    @nn.nowrap
    def blank(self, *batch: int) -> Carry:
        return tuple(jnp.zeros((*batch, self.size)) for _ in range(self.cell.parts))


def _wipe(restarted: Array, carry: Carry) -> Carry:
    return where_rows(restarted, (0.0,) * len(carry), carry)


def _scan(cell: Cell, recall: Array, given: Array, restarted: Array, carry: Carry) -> Any:
    def step(before: Carry, row: tuple[Array, Array]) -> tuple[Carry, Any]:
        recalled = before[0] @ recall
        after = cell.update(row[0], recalled, before)
        return _wipe(row[1], after), (before, recalled, after)

    return jax.lax.scan(step, carry, (given, restarted))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _unroll(cell: Cell, recall: Array, given: Array, restarted: Array, carry: Carry) -> Array:
    """The cell's outputs (time, batch, size).

    Automatic differentiation would add to the gradient of `recall` at every step. The rule below
    leaves that to one large product after the loop.
    """
    return _forward(cell, recall, given, restarted, carry)[0]


def _forward(cell: Cell, recall: Array, given: Array, restarted: Array, carry: Carry) -> Any:
    _, (before, recalled, after) = _scan(cell, recall, given, restarted, carry)
    return after[0], (recall, given, restarted, before, recalled)


def _backward(cell: Cell, saved: Any, d_outputs: Array) -> Any:
    recall, given, restarted, before, recalled = saved
    transposed = recall.T  # once, not at each step

    def step(d_next: Carry, row: Any) -> tuple[Carry, Any]:
        restarted, d_output, *arguments = row
        d_after = _wipe(restarted, d_next)
        _, pull_back = jax.vjp(cell.update, *arguments)
        d_given, d_recalled, d_before = pull_back((d_after[0] + d_output, *d_after[1:]))
        return (d_before[0] + d_recalled @ transposed, *d_before[1:]), (d_given, d_recalled)

    nothing = tuple(jnp.zeros_like(x[0]) for x in before)
    rows = (restarted, d_outputs, given, recalled, before)
    d_carry, (d_given, d_recalled) = jax.lax.scan(step, nothing, rows, reverse=True)
    return as_rows(before[0]).T @ as_rows(d_recalled), d_given, None, d_carry


_unroll.defvjp(_forward, _backward)

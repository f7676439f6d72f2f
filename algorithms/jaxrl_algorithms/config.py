"""Configs: frozen pytrees whose floats are leaves and whose sizes and switches are static."""

import dataclasses
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "constant": jnp.ones_like,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + jnp.cos(jnp.pi * progress)) / 2,
}


def setting(
    default: Any,
    doc: str,
    *,
    low: float = 0,
    high: float = math.inf,
    choices: tuple[str, ...] = (),
) -> Any:
    """A config field. A float default makes it a leaf; any other type makes it static.

    `doc` is the help of its command-line flag. Numbers, and those in a tuple, lie in [low, high].
    """
    metadata = {"doc": doc, "low": low, "high": high, "choices": choices}
    return struct.field(isinstance(default, float), default=default, metadata=metadata)


class Config(struct.PyTreeNode, kw_only=True):
    """What every algorithm's config has."""

    learning_rate: float = setting(3e-4, "step size at the start of the schedule")
    schedule: str = setting("constant", "how the learning rate decays", choices=tuple(SCHEDULES))
    schedule_steps: float = setting(
        0.0, "environment steps that the decay lasts; 0 lets `train` use the length of the run"
    )
    gamma: float = setting(0.99, "discount", high=1)

    def decay(self, steps: ArrayLike) -> Array:
        """The schedule's factor, from 1 down, after `steps` environment steps."""
        progress = jnp.where(self.schedule_steps > 0, steps / self.schedule_steps, 0.0)
        return SCHEDULES[self.schedule](jnp.minimum(progress, 1.0))

    def check(self) -> None:
        """Raise a ValueError that names the first field out of its range."""
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if problem := _problem(field, value):
                raise ValueError(f"{field.name} must be {problem}, got {value!r}")

    def with_floats_of(self, other: Self | None) -> Self:
        """The config that an agent's state carries: `other`, or else this one, as float32."""
        other = self if other is None else other
        other.check()
        static: Any = jax.tree.structure(self)
        if static != jax.tree.structure(other):
            raise ValueError("only a config's floats can change once its agent is built")
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), other)


def _problem(field: dataclasses.Field[Any], value: Any) -> str | None:
    low, high, choices = (field.metadata[name] for name in ("low", "high", "choices"))
    limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"

    def fits(x: Any, kind: type) -> bool:
        return isinstance(x, kind) and low <= x <= high

    match field.default:
        case bool():
            return None if isinstance(value, bool) else "true or false"
        case str():
            return None if value in choices else f"one of {', '.join(choices)}"
        case int():
            return None if fits(value, Integral) else f"a whole number, {limits}"
        case tuple():
            good = isinstance(value, tuple) and all(fits(x, Integral) for x in value)
            return None if good else f"a tuple of whole numbers, each {limits}"
    # Arrays and tracers pass: their values may not be known yet.
    return None if fits(value, Real) or isinstance(value, jax.Array) else f"a number, {limits}"

"""Configs: frozen pytrees whose floats are leaves and whose sizes and switches are static."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

MAX_COUNT = 2**31 - 1  # the limit of a whole number that has none of its own
MAX_ROWS = 2**30  # of a batch or a buffer, so that sums of two row numbers fit an int32
_ANYTHING: dict[str, Any] = {"doc": "", "low": -math.inf, "high": math.inf, "choices": ()}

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
    high: float | None = None,
    choices: tuple[str, ...] = (),
) -> Any:
    """A config field. A float default makes it a leaf; any other type makes it static.

    Args:
        doc: the help of its command-line flag.
        low, high: the limits of a number, or of each number in a tuple.
        choices: the values that a string may take; by default any.
    """
    if high is None:
        high = math.inf if isinstance(default, float) else MAX_COUNT
    metadata = {"doc": doc, "low": low, "high": high, "choices": choices}
    return struct.field(isinstance(default, float), default=default, metadata=metadata)


class Config(struct.PyTreeNode, kw_only=True):
    """What every algorithm's config has.

    A subclass declares a field with `setting`, or plainly, as in `weight: float = 0.1`. A plain
    field that overrides a default keeps that field's limits.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        for name, kind in inspect.get_annotations(cls).items():
            default: Any = vars(cls).get(name)
            plain = name in vars(cls) and not isinstance(default, dataclasses.Field)
            if plain and "ClassVar" not in str(kind):
                known = getattr(cls.__dataclass_fields__.get(name), "metadata", {})
                rules = {key: known.get(key, x) for key, x in _ANYTHING.items()}
                is_float = kind in (float, "float") and isinstance(default, Real)
                setattr(cls, name, setting(float(default) if is_float else default, **rules))
        super().__init_subclass__(**{"kw_only": True} | options)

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

    def resolved(self) -> Self:
        """This config with each choice that depends on the machine made. Factories apply it."""
        return self

    def with_floats_of(self, other: Self | None) -> Self:
        """The config that an agent's state carries: `other`, or else this one, as float32."""
        other = self if other is None else other.resolved()
        other.check()
        static: Any = jax.tree.structure(self)
        if static != jax.tree.structure(other):
            raise ValueError("only a config's floats can change once its agent is built")
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), other)


def check_divides(part: tuple[str, int], whole: tuple[str, int]) -> None:
    """Raise a ValueError unless one (name, size) divides the other."""
    if whole[1] % part[1]:
        raise ValueError(f"{part[0]} ({part[1]}) must divide {whole[0]} ({whole[1]})")


def check_rows(name: str, rows: int) -> None:
    """Raise a ValueError if the product of sizes `name` comes to too many `rows` to index."""
    if rows > MAX_ROWS:
        raise ValueError(f"{name} must be at most {MAX_ROWS:,}, got {rows:,}")


def _problem(field: dataclasses.Field[Any], value: Any) -> str | None:
    if "low" not in field.metadata:
        return None
    low, high, choices = (field.metadata[name] for name in ("low", "high", "choices"))
    limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"

    def fits(x: Any, kind: type) -> bool:
        return isinstance(x, kind) and low <= x <= high

    match field.default:
        case bool():
            return None if isinstance(value, bool) else "true or false"
        case str() if choices:
            return None if value in choices else f"one of {', '.join(choices)}"
        case int():
            return None if fits(value, Integral) else f"a whole number, {limits}"
        case tuple() if low > -math.inf:
            good = isinstance(value, tuple) and all(fits(x, Integral) for x in value)
            return None if good else f"a tuple of whole numbers, each {limits}"
        case float() if not isinstance(value, jax.Array):  # whose value may not be known yet
            return None if fits(value, Real) else f"a number, {limits}"
    return None

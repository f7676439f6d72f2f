"""The settings of a search: a grid, or random draws."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

MAX_RUNS = 2_000_000
MAX_SHAPES = 256


@dataclass(frozen=True)
class Range:
    """A dimension of a random search: uniform from `low` to `high`, or with `log` log-uniform."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.high - self.low < math.inf or (self.log and self.low <= 0):
            raise ValueError(f"a range needs finite low < high, and low > 0 if log; got {self}")


Space: TypeAlias = Mapping[str, Sequence[Any] | np.ndarray | Range]
Columns: TypeAlias = dict[str, np.ndarray]


def settings_of(space: Space, config: Any, samples: int | None, seeds: int, seed: int) -> Columns:
    """A column of values for each name in `space`: the whole grid, or `samples` random rows.

    A name that `config` lacks stands for a float that the caller checks and applies.
    """
    lists = {name: _choices(name, x) for name, x in space.items() if not isinstance(x, Range)}
    if samples is None and len(lists) < len(space):
        raise ValueError("a range needs `samples`, the number of settings to draw at random")
    count = math.prod(map(len, lists.values())) if samples is None else samples
    if not 1 <= count * seeds <= MAX_RUNS:
        raise ValueError(f"a sweep takes 1 to {MAX_RUNS:,} runs, got {count:,} x {seeds:,} seeds")
    rng = np.random.default_rng(seed)
    if samples is None:
        shape = [len(values) for values in lists.values()]
        picks = dict(zip(lists, np.indices(shape).reshape(len(shape), count), strict=True))
    else:
        picks = {name: rng.integers(len(values), size=count) for name, values in lists.items()}
    columns = {}
    for name, values in space.items():
        if isinstance(values, Range):
            columns[name], tried = _draw(name, values, config, count, rng)
        else:
            columns[name], tried = lists[name][picks[name]], lists[name].tolist()
        for value in tried if hasattr(config, name) else ():
            config.replace(**{name: value}).check()
    return columns


def by_shape(config: Any, runs: Columns) -> Iterator[tuple[Any, np.ndarray, Any]]:
    """Group the runs that share their static fields, and so one compiled program.

    Yields a config with those fields, the runs' indices, and their configs as a batch of floats.
    """
    fields = config.__dataclass_fields__
    floats = [name for name, field in fields.items() if field.metadata["pytree_node"]]
    static = [name for name in runs if name in fields and name not in floats]
    groups: dict[tuple[Any, ...], list[int]] = {}
    for index in range(len(runs["seed"])):
        groups.setdefault(tuple(runs[name][index] for name in static), []).append(index)
    if len(groups) > MAX_SHAPES:
        raise ValueError(
            f"each combination of {', '.join(static)} compiles anew: "
            f"a sweep takes {MAX_SHAPES} of them, got {len(groups):,}"
        )
    for shape, members in groups.items():
        shaped, indices = config.replace(**dict(zip(static, shape, strict=True))), np.array(members)
        values = {n: runs[n][indices] if n in runs else getattr(config, n) for n in floats}
        batch = {name: np.full(len(indices), x, np.float32) for name, x in values.items()}
        yield shaped, indices, shaped.replace(**batch)


def _choices(name: str, values: Any) -> np.ndarray:
    """Check the listed `values`, and return them as an object array, since one may be a tuple."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise ValueError(f"{name} needs a list of values or a Range, got {values!r}")
    values = [tuple(x) if isinstance(x, list) else x for x in values]
    if len(set(values)) < len(values):
        raise ValueError(f"{name} lists a value twice")
    return np.fromiter(values, object)


def _draw(
    name: str, bounds: Range, config: Any, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, list[Any]]:
    """Draw `count` values from `bounds`. Also return the least and greatest that can be drawn."""
    field = config.__dataclass_fields__.get(name)
    kind = type(field.default) if field else float
    if kind not in (int, float):
        raise ValueError(f"{name} is not a number: list its values")
    low, high = bounds.low, bounds.high + (kind is int)
    if bounds.log:
        values = np.exp(rng.uniform(np.log(low), np.log(high), count))
    else:
        values = rng.uniform(low, high, count)
    ends = [math.ceil(low), math.floor(bounds.high)] if kind is int else [low, high]
    return values.clip(*ends).astype(kind).astype(object), ends

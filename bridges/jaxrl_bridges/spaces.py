"""Any Gymnasium space in the plain forms that the algorithms take.

A plain space is JSON: a Box's `low`, `high` and `shape`, a Discrete's `n` and `start`, or a
dictionary's `parts`, which are plain spaces by name. Plain values count choices from 0, whatever
the `start`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Plain: TypeAlias = dict[str, Any]

MAX_CHOICES = 2**24  # integers travel as float32, which is exact up to here
MAX_JOINT_ACTIONS = 4096


def plain_observations(space: gym.Space[Any]) -> tuple[Plain, Callable[[Any], Any]]:
    """Describe observations. A Tuple becomes a dictionary keyed "0", "1", and so on.

    Args:
        space: a Gymnasium space. MultiDiscrete and the like become their flattened Box.

    Returns:
        Its plain form, and a function from one observation to a plain value.
    """
    if isinstance(space, spaces.Box):
        return _box(space), lambda obs: obs
    if isinstance(space, spaces.Discrete) and int(space.n) <= MAX_CHOICES:
        return _discrete(space.n, space.start), lambda obs: obs - space.start
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = {key: plain_observations(part) for key, part in _parts(space).items()}
        return (
            {"parts": {str(key): plain for key, (plain, _) in parts.items()}},
            lambda obs: {str(key): convert(obs[key]) for key, (_, convert) in parts.items()},
        )
    if space.is_np_flattenable and not isinstance(space, spaces.Discrete):
        return _box(spaces.flatten_space(space)), lambda obs: spaces.flatten(space, obs)
    raise ValueError(f"observations in {space} do not fit arrays of a fixed size")


def plain_actions(space: gym.Space[Any]) -> tuple[Plain, Callable[[np.ndarray], Any]]:
    """Describe actions. A Dict or Tuple of Boxes becomes one flat Box.

    Args:
        space: a Gymnasium space. MultiDiscrete and MultiBinary become one choice among their
            combinations.

    Returns:
        Its plain form, and a function from one flat float32 action to a value of `space`.
    """
    if _only_boxes(space):
        return _box(spaces.flatten_space(space) if _parts(space) else space), _to_boxes(space)
    if isinstance(space, spaces.Discrete) and int(space.n) <= MAX_CHOICES:
        start = int(space.start)
        return _discrete(space.n, start), lambda action: start + int(action.item())
    if isinstance(space, spaces.MultiBinary):
        space = spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
    if isinstance(space, spaces.MultiDiscrete):
        counts, first = space.nvec.ravel().tolist(), space.start
        if math.prod(counts) <= MAX_JOINT_ACTIONS:
            combinations = np.reshape(list(np.ndindex(*counts)), (-1, *first.shape)) + first
            table = combinations.astype(space.dtype)
            return _discrete(len(table), 0), lambda action: table[int(action.item())].copy()
    raise ValueError(
        f"actions in {space} are neither all continuous nor one of at most "
        f"{MAX_JOINT_ACTIONS} combinations of choices"
    )


def size_of(plain: Plain) -> int:
    """How many numbers a value of the space `plain` takes when it is packed."""
    if "parts" in plain:
        return sum(map(size_of, plain["parts"].values()))
    return math.prod(plain.get("shape", ()))


def pack(plain: Plain, value: Any) -> Any:
    """Flatten one value.

    Args:
        plain: its space.
        value: an array, a choice, or a dictionary of them.

    Returns:
        An array of shape (size_of(plain),).
    """
    if "parts" in plain:
        return np.concatenate([pack(part, value[key]) for key, part in plain["parts"].items()])
    return np.asarray(value).ravel()


def unpack(plain: Plain, columns: Any) -> Any:
    """The inverse of `pack`, on a batch.

    Args:
        plain: the values' space.
        columns: a NumPy or JAX array of shape (..., size_of(plain)).

    Returns:
        An array of shape (..., *shape), int32 choices of shape (...), or a dictionary of them.
    """
    if "parts" in plain:
        values, start = {}, 0
        for key, part in plain["parts"].items():
            values[key] = unpack(part, columns[..., start : (start := start + size_of(part))])
        return values
    value = columns.reshape((*columns.shape[:-1], *plain.get("shape", ())))
    return value.astype(np.int32) if "n" in plain else value


def _box(space: Any) -> Plain:
    low, high = (bound.astype(float).tolist() for bound in (space.low, space.high))
    return {"low": low, "high": high, "shape": space.shape}


def _discrete(n: Any, start: Any) -> Plain:
    return {"n": int(n), "start": int(start)}


def _parts(space: gym.Space[Any]) -> dict[Any, gym.Space[Any]]:
    if isinstance(space, spaces.Tuple):
        return dict(enumerate(space))
    return dict(space) if isinstance(space, spaces.Dict) else {}


def _only_boxes(space: gym.Space[Any]) -> bool:
    parts = _parts(space).values()
    return all(map(_only_boxes, parts)) if parts else isinstance(space, spaces.Box)


def _to_boxes(space: Any) -> Callable[[np.ndarray], Any]:
    """A function from flat float32 numbers to a value of a Box, or of a Dict or Tuple of them."""
    if not (parts := _parts(space)):
        return _to_box(space)
    converters = [_to_boxes(part) for part in parts.values()]
    ends = np.cumsum([spaces.flatdim(part) for part in parts.values()])

    def convert(action: np.ndarray) -> Any:
        values = [f(x) for f, x in zip(converters, np.split(action, ends[:-1]), strict=True)]
        named = isinstance(space, spaces.Dict)
        return dict(zip(parts, values, strict=True)) if named else tuple(values)

    return convert


def _to_box(box: Any) -> Callable[[np.ndarray], np.ndarray]:
    """An action within the bounds as float32 holds them comes out within the true bounds.

    Float32 rounds a bound such as 0.1 outwards, so an action at it becomes the bound itself. Whole
    numbers are rounded and clipped, as they would wrap around. Floats are not clipped.
    """
    shape, dtype = box.shape, box.dtype
    if dtype == np.float32:
        return lambda action: action.reshape(shape).astype(dtype)
    with np.errstate(over="ignore"):
        low, high = box.low.astype(np.float32), box.high.astype(np.float32)
    largest = min(np.finfo(dtype).max, np.finfo(np.float32).max) if dtype.kind == "f" else None

    def convert(action: np.ndarray) -> np.ndarray:
        action = action.reshape(shape)
        action = action.clip(-largest, largest) if largest else np.rint(action).clip(low, high)
        with np.errstate(invalid="ignore"):  # a rounded bound may not fit, and is replaced
            inner = action.astype(dtype)
        return np.where(action == low, box.low, np.where(action == high, box.high, inner))

    return convert

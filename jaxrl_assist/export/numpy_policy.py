"""Runs a policy exported by jaxrl-assist. This file needs NumPy and nothing else.

    from numpy_policy import load

    policy = load("policy.npz")
    carry = None  # at the start of each episode
    action, carry = policy(obs, carry)

The policy is a list of array operations, with its normaliser and action scaling among them.
"""

from __future__ import annotations

import json
import math
import os
import string
import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT = 1

# Operations take their array module, `xp`, so that jaxrl-assist can run them with JAX too.
_RENAMED = {
    "add": "add", "add_any": "add", "sub": "subtract", "mul": "multiply", "neg": "negative",
    "max": "maximum", "min": "minimum", "pow": "power", "rem": "fmod", "atan2": "arctan2",
    "eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater",
    "ge": "greater_equal", "and": "bitwise_and", "or": "bitwise_or", "not": "invert",
    "is_finite": "isfinite", "copy": "asarray", "stop_gradient": "asarray",
    "abs": "abs", "sign": "sign", "sqrt": "sqrt", "square": "square", "exp": "exp", "log": "log",
    "expm1": "expm1", "log1p": "log1p", "sin": "sin", "cos": "cos", "tanh": "tanh",
    "floor": "floor", "ceil": "ceil",
}  # fmt: skip


def _broadcast(xp: Any, x: Any, shape: list[int], broadcast_dimensions: list[int]) -> Any:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return xp.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _dot(xp: Any, a: Any, b: Any, dimension_numbers: Any) -> Any:
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    if (summed_a, summed_b, batch_a, b.ndim) == ([a.ndim - 1], [0], [], 2):
        return a @ b
    left, right = list(string.ascii_lowercase[: a.ndim]), list(string.ascii_uppercase[: b.ndim])
    for i, j in zip(summed_a + batch_a, summed_b + batch_b, strict=True):
        right[j] = left[i]
    out = [left[i] for i in batch_a] + [c for c in left + right if (c in left) != (c in right)]
    return xp.einsum(f"{''.join(left)},{''.join(right)}->{''.join(out)}", a, b)


def _windows(xp: Any, x: Any, window: Any, strides: Any, padding: Any, fill: float) -> Any:
    """For each offset in a sliding window, the values of `x` there: (offsets, *output shape)."""
    x = xp.pad(x, padding, constant_values=fill)
    room = [size - width + 1 for size, width in zip(x.shape, window, strict=True)]
    cuts = (
        map(lambda a, n, s: slice(a, a + n, s), at, room, strides) for at in np.ndindex(*window)
    )
    return xp.stack([x[tuple(cut)] for cut in cuts])


def _convolve(xp: Any, x: Any, kernel: Any, window_strides: Any, padding: Any) -> Any:
    """Channels last, as Flax has them."""
    window, pads = [1, *kernel.shape[:-2], 1], [(0, 0), *padding, (0, 0)]
    patches = _windows(xp, x, window, [1, *window_strides, 1], pads, 0)
    return xp.tensordot(patches, kernel.reshape(-1, *kernel.shape[-2:]), ([0, -1], [0, 1]))


def _pool(reduce: str, fill: float) -> Callable[..., Any]:
    def pool(xp: Any, x: Any, window_dimensions: Any, window_strides: Any, padding: Any) -> Any:
        return getattr(_windows(xp, x, window_dimensions, window_strides, padding, fill), reduce)(0)

    return pool


def _divide(xp: Any, a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else xp.sign(a) * xp.sign(b) * (abs(a) // abs(b))


def _select(xp: Any, which: Any, /, *cases: Any) -> Any:
    return xp.select([which == i for i in range(1, len(cases))], cases[1:], cases[0])


def _slice(xp: Any, x: Any, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _dynamic_slice(xp: Any, x: Any, /, *starts: Any, slice_sizes: list[int]) -> Any:
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        x = xp.take(x, xp.clip(start, 0, x.shape[axis] - size) + np.arange(size), axis)
    return x


def _same_as(function: str) -> Callable[..., Any]:
    return lambda xp, *arrays: getattr(xp, function)(*arrays)


def _reduce(function: str) -> Callable[..., Any]:
    return lambda xp, x, axes: getattr(xp, function)(x, tuple(axes))


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: _same_as(function) for name, function in _RENAMED.items()},
    **{f"reduce_{name}": _reduce(name) for name in ("sum", "prod", "max", "min")},
    "div": _divide,
    "rsqrt": lambda xp, x: 1 / xp.sqrt(x),
    "logistic": lambda xp, x: (1 + xp.tanh(x / 2)) / 2,
    "integer_pow": lambda xp, x, y: x**y,
    "clamp": lambda xp, low, x, high: xp.clip(x, low, high),
    "select_n": _select,
    "argmax": lambda xp, x, axes: xp.argmax(x, axes[0]),
    "argmin": lambda xp, x, axes: xp.argmin(x, axes[0]),
    "convert_element_type": lambda xp, x, new_dtype: x.astype(new_dtype),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda xp, x, new_sizes, dimensions: (
        xp.transpose(x, dimensions) if dimensions else x
    ).reshape(new_sizes),
    "squeeze": lambda xp, x, dimensions: xp.squeeze(x, tuple(dimensions)),
    "transpose": lambda xp, x, permutation: xp.transpose(x, permutation),
    "rev": lambda xp, x, dimensions: xp.flip(x, tuple(dimensions)),
    "tile": lambda xp, x, reps: xp.tile(x, reps),
    "concatenate": lambda xp, *parts, dimension: xp.concatenate(parts, dimension),
    "stack": lambda xp, *parts, axis: xp.stack(parts, axis),
    "unstack": lambda xp, x, axis: list(xp.moveaxis(x, axis, 0)),
    "split": lambda xp, x, sizes, axis: xp.split(x, np.cumsum(sizes)[:-1].tolist(), axis),
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "reduce_window_max": _pool("max", -math.inf),
    "reduce_window_sum": _pool("sum", 0),
}


class NumpyPolicy:
    """`action, carry = policy(obs, carry)`, for one observation or a batch of them."""

    def __init__(self, graph: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.graph, self.arrays = graph, arrays
        self.initial_carry = [arrays[name] for name in graph["initial_carry"]] or None

    def __call__(self, obs: Any, carry: Any = None) -> tuple[np.ndarray, Any]:
        inputs, batch = self.inputs(np, obs, carry)
        if not all(np.isfinite(x).all() for x in inputs):
            raise ValueError("the observation holds a NaN or an infinity")
        for x, ends in zip(inputs, self.graph.get("choices", [])[:-1], strict=False):
            if ends and not np.all((ends[0] <= x) & (x <= ends[1])):
                raise ValueError(f"this policy takes integers from {ends[0]} to {ends[1]}, got {x}")
        rows = [self.run(np, [x[at] for x in inputs]) for at in np.ndindex(*batch)]
        outputs = (np.reshape(x, batch + np.shape(x[0])) for x in zip(*rows, strict=True))
        return next(outputs), list(outputs) or None

    def inputs(self, xp: Any, obs: Any, carry: Any) -> tuple[list[Any], tuple[int, ...]]:
        """The leaves of `obs` and `carry`, checked, and the batch shape that they share."""
        leaves, batch = [], None
        for path, shape, dtype in self.graph["observation"]:
            x, label = obs, "obs" + "".join(f"[{key!r}]" for key in path)
            for key in path:
                # Gymnasium's tuples are known here as dictionaries keyed "0", "1", ...
                x = {str(i): part for i, part in enumerate(x)} if isinstance(x, tuple) else x
                if not isinstance(x, dict) or key not in x:
                    raise ValueError(f"this policy needs {label}")
                x = x[key]
            if isinstance(x, dict):
                raise ValueError(f"this policy takes {label} as an array, got a dictionary")
            x = xp.asarray(x, dtype)
            batch = x.shape[: x.ndim - len(shape)] if batch is None else batch
            if x.shape != (*batch, *shape):
                raise ValueError(
                    f"this policy takes {label} of shape {tuple(shape)}, got {x.shape}"
                )
            leaves.append(x)
        assert batch is not None
        if carry is None:
            carry = [xp.broadcast_to(x, batch + x.shape) for x in self.initial_carry or []]
        return leaves + list(carry), batch

    def run(self, xp: Any, inputs: list[Any]) -> list[Any]:
        """The action and the leaves of the carry, for one observation."""
        values = self.arrays | dict(zip(self.graph["inputs"], inputs, strict=True))
        for operation, arguments, settings, results in self.graph["operations"]:
            out = OPERATIONS[operation](xp, *(values[name] for name in arguments), **settings)
            values.update(zip(results, out if isinstance(out, list) else [out], strict=True))
        return [values[name] for name in self.graph["outputs"]]


def read_archive(path: str | os.PathLike[str], newest: int) -> tuple[Any, dict[str, np.ndarray]]:
    """The JSON header and the arrays of a stored .npz file, whose format is at most `newest`."""
    with open(path, "rb") as file:
        try:
            arrays = dict(np.load(file, allow_pickle=False))
            header = json.loads(arrays.pop("header").tobytes())
            version = int(header["format"])
        except (zipfile.BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged, or was not written by jaxrl-assist") from error
    if version > newest:
        raise ValueError(f"{path} has format {version}, which needs a newer jaxrl-assist")
    return header, arrays


def load(path: str | os.PathLike[str]) -> NumpyPolicy:
    """Read the policy in the .npz file at `path`."""
    header, arrays = read_archive(path, FORMAT)
    if "operations" not in header:
        raise ValueError(f"{path} holds no policy")
    return NumpyPolicy(header, arrays)

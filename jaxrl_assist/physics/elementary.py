"""Trigonometry as polynomials, to float32's precision. XLA's own takes one number at a time."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array, lax


def _even_series(
    function: Callable[[np.ndarray], np.ndarray], reach: float, terms: int
) -> Callable:
    """Fit 1 + x^2 P(x^2) to an even function that is 1 at 0, for x within `reach`."""
    x = reach * np.cos(np.linspace(0, 1.5, 64))
    fit = np.polyfit(x * x, (function(x) - 1) / (x * x), terms - 1).astype(np.float32)

    def series(x: Array) -> Array:
        square = lax.mul(x, x)
        horner: list[Any] = [*fit, np.float32(1)]
        return functools.reduce(lambda total, c: lax.add(lax.mul(total, square), c), horner)

    return series


_sine_ratio = _even_series(lambda x: np.sin(x) / x, math.pi, 6)
_cosine = _even_series(np.cos, math.pi, 6)
_arctangent_ratio = _even_series(lambda x: np.arctan(x) / x, 1, 8)


def _within_a_half_turn(x: Array) -> Array:
    return x - 2 * math.pi * lax.floor(x * (0.5 / math.pi) + 0.5)


def sin(x: Array) -> Array:
    if x.dtype != np.float32:
        return lax.sin(x)
    return (angle := _within_a_half_turn(x)) * _sine_ratio(angle)


def cos(x: Array) -> Array:
    return _cosine(_within_a_half_turn(x)) if x.dtype == np.float32 else lax.cos(x)


def arctan2(y: Array, x: Array) -> Array:
    if x.dtype != np.float32:
        return lax.atan2(y, x)
    up, along = abs(y), abs(x)
    ratio = lax.min(up, along) / (lax.max(up, along) + 1e-30)
    angle = ratio * _arctangent_ratio(ratio)
    angle = lax.select(up > along, math.pi / 2 - angle, angle)
    angle = lax.select(x < 0, math.pi - angle, angle)
    return lax.select(y < 0, -angle, angle)


def arcsin(x: Array) -> Array:
    return arctan2(x, lax.sqrt((1 - x) * (1 + x)))

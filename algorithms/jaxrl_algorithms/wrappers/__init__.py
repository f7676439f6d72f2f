"""Environments that change another environment, be it a JAX task or a bridge."""

from jaxrl_algorithms.wrappers.base import Wrapper
from jaxrl_algorithms.wrappers.history import ActionDelay, FrameStack, ObservationDelay
from jaxrl_algorithms.wrappers.repeat import ActionRepeat
from jaxrl_algorithms.wrappers.transforms import (
    ObservationNoise,
    TransformObservation,
    TransformReward,
)

__all__ = [
    "ActionDelay",
    "ActionRepeat",
    "FrameStack",
    "ObservationDelay",
    "ObservationNoise",
    "TransformObservation",
    "TransformReward",
    "Wrapper",
]

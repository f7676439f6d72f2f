"""The environment contract that JAX tasks and bridged simulators share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

EnvState: TypeAlias = Any
Obs: TypeAlias = Any  # an array, or a dictionary of them shaped like the observation space


@dataclass(frozen=True, eq=False, init=False)
class Box:
    """Real numbers between `low` and `high`, held as float32. Bounds may be infinite."""

    low: np.ndarray
    high: np.ndarray

    def __init__(self, low: Any, high: Any, shape: tuple[int, ...] | None = None) -> None:
        if shape is None:
            shape = np.broadcast_shapes(np.shape(low), np.shape(high))
        with np.errstate(over="ignore"):
            for name, bound in (("low", low), ("high", high)):
                object.__setattr__(self, name, np.broadcast_to(np.float32(bound), shape))
        if not np.all(self.low <= self.high):
            raise ValueError(f"a Box needs low <= high, got {self.low} and {self.high}")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low.shape

    @property
    def dtype(self) -> type:
        return np.float32


@dataclass(frozen=True)
class Discrete:
    """One of the `n` integers from `start` upward, held as int32."""

    n: int
    start: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def dtype(self) -> type:
        return np.int32


ActionSpace: TypeAlias = Box | Discrete
ObservationSpace: TypeAlias = Box | Discrete | Mapping[str, "ObservationSpace"]


def shaped_like(space: ObservationSpace, *batch: int) -> Any:
    """A `ShapeDtypeStruct` of shape (*batch, *leaf.shape) for each leaf of `space`."""
    return jax.tree.map(lambda s: jax.ShapeDtypeStruct((*batch, *s.shape), s.dtype), space)


class Step(NamedTuple):
    """What one step returns. Every leaf has the leading axis `num_envs`."""

    obs: Obs  # act on this; already reset where an episode ended
    final_obs: Obs  # the true successor; bootstrap from this
    reward: Array
    terminated: Array  # the task ended: no bootstrap
    truncated: Array  # time ran out: bootstrap, but cut the trace
    valid: Array  # False where a worker was lost: learn nothing from this row
    info: dict[str, Array]

    @property
    def restarted(self) -> Array:
        """Where `obs` begins a new episode."""
        return self.terminated | self.truncated | ~self.valid


class Env(Protocol):
    """A batch of environments that reset themselves. The spaces describe one of them."""

    @property
    def num_envs(self) -> int: ...

    @property
    def observation_space(self) -> ObservationSpace: ...

    @property
    def action_space(self) -> ActionSpace: ...

    def reset(self, key: Array, run: ArrayLike = 0) -> tuple[EnvState, Obs]:
        """Start every episode afresh. `run` says which simulators a vmapped run owns."""

    def step(self, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        """Apply `action`, of shape (num_envs, *action_space.shape)."""


def check_env(env: Any) -> None:
    """Refuse what is easily mistaken for an `Env`: a name, a `Task` or a Gymnasium environment."""
    if not hasattr(env, "num_envs") or hasattr(env, "unwrapped"):
        raise ValueError(
            f"this needs an Env, got a {type(env).__name__}: `make` builds one from a name or "
            "a Gymnasium class, and `Batched` from a task in JAX"
        )

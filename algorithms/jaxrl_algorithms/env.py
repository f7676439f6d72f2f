"""The environment contract that JAX tasks and bridged simulators share."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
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


def renumbered(space: ObservationSpace, value: Any, sign: int) -> Any:
    """`value` with each `Discrete`'s `start` added (`sign` 1) or taken away (`sign` -1)."""
    return jax.tree.map(
        lambda s, x: x + sign * s.start if getattr(s, "start", 0) else x, space, value
    )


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

    def as_scored(self) -> "Step":
        """In evaluation, this step with its `info["unshaped_reward"]`, if any, as the reward."""
        unshaped = self.info.get("unshaped_reward") if in_evaluation() else None
        return self if unshaped is None else self._replace(reward=unshaped.astype(np.float32))


class Env(Protocol):
    """A batch of environments that reset themselves. The spaces describe one of them.

    An environment may also declare the attributes below. They are read with `declared`, so they
    pass through any wrapper.

    Attributes:
        has_effects: whether it steps something outside JAX, as a bridge does.
        time_limit: the most steps that an episode lasts.
        info_statistics: for keys of `info`, which of "total", "mean", "peak" and "last" to log.
        render: maps its own state to a picture of the first environment, (height, width, 3).
        frame_rate: steps for each second of a film.
    """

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


def layers(env: Any) -> list[Any]:
    """List `env` and the environments that it wraps, outermost first.

    A wrapper, whatever its class, holds another environment in its attribute `env`, or else in
    the one attribute that holds any.
    """
    found = [env]
    while True:
        held = {
            name: x
            for name, x in own_attributes(found[-1]).items()
            if all(hasattr(x, part) for part in ("num_envs", "action_space", "reset", "step"))
            and not any(x is seen for seen in found)
        }
        if "env" not in held and len({id(x) for x in held.values()}) != 1:
            return found
        found.append(held.get("env", next(iter(held.values()))))


def own_attributes(item: Any) -> dict[str, Any]:
    """The attributes that `item` holds itself, and not those that it forwards."""
    names = (*getattr(type(item), "_fields", ()), *getattr(type(item), "__slots__", ()))
    held = {name: getattr(item, name, None) for name in names}
    return held if names else getattr(item, "__dict__", {})


def declared(env: Any, name: str, default: Any = None) -> Any:
    """The attribute `name` of the outermost of `layers(env)` that has it, or else `default`."""
    return next((getattr(x, name) for x in layers(env) if hasattr(x, name)), default)


# JAX keys its caches on this value, so code that was traced for training is not reused.
_evaluating = jax.make_user_context(False)


def evaluation_mode() -> AbstractContextManager[None]:
    """Return a context in which every environment plays its evaluation variant.

    The mode is not an argument, so it reaches an environment through any wrapper.
    """
    return _evaluating(True)


def in_evaluation() -> bool:
    """Whether a `reset` or `step` is being traced for evaluation, and must hold out its starts."""
    return _evaluating.value


def evaluation_key(seed: ArrayLike) -> Array:
    """The key that starts evaluation's episodes. It differs from training's on the same `seed`."""
    return jax.random.fold_in(jax.random.key(seed), 0xE7A1)


def check_fits(what: str, space: ObservationSpace, value: Any, *batch: int) -> None:
    """Raise a ValueError, which names `what`, unless `value` is a `batch` of members of `space`."""
    wanted = jax.tree.map(lambda leaf: (*batch, *leaf.shape), space)
    if (got := jax.tree.map(np.shape, value)) != wanted:
        raise ValueError(f"{what} must have shape {wanted}, got {got}")

"""The contract that every algorithm's factory returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.config import Config
from jaxrl_algorithms.env import Env, check_env
from jaxrl_algorithms.policy import Policy

# A NamedTuple that holds everything, with at least `config` and `iteration` (a uint32 scalar).
State: TypeAlias = Any
Metrics: TypeAlias = dict[str, Array]
Kind = TypeVar("Kind", bound=Config)


class Init(Protocol):
    def __call__(self, key: Array, run: ArrayLike = 0, config: Any = None) -> State:
        """A fresh state. `config` may differ from the agent's own in its floats."""


@dataclass(frozen=True, eq=False)
class Agent:
    """An algorithm bound to an environment, as pure functions of one state pytree.

    Attributes:
        init: makes a state.
        step: one iteration of collecting and learning. Its metrics are scalars; those named
            `episode_*` are NaN when no episode ended, and the rest are finite unless the run
            has diverged.
        policy: the deterministic policy of a state.
        restart: `restart(state, run)` abandons the episodes in progress and keeps all that was
            learned. A state needs it to go on with other simulators than it left.
        grain: the size of `step`'s kernels, for `parallel.jit`: "fine", "coarse" or None.
    """

    name: str
    env: Env
    config: Config
    steps_per_iteration: int
    init: Init
    step: Callable[[State], tuple[State, Metrics]]
    policy: Callable[[State], Policy]
    restart: Callable[[State, ArrayLike], State]
    grain: str | None = field(default=None, kw_only=True)

    def iterate(self, state: State, iterations: int) -> tuple[State, Metrics]:
        """`step`, `iterations` times. Metrics have shape (iterations,)."""
        return jax.lax.scan(lambda state, _: self.step(state), state, length=iterations)


def checked(env: Env, config: Kind | None, kind: type[Kind]) -> Kind:
    """Check a factory's arguments. Return `config`, or for None the default of this `kind`."""
    check_env(env)
    config = kind() if config is None else config
    if not isinstance(config, kind):
        raise ValueError(f"this algorithm needs a {kind.__name__}, got a {type(config).__name__}")
    config.check()
    return config


def steps_taken(iteration: Array, steps_per_iteration: int) -> Array:
    """Environment steps so far, for schedules. A float, as the count may pass 2^32."""
    return iteration.astype(jnp.float32) * float(steps_per_iteration)

"""The class that wrappers build on."""

import inspect
from numbers import Integral
from typing import Any, Self

from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.env import Env, EnvState, Obs, Step, check_env, declared

MAX_STEPS = 1000  # of a delay, a stack or a repeat


class Wrapper:
    """An environment that hands everything on to `env`. Subclass it, and override what differs.

    A subclass takes the environment as its first argument. A run records the other arguments,
    so that the commands can build the wrapper again. To keep state, return the wrapped
    environment's state inside a tuple of your own.

    Attributes:
        env: the wrapped environment.
        training_only: set it if the wrapper changes nothing but the reward. The commands then
            leave it out when they score or film a run.
        arguments: what the constructor was given, by name. The first is the environment.
    """

    training_only = False
    arguments: dict[str, Any]

    def __new__(cls, *args: Any, **options: Any) -> Self:
        wrapper = super().__new__(cls)
        if args or options:  # `copy` gives none
            bound = inspect.signature(cls.__init__).bind(wrapper, *args, **options)
            bound.apply_defaults()
            given = dict(list(bound.arguments.items())[1:])
            for name, parameter in bound.signature.parameters.items():
                if parameter.kind is parameter.VAR_KEYWORD:
                    given |= given.pop(name)
            object.__setattr__(wrapper, "arguments", given)
        return wrapper

    def __init__(self, env: Env) -> None:
        check_env(env)
        self.env = env

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, key: Array, run: ArrayLike = 0, **options: Any) -> tuple[EnvState, Obs]:
        """Start every episode afresh. Return the state, and observations (num_envs, ...).

        `options` are handed on, for an environment whose `reset` takes more.
        """
        return self.env.reset(key, run, **options)

    def step(self, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        """Apply `action` (num_envs, ...). Return the next state and a `Step`."""
        return self.env.step(state, action)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        declared(self.env, "__exit__", lambda *_: None)(*error)


def checked_steps(name: str, value: Any, least: int) -> int:
    """Return `value`, or raise a ValueError unless it is a number of steps from `least` up."""
    if isinstance(value, bool) or not (
        isinstance(value, Integral) and least <= int(value) <= MAX_STEPS
    ):
        raise ValueError(
            f"{name} must be a whole number from {least} to {MAX_STEPS}, got {value!r}"
        )
    return int(value)

"""How to build a simulator, in a form that reaches a worker without a pickle."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, _find_spec

Source = str | Callable[..., gym.Env[Any, Any]]


@dataclass(frozen=True)
class Recipe:
    """Calling it builds one simulator.

    Args:
        source: a Gymnasium registration, or a function that builds an environment.
        options: the keywords that it is built with.
    """

    source: EnvSpec | Callable[..., gym.Env[Any, Any]]
    options: dict[str, Any]

    @classmethod
    def of(cls, source: Source, options: dict[str, Any]) -> "Recipe":
        """The recipe for `source` with `options`. A string is an id for `gymnasium.make`."""
        if callable(source):
            return cls(source, options)
        try:
            return cls(_find_spec(source), options)  # `gymnasium.spec` lacks "module:id"
        except gym.error.Error as error:
            raise ValueError(f"Gymnasium has no environment {source!r}: {error}") from error
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"{error} For a file of your own, put its folder on PYTHONPATH."
            ) from error

    def __call__(self) -> gym.Env[Any, Any]:
        try:
            if callable(self.source):
                return self.source(**self.options)
            return gym.make(self.source, **{"disable_env_checker": True} | self.options)
        except TypeError as error:
            for name in self.options:
                if f"unexpected keyword argument {name!r}" in str(error):
                    raise ValueError(f"the environment has no option {name!r}") from error
            raise

    def to_json(self) -> str | None:
        """None if a fresh interpreter could not follow it, as with a class in a notebook."""
        if callable(self.source) or str(self.source.entry_point).startswith("__main__:"):
            return None
        try:
            text = json.dumps([self.source.to_json(), self.options])
            return text if Recipe.from_json(text) == self else None
        except (TypeError, ValueError):
            return None

    @classmethod
    def from_json(cls, text: str) -> "Recipe":
        spec, options = json.loads(text)
        return cls(EnvSpec.from_json(spec), options)

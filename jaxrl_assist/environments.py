"""Environments by name."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl_algorithms.env import Env


def make(name: str, num_envs: int = 1, **options: Any) -> "Env":
    family, _, rest = name.partition("/")
    if family in ("gymnax", "brax"):
        adapter = importlib.import_module(f"jaxrl_assist.adapters.{family}")
        return adapter.make(rest, num_envs, **options)
    drinking = importlib.import_module("jaxrl_assist.drinking")
    return drinking.make(num_envs, terminating=name == "drinking-terminating", **options)

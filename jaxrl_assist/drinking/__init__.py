"""The assistant of "Application of Reinforcement Learning to a Robotic Drinking Assistant".

Research software, not a medical device. The names that need JAX load on first use, so a robot
can run the controllers with NumPy alone.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl_assist.drinking.controller import Command, Controller, IfElseController, PolicyController
from jaxrl_assist.drinking.force_log import ForceLog, read_force_log
from jaxrl_assist.drinking.json_files import ForceProfile, load_policy, save_policy
from jaxrl_assist.drinking.playback import replay
from jaxrl_assist.drinking.rules import intent_policy

if TYPE_CHECKING:
    from jaxrl_assist.drinking.comparison import compare
    from jaxrl_assist.drinking.gymnasium_env import DrinkingEnv
    from jaxrl_assist.drinking.model import DrinkingModel, make
    from jaxrl_assist.drinking.solvers import solve

_LAZY = {
    "DrinkingEnv": "gymnasium_env",
    "DrinkingModel": "model",
    "compare": "comparison",
    "make": "model",
    "solve": "solvers",
}

__all__ = [
    "Command",
    "Controller",
    "DrinkingEnv",
    "DrinkingModel",
    "ForceLog",
    "ForceProfile",
    "IfElseController",
    "PolicyController",
    "compare",
    "intent_policy",
    "load_policy",
    "make",
    "read_force_log",
    "replay",
    "save_policy",
    "solve",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)

"""The algorithms by name. Importing this imports no JAX."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl_algorithms.agent import Agent

# Each module of jaxrl_algorithms holds a factory of its own name, and this config class.
CONFIGS = {
    "ppo": "PPOConfig",
    "ppg": "PPGConfig",
    "recurrent-ppo": "RecurrentPPOConfig",
    "ddpg": "DDPGConfig",
    "td3": "TD3Config",
    "sac": "SACConfig",
    "dqn": "DQNConfig",
}


def algorithm(name: str) -> tuple[Callable[..., "Agent"], Any]:
    """The factory and the config class of the algorithm `name`."""
    if name not in CONFIGS:
        raise ValueError(f"no algorithm is named {name!r}: choose from {', '.join(CONFIGS)}")
    factory = name.replace("-", "_")
    family = "on_policy" if "pp" in name else "off_policy"
    module = importlib.import_module(f"jaxrl_algorithms.{family}.{factory}")
    return getattr(module, factory), getattr(module, CONFIGS[name])


def config_from(name: str, fields: dict[str, Any]) -> Any:
    """The config of the algorithm `name` from JSON or TOML, which have lists for tuples."""
    kind = algorithm(name)[1]
    if unknown := sorted(fields.keys() - kind.__dataclass_fields__.keys()):
        raise ValueError(f"{name}'s config has no field {unknown[0]!r}")
    return kind(**{k: tuple(x) if isinstance(x, list) else x for k, x in fields.items()})

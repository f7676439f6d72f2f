"""The algorithms by name. Importing this imports no JAX."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl_algorithms.agent import Agent

# Each config class, within jaxrl_algorithms. Its module holds a factory of the module's own name.
CONFIGS = {
    "ppo": "on_policy.ppo.PPOConfig",
    "ppg": "on_policy.ppg.PPGConfig",
    "recurrent-ppo": "on_policy.recurrent_ppo.RecurrentPPOConfig",
    "ddpg": "off_policy.ddpg.DDPGConfig",
    "td3": "off_policy.td3.TD3Config",
    "sac": "off_policy.sac.SACConfig",
    "dqn": "off_policy.dqn.DQNConfig",
}


def algorithm(name: str) -> tuple[Callable[..., "Agent"], Any]:
    """The factory and the config class of the algorithm `name`."""
    if name not in CONFIGS:
        raise ValueError(f"no algorithm is named {name!r}: choose from {', '.join(CONFIGS)}")
    family, factory, config = CONFIGS[name].split(".")
    module = importlib.import_module(f"jaxrl_algorithms.{family}.{factory}")
    return getattr(module, factory), getattr(module, config)


def config_from(name: str, fields: dict[str, Any]) -> Any:
    """The config of the algorithm `name` from JSON or TOML, which have lists for tuples."""
    kind = algorithm(name)[1]
    if unknown := sorted(fields.keys() - kind.__dataclass_fields__.keys()):
        raise ValueError(f"{name}'s config has no field {unknown[0]!r}")
    return kind(**{k: tuple(x) if isinstance(x, list) else x for k, x in fields.items()})


def refuse_idle_fields(
    names: Iterable[str], configs: Sequence[Any], env: Any, fine_tuning: bool = False
) -> None:
    """Raise a ValueError if a field among `names` would have no effect in any of `configs`."""

    def causes(config: Any) -> dict[str, Any]:
        return {
            "initial_log_std": (fine_tuning and "--init keeps the action noise that was learned")
            or (hasattr(env.action_space, "n") and "the actions are discrete"),
            "schedule_steps": config.schedule == "constant" and "the schedule is constant",
            "noise_correlation": getattr(config, "noise", "ou") != "ou" and "the noise is not ou",
            "target_entropy": not getattr(config, "learn_temperature", True)
            and "the temperature is not learned",
        }

    for name in names:
        if all(found := [causes(config).get(name) for config in configs]):
            raise ValueError(f"{name} would have no effect, as {found[0]}")

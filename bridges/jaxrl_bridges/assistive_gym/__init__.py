"""Assistive Gym v1.0 as Gymnasium environments. Importing this imports no simulator."""

import gymnasium
from gymnasium.envs.registration import WrapperSpec

from jaxrl_bridges.assistive_gym.checkout import find_checkout
from jaxrl_bridges.assistive_gym.names import ALL_NAMES, EPISODE_STEPS, NAMES

__all__ = ["NAMES", "find_checkout", "register_with_gymnasium"]

_MODULE = "jaxrl_bridges.assistive_gym.env"


def register_with_gymnasium() -> None:
    """Register every name with Gymnasium, including those that can only say why they fail."""
    for name in ALL_NAMES:
        if name not in gymnasium.registry:
            gymnasium.register(
                name,
                entry_point=f"{_MODULE}:AssistiveGymEnv",
                max_episode_steps=EPISODE_STEPS,
                additional_wrappers=(WrapperSpec("TimeLimit", f"{_MODULE}:adopt_time_limit", {}),),
                kwargs={"name": name},
            )

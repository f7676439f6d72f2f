"""Assistive Gym v1.0 as Gymnasium environments. Importing this imports no simulator."""

import gymnasium

from jaxrl_bridges.assistive_gym.checkout import find_checkout
from jaxrl_bridges.assistive_gym.names import ALL_NAMES, EPISODE_STEPS, NAMES

__all__ = ["NAMES", "find_checkout", "register"]


def register() -> None:
    """Register every name with Gymnasium, including those that can only say why they fail."""
    for name in ALL_NAMES:
        if name not in gymnasium.registry:
            gymnasium.register(
                name,
                entry_point="jaxrl_bridges.assistive_gym.env:AssistiveGymEnv",
                max_episode_steps=EPISODE_STEPS,
                kwargs={"name": name},
            )

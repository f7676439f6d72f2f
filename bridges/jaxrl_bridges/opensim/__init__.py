"""osim-rl's tasks on OpenSim as Gymnasium environments. Importing this imports no simulator."""

import warnings

import gymnasium

__all__ = ["NAMES", "REWARD_OPTIONS", "register_with_gymnasium"]

NAMES = ("opensim/Prosthetics-v1", "opensim/Prosthetics-v2", "opensim/Run-v1", "opensim/Arm-v1")

# The options that change the reward alone. A trained policy needs none of them.
REWARD_OPTIONS = frozenset(
    {"reward", "reward_scale", "gait", "gait_weight", "gait_aspect", "gamma"}
)


def register_with_gymnasium() -> None:
    """Let `gymnasium.make` build each of `NAMES`."""
    # The two versions are the challenge's two rounds: neither replaces the other.
    warnings.filterwarnings("ignore", f".*{NAMES[0]} is out of date")
    for name in NAMES:
        if name not in gymnasium.registry:
            gymnasium.register(name, "jaxrl_bridges.opensim.env:OpenSimEnv", kwargs={"task": name})

"""The baseline of the Assistive Gym benchmarks: the simulator as upstream runs it."""

import os

import gymnasium

from jaxrl_bridges.assistive_gym.env import AssistiveGymEnv


def make_upstream(name: str, path: str | os.PathLike[str] | None = None) -> gymnasium.Env:
    """`name` ("assistive-gym/FeedingBaxter-v1" or "FeedingBaxter") on stock PyBullet.

    It has only the mends that it needs to run at all. As upstream does, it loads the visual shapes
    though nothing is drawn, and it reloads the whole scene at each reset.
    """
    env = AssistiveGymEnv(name, "reference", path)
    env.engine.visuals = True
    return env

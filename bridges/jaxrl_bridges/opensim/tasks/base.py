"""What a task must say: what it observes, rewards and counts as a fall."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from jaxrl_bridges.opensim import pelvis
from jaxrl_bridges.opensim.simulation import Simulation

JOINT_GROUPS = ("joint_pos", "joint_vel", "joint_acc")


class Task(ABC):
    """Subclass this, with a `reward`, to set your own model a task.

    `target` is always the present row of what `targets` drew.
    """

    steps = 1000  # of 0.01 s, in an episode
    model_file: str | None = None  # the default, among osim-rl's
    rewards: tuple[str, ...] = ("challenge",)  # `NAME_reward` is the method of each further one

    def prepare(self, model: Any) -> None:  # noqa: B027
        """Change the `opensim.Model` before it is simulated."""

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        """(steps + 1, size) for a new episode."""
        return np.zeros((self.steps + 1, 0))

    def begin(self, sim: Simulation, target: np.ndarray) -> None:  # noqa: B027
        """Arrange a simulation that has just been reset."""

    def observe(self, sim: Simulation, target: np.ndarray) -> list[float]:
        joints = sim.each("coordinates", "getValue") + sim.each("coordinates", "getSpeedValue")
        return joints + sim.each("muscles", "getActivation") + target.tolist()

    def overlooked(self, target: np.ndarray) -> list[float]:
        """What a policy needs to know and `observe` leaves out."""
        return []

    def relative(self, sim: Simulation, target: np.ndarray) -> np.ndarray:
        return pelvis.relative(sim, target)

    def features(self, sim: Simulation) -> np.ndarray:
        return pelvis.features(sim)

    def describe(self, sim: Simulation, target: np.ndarray) -> dict[str, Any]:
        return sim.describe()

    def progress(self, sim: Simulation) -> float:
        """A number whose rise over a step adds to that step's reward."""
        return 0.0

    @abstractmethod
    def reward(self, sim: Simulation, target: np.ndarray) -> float:
        """Of the step that has just been taken."""

    def fallen(self, sim: Simulation) -> bool:
        return False

    def info(self, sim: Simulation, target: np.ndarray) -> dict[str, float]:
        return {}


def read_joints(
    sim: Simulation, joints: tuple[str, ...], groups: tuple[str, ...] = JOINT_GROUPS
) -> list[float]:
    """Each joint's entries in these groups of the state dictionary, joint by joint."""
    return [x for joint in joints for group in groups for x in sim.read(group, joint)]

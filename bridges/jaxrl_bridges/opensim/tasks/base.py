"""What a task must say: what it observes, rewards and counts as a fall."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from jaxrl_bridges.opensim import pelvis
from jaxrl_bridges.opensim.integrators import Integrator
from jaxrl_bridges.opensim.simulation import Simulation
from jaxrl_bridges.opensim.skeleton import Skeleton
from jaxrl_bridges.opensim.view import StateView

JOINT_GROUPS = ("joint_pos", "joint_vel", "joint_acc")


class Task(ABC):
    """The rules of an episode. Subclass this, with a `reward`, to set your own model a task.

    In every method, `sim` is a `StateView`, whose `read` gives any entry of osim-rl's state
    dictionary, and `target` (size,) is the present row of what `targets` drew.

    Attributes:
        steps: the length of an episode, in steps of 0.01 s.
        model_file: the default model, among osim-rl's.
        rewards: the choices of the option `reward`. Each but the first is a method `NAME_reward`.
        fast_integrator: what `fidelity="fast"` uses on the default model. If a class does not set
            it itself, a trial chooses.
    """

    steps = 1000
    model_file: str | None = None
    rewards: tuple[str, ...] = ("challenge",)
    fast_integrator: Integrator | None = None

    def prepare(self, model: Any) -> None:  # noqa: B027
        """Change the `opensim.Model` before it is simulated."""

    def fit(self, skeleton: Skeleton) -> dict[str, float]:
        """Find what the task needs in a model, and return any new defaults of its coordinates."""
        return {}

    def targets(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a new episode's targets (steps + 1, size) from `rng`."""
        return np.zeros((self.steps + 1, 0))

    def begin(self, sim: Simulation, target: np.ndarray) -> None:  # noqa: B027
        """Arrange an OpenSim simulation that has just been reset."""

    def observe(self, sim: StateView, target: np.ndarray) -> list[float]:
        """The flat observation: coordinates, their speeds, activations and the target."""
        joints = sim.each("coordinates", "getValue") + sim.each("coordinates", "getSpeedValue")
        return joints + sim.each("muscles", "getActivation") + target.tolist()

    def unobserved_target(self, target: np.ndarray) -> list[float]:
        """The part of the target that `observe` leaves out, which "flat" observations append."""
        return []

    def relative(self, sim: StateView, target: np.ndarray) -> np.ndarray:
        """The vector of `observation="relative"`."""
        return pelvis.relative(sim, target)

    def features(self, sim: StateView) -> np.ndarray:
        """The vector that `features=True` appends."""
        return pelvis.features(sim)

    def describe(self, sim: StateView, target: np.ndarray) -> dict[str, Any]:
        """The state dictionary."""
        return sim.describe()

    def progress(self, sim: StateView) -> float:
        """A number whose rise over a step adds to that step's reward."""
        return 0.0

    @abstractmethod
    def reward(self, sim: StateView, target: np.ndarray) -> float:
        """The reward for the step of 0.01 s that has just been taken."""

    def fallen(self, sim: StateView) -> bool:
        """Whether the episode terminates here."""
        return False

    def goal(self, target: np.ndarray) -> np.ndarray:
        """What `info` measures against: the target, or the nearest thing to it that can be done."""
        return target

    def info(self, sim: StateView, goal: np.ndarray) -> dict[str, float]:
        """The task's own entries of `info`."""
        return {}


def read_joints(
    sim: StateView, joints: tuple[str, ...], groups: tuple[str, ...] = JOINT_GROUPS
) -> list[float]:
    """Each joint's entries in these groups of the state dictionary, joint by joint."""
    return [x for joint in joints for group in groups for x in sim.read(group, joint)]

"""A task with the options that shape its observations and rewards, for either simulator."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from jaxrl_bridges.opensim import pelvis
from jaxrl_bridges.opensim.gait import GaitPotential, shaping
from jaxrl_bridges.opensim.skeleton import Skeleton
from jaxrl_bridges.opensim.tasks import Task, Walker, task_named
from jaxrl_bridges.opensim.view import StateView

OBSERVATIONS = ("flat", "osim-rl", "dict", "relative")


class Rules:
    """What an environment observes and pays.

    Args:
        task: one of `NAMES`, or your own `Task`.
        own_model: whether a file takes the place of the task's model.
        planar, prosthetic: choose among the four models of the Prosthetics tasks.
        action_repeat: steps of 0.01 s that an action lasts. Their rewards add up.
        action_margin: how far below 0 the action space of a muscle reaches. It is clipped to 0.
        observation: "osim-rl" is its flat vector, "flat" the same and then any target that it
            lacks, "dict" its state dictionary, and "relative" the view from the pelvis.
        features: append accelerations and turning rates.
        reward: "challenge"; or "speed" or "walk" for Prosthetics, and "distance" for the arm.
        reward_scale: multiplies the reward, shaping included.
        gait: shape toward "synthetic", a file, or files by speed in m/s.
        gait_weight: the potential of a perfect pose, by default 10.
        gait_aspect: width over height of a video whose keypoints are fractions of the frame.
        gamma: the learner's discount, which `gait` needs.
    """

    def __init__(
        self,
        task: str | Task,
        own_model: bool,
        /,
        *,
        planar: bool | None = None,
        prosthetic: bool | None = None,
        action_repeat: int = 1,
        action_margin: float = 0.0,
        observation: str = "flat",
        features: bool = False,
        reward: str = "challenge",
        reward_scale: float = 1.0,
        gait: Any = None,
        gait_weight: float | None = None,
        gait_aspect: float | None = None,
        gamma: float | None = None,
    ) -> None:
        switches = {"planar": planar, "prosthetic": prosthetic}
        variant = {name: value for name, value in switches.items() if value is not None}
        for name, value in (variant | {"features": features}).items():
            check_choice(name, value, (False, True))
        if variant and (own_model or isinstance(task, Task)):
            raise ValueError("planar and prosthetic choose among osim-rl's own models: drop them")
        self.task = task if isinstance(task, Task) else task_named(task, **variant)
        check_choice("observation", observation, OBSERVATIONS)
        check_choice("reward", reward, self.task.rewards)
        check_within("action_repeat", action_repeat, 1, self.task.steps, Integral)
        check_within("action_margin", action_margin, 0, 10)
        check_within("reward_scale", reward_scale, 1e-9, 1e9)
        if features and observation in ("osim-rl", "dict"):
            raise ValueError('features go with the observations "flat" and "relative"')
        of_gait = {"gait_weight": gait_weight, "gait_aspect": gait_aspect, "gamma": gamma}
        if gait is None and (idle := [name for name, x in of_gait.items() if x is not None]):
            raise ValueError(f"{idle[0]} has no effect without gait: give a gait, or drop it")
        gait_weight = 10.0 if gait_weight is None else gait_weight
        if gait is not None:
            if not isinstance(self.task, Walker):
                raise ValueError("gait is for tasks on two legs")
            check_within("gait_weight", gait_weight, 0, 1e9)
            check_within("gamma, the learner's discount, which gait needs,", gamma, 0, 1)
        self._gait = None if gait is None else GaitPotential(gait, gait_aspect)
        self._gait_weight, self._gamma, self._scale = gait_weight, gamma or 0.0, reward_scale
        self._own_reward = None if reward == "challenge" else getattr(self.task, f"{reward}_reward")
        self._observation, self._features, self._margin = observation, features, action_margin
        self.repeat = action_repeat

    def action_bounds(self, skeleton: Skeleton, low: Any, high: Any) -> np.ndarray:
        """(2, controls) float32, given the bounds of the model's controls."""
        margin = self._margin * (np.arange(len(low)) < len(skeleton.muscles))
        return np.array([low - margin, high], np.float32)

    def observe(self, sim: StateView, target: np.ndarray) -> Any:
        """The observation: a vector, or a dictionary of arrays."""
        task = self.task
        if self._observation == "dict":
            return _arrays(task.describe(sim, target))
        if self._observation == "relative":
            obs = task.relative(sim, target)
        else:
            added = task.unobserved_target(target) if self._observation == "flat" else []
            obs = _arrays(task.observe(sim, target) + added)
        return np.append(obs, task.features(sim)) if self._features else obs

    def earnings(self, sim: StateView, target: np.ndarray) -> tuple[Any, Any]:
        """For the last 0.01 s: the challenge's reward less its progress, and the chosen reward."""
        own = self._own_reward(sim, target) if self._own_reward else 0.0
        return self.task.reward(sim, target), own

    def shaped_pose(self, sim: StateView) -> np.ndarray:
        """The angles (4,) that the gait's potential rates. With no gait, there are none."""
        return pelvis.leg_pose(sim) if self._gait else np.zeros(0)

    def potential(self, pose: Any, target: Any) -> Any:
        """The potential (...,) of `shaped_pose`s (..., 4) with targets (..., size)."""
        return self._gait_weight * self._gait(pose, target) if self._gait else 0.0

    def reward(self, score: Any, own: Any, before: Any, after: Any, fell: Any) -> Any:
        """An action's reward, from the sums of its `earnings` and the potentials around it."""
        bonus = shaping(before, after, self._gamma, fell)
        return self._scale * ((own if self._own_reward else score) + bonus)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raise a ValueError, which names the option, unless `value` is among `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_within(name: str, value: Any, low: float, high: float, kind: Any = Real) -> None:
    """Raise a ValueError, which names the option, unless `value` is a `kind` within the bounds."""
    if isinstance(value, bool) or not (isinstance(value, kind) and low <= value <= high):
        what = "a whole number" if kind is Integral else "a number"
        raise ValueError(f"{name} must be {what} from {low:g} to {high:g}, not {value!r}")


def _arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _arrays(part) for key, part in value.items() if part != {}}
    array = np.array(value)
    return array if array.dtype == object else array.astype(float)

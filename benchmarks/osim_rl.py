"""osim-rl 2.1.5 with its one broken call mended: the benchmark's peer and the tests' oracle."""

import os
from typing import Any
from unittest import mock

import gymnasium
import numpy as np

from jaxrl_bridges.extras import require


def make_osim_rl(
    class_name: str, model: str = "3D", prosthetic: bool = True, **options: Any
) -> Any:
    """A new instance of one of `osim.env`'s classes."""
    with mock.patch.dict(os.environ):
        opensim = require("opensim", "opensim")
    opensim.Logger.setLevelString("off")
    controller, names = opensim.PrescribedController, []
    add, prescribe = controller.addActuator, controller.prescribeControlForActuator

    def add_and_note(self: Any, actuator: Any) -> None:
        names.append(actuator.getName())
        add(self, actuator)

    def prescribe_by_name(self: Any, index: int, function: Any) -> None:
        prescribe(self, names[index], function)

    base = getattr(require("osim.env", "opensim"), class_name)
    variant = type(class_name, (base,), {"model": model, "prosthetic": prosthetic})
    with mock.patch.multiple(
        controller, addActuator=add_and_note, prescribeControlForActuator=prescribe_by_name
    ):
        return variant(visualize=False, **options)


class Upstream(gymnasium.Env):
    """Round 2 of the challenge as upstream runs it, behind Gymnasium's interface."""

    action_space = gymnasium.spaces.Box(0, 1, (19,))
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (160,), np.float64)

    def __init__(self) -> None:
        self.env = make_osim_rl("ProstheticsEnv", difficulty=1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return np.array(self.env.reset(seed=seed)), {}

    def step(self, action: np.ndarray) -> Any:
        obs, reward, done, info = self.env.step(action)
        return np.array(obs), reward, done, False, info

    def get_state_desc(self) -> dict[str, Any]:
        return self.env.get_state_desc()

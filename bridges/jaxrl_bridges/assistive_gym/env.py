"""An Assistive Gym task as a Gymnasium environment."""

import math
import os
import weakref
from itertools import chain
from typing import Any, NoReturn

import gymnasium
import numpy as np

from jaxrl_bridges.assistive_gym.checkout import find_checkout
from jaxrl_bridges.assistive_gym.engine import Engine, fork_installed
from jaxrl_bridges.assistive_gym.fast.engine import FastEngine
from jaxrl_bridges.assistive_gym.loader import ModuleLoader
from jaxrl_bridges.assistive_gym.names import EPISODE_STEPS, definition_of
from jaxrl_bridges.assistive_gym.reference import ReferenceEngine

_ENGINES = {"reference": ReferenceEngine, "fast": FastEngine}

# The eye and the point that it looks at, by task.
_CAMERAS = {
    "feeding": ((1.0, -1.15, 1.6), (-0.25, -0.3, 0.95)),
    "drinking": ((1.0, -1.15, 1.6), (-0.25, -0.3, 0.95)),
    "scratch_itch": ((0.35, -1.6, 1.5), (-0.4, -0.1, 0.8)),
    "dressing": ((-0.35, -1.6, 1.5), (0.4, -0.1, 0.8)),
    "bed_bathing": ((0.7, -1.2, 2.0), (-0.45, 0.15, 0.8)),
    "arm_manipulation": ((0.7, -1.2, 2.0), (-0.45, 0.15, 0.8)),
}


class AssistiveGymEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """One of Assistive Gym's environments, run from a checkout on PyBullet.

    In the co-operative variants the action and the observation are the robot's followed by the
    person's. `info` holds `success`, `is_success` and `force_on_human`, in newtons.

    Args:
        name: such as "assistive-gym/FeedingBaxter-v1" or "FeedingBaxter".
        fidelity: "reference" to evaluate, or "fast" to train.
        path: the checkout; by default ASSISTIVE_GYM_PATH.
        render_mode: None, or "rgb_array", which makes resets slower.

    Attributes:
        task: upstream's own environment object for the present episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    time_limit: float = EPISODE_STEPS  # the step that is truncated

    def __init__(
        self,
        name: str,
        fidelity: str = "reference",
        path: str | os.PathLike[str] | None = None,
        render_mode: str | None = None,
    ) -> None:
        definition = definition_of(name)
        if fidelity not in list(_ENGINES):
            raise ValueError(f"fidelity must be 'reference' or 'fast', not {fidelity!r}")
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
        if definition.needs_fork and not fork_installed():
            raise ImportError(
                f"{name} needs the cloth of the Bullet fork at https://github.com/Zackory/bullet3, "
                "and stock PyBullet is installed"
            )
        self.render_mode = render_mode
        kind = Engine if fork_installed() else _ENGINES[fidelity]
        self.engine = kind(visuals=render_mode is not None)
        module = ModuleLoader(find_checkout(path), self.engine).load(
            f"assistive_gym.envs.{definition.task}_envs"
        )
        self._make_task = getattr(module, definition.class_name)
        self.task = self._make_task()
        self.action_space = self.task.action_space
        self.observation_space = self.task.observation_space
        weakref.finalize(self, self.engine.close)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if options:
            raise ValueError(f"Assistive Gym's reset takes no options, got {options!r}")
        super().reset(seed=seed)
        if seed is None or seed >= 2**32:  # upstream's generator takes 32 bits
            seed = int(self.np_random.integers(2**32))
        # A new world and a new task object: nothing carries over from the last episode.
        self.engine.restart()
        self.task = self._make_task()
        self.task.set_seed(seed)
        return _flat(self.engine.begin(self.task)), _info(0, 0)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._require_episode()
        action = np.asarray(action, np.float64)
        if action.shape != self.action_space.shape or not np.isfinite(action).all():
            raise ValueError(
                f"an action is finite and has shape {self.action_space.shape}: "
                f"got {action.tolist()}"
            )
        if self.task.human.controllable:
            robot, human = np.split(action, [self.task.action_robot_len])
            obs, *shared = self.task.step({"robot": robot, "human": human})
            reward, _, info = (value["robot"] for value in shared)
        else:
            obs, reward, _, info = self.task.step(action)
        info = _info(info["task_success"], self._force_on_human())
        return _flat(obs), float(reward), False, self.task.iteration >= self.time_limit, info

    def render(self) -> Any:
        """A (480, 640, 3) uint8 picture, drawn on the CPU."""
        if self.render_mode is None:
            return None
        self._require_episode()
        eye, target = _CAMERAS[self.task.task]
        self.task.setup_camera(eye, target, fov=50, camera_width=640, camera_height=480)
        return self.task.get_camera_image_depth()[0][..., :3].astype(np.uint8)

    def close(self) -> None:
        self.engine.close()

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError(
            "an Assistive Gym environment cannot be copied or pickled, as its state is inside "
            "PyBullet: make another, and repeat the seed and the actions"
        )

    def _force_on_human(self) -> float:
        """The normal forces of the robot, its tools and any cloth on the person, in newtons.

        Upstream's own total counts a one-armed robot's tool twice in ArmManipulation. And PyBullet
        divides one substep's impulse by the whole time step, so it reports only a share of a force.
        """
        task = self.task
        parts = {task.robot, task.tool, getattr(task, "tool_left", task.tool)}
        forces = (x.get_contact_points(task.human)[-1] for x in parts if x.body is not None)
        return self.engine.substeps * math.fsum(chain(*forces)) + getattr(
            task, "cloth_force_sum", 0
        )

    def _require_episode(self) -> None:
        if self.engine.client < 0:
            raise gymnasium.error.ResetNeeded("call reset() first")


def adopt_time_limit(env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
    """Let `max_episode_steps` lengthen episodes too. `gymnasium.make` calls this last."""
    env.set_wrapper_attr("time_limit", (env.spec and env.spec.max_episode_steps) or math.inf)
    return env


def _info(success: float, force: float) -> dict[str, float]:
    """`is_success` is the name that Stable-Baselines3 reads."""
    return {"success": float(success), "is_success": float(success), "force_on_human": float(force)}


def _flat(obs: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
    if isinstance(obs, dict):
        obs = np.concatenate([obs["robot"], obs["human"]])
    return obs.astype(np.float32)

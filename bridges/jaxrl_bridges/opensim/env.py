"""A task on OpenSim as a Gymnasium environment, with the options of the training recipe."""

import math
import os
from numbers import Integral, Real
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl_bridges.opensim import integrators, pelvis
from jaxrl_bridges.opensim.gait import GaitPotential, shaping
from jaxrl_bridges.opensim.library import model_path
from jaxrl_bridges.opensim.simulation import STEP_SECONDS, Moment, Simulation, load_osim
from jaxrl_bridges.opensim.tasks import Task, Walker, task_named

OBSERVATIONS = ("flat", "osim-rl", "dict", "relative")


class Snapshot(NamedTuple):
    """An episode in progress, as plain numbers.

    Attributes:
        moment: the simulation's step count, state variables and controls.
        targets: (task.steps + 1, size), the task's target at each step.
    """

    moment: Moment
    targets: np.ndarray


class OpenSimEnv(gymnasium.Env[Any, np.ndarray]):
    """A task on an OpenSim model, whose action holds one control for each muscle or motor.

    Args:
        task: one of `NAMES`, or your own `Task`.
        model_file: a .osim file to use in place of the task's own.
        planar, prosthetic: choose among the four models of the Prosthetics tasks.
        fidelity: "reference" integrates as osim-rl does, and "fast" less exactly.
        action_repeat: steps of 0.01 s that an action lasts. Their rewards add up.
        observation: "osim-rl" is its flat vector, "flat" the same and then any target that it
            lacks, "dict" its state dictionary, and "relative" the view from the pelvis.
        features: append accelerations and turning rates.
        reward: "challenge", or else "speed" for Prosthetics and "distance" for the arm.
        reward_scale: multiplies the reward, shaping included.
        gait: shape toward "synthetic", a file, or files by speed in m/s.
        gait_weight: the potential of a perfect pose, by default 10.
        gait_aspect: width over height of a video whose keypoints are fractions of the frame.
        gamma: the learner's discount, which `gait` needs.
        render_mode: "rgb_array" lets `render` draw.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 100}  # noqa: RUF012

    def __init__(
        self,
        task: str | Task,
        *,
        model_file: str | os.PathLike[str] | None = None,
        planar: bool | None = None,
        prosthetic: bool | None = None,
        fidelity: str = "reference",
        action_repeat: int = 1,
        observation: str = "flat",
        features: bool = False,
        reward: str = "challenge",
        reward_scale: float = 1.0,
        gait: Any = None,
        gait_weight: float | None = None,
        gait_aspect: float | None = None,
        gamma: float | None = None,
        render_mode: str | None = None,
    ) -> None:
        switches = {"planar": planar, "prosthetic": prosthetic}
        variant = {name: value for name, value in switches.items() if value is not None}
        for name, value in (variant | {"features": features}).items():
            _choose(name, value, (False, True))
        if variant and (model_file or isinstance(task, Task)):
            raise ValueError("planar and prosthetic choose among osim-rl's own models: drop them")
        self.task = task if isinstance(task, Task) else task_named(task, **variant)
        _choose("fidelity", fidelity, ("reference", "fast"))
        _choose("observation", observation, OBSERVATIONS)
        _choose("reward", reward, self.task.rewards)
        _choose("render_mode", render_mode, (None, "rgb_array"))
        _within("action_repeat", action_repeat, 1, self.task.steps, Integral)
        _within("reward_scale", reward_scale, 1e-9, 1e9)
        if features and observation in ("osim-rl", "dict"):
            raise ValueError('features go with the observations "flat" and "relative"')
        of_gait = {"gait_weight": gait_weight, "gait_aspect": gait_aspect, "gamma": gamma}
        if gait is None and (idle := [name for name, x in of_gait.items() if x is not None]):
            raise ValueError(f"{idle[0]} has no effect without gait: give a gait, or drop it")
        gait_weight = 10.0 if gait_weight is None else gait_weight
        if gait is not None:
            if not isinstance(self.task, Walker):
                raise ValueError("gait is for tasks on two legs")
            _within("gait_weight", gait_weight, 0, 1e9)
            _within("gamma, the learner's discount, which gait needs,", gamma, 0, 1)
        self._gait = None if gait is None else GaitPotential(gait, gait_aspect)
        self._gait_weight, self._gamma, self._scale = gait_weight, gamma or 0.0, reward_scale
        self._own_reward = None if reward == "challenge" else getattr(self.task, f"{reward}_reward")
        self._repeat, self._observation, self._features = action_repeat, observation, features
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": 1 / (STEP_SECONDS * action_repeat)}

        # A subclass does not inherit the task's integrator, as it may change the model.
        fast = vars(type(self.task)).get("fast_integrator") if model_file is None else None
        if model_file is None:
            if self.task.model_file is None:
                raise ValueError("this task has no model of its own: give model_file")
            model_file = model_path(self.task.model_file)
        model = load_osim(model_file)
        self.task.prepare(model)
        self.sim = Simulation(model, fast if fidelity == "fast" else integrators.REFERENCE)
        self.action_space = spaces.Box(*np.array([self.sim.low, self.sim.high], np.float32))
        self._begin(self.task.targets(np.random.default_rng(0)))
        self.observation_space = _space_of(self._observe())
        self._potential()  # a model that lacks a part fails here, and not in mid-run
        self._in_episode = False

    def __getstate__(self) -> None:
        raise TypeError(
            "an OpenSim environment cannot be copied or pickled: "
            "make another, and pass save_state() to its restore_state()"
        )

    @property
    def target(self) -> np.ndarray:
        """The task's present target: a velocity (3,), a point (2,), or empty."""
        return self._targets[self.sim.moment.steps]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, float]]:
        """Start an episode in the model's default pose.

        Args:
            seed: of the targets of this episode and the following ones.
            options: there are none.

        Returns:
            The observation, and `info`.
        """
        if options:
            raise ValueError(
                f"reset takes no options, and was given {', '.join(map(str, options))}"
            )
        super().reset(seed=seed)
        self._begin(self.task.targets(self.np_random))
        return self._observe(), self._info(0.0, failed=False)

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, float]]:
        """Hold an action for `action_repeat` steps of 0.01 s.

        Args:
            action: (controls,), which is clipped to `action_space`.

        Returns:
            The observation, the reward, whether the model fell, whether the episode was truncated,
            and `info`. A failed integration truncates the episode at its last good state.
        """
        if not self._in_episode:
            raise gymnasium.error.ResetNeeded("call reset() first")
        sim, task, action = self.sim, self.task, np.asarray(action, np.float64)
        if action.shape != sim.low.shape or not np.isfinite(action).all():
            raise ValueError(f"an action is {len(sim.low)} finite numbers: got {action.tolist()}")
        before, start = self._potential(), task.progress(sim)
        score, own, fell, failed = 0.0, 0.0, False, False
        for _ in range(min(self._repeat, task.steps - sim.moment.steps)):
            if failed := not sim.advance(action):
                break
            score += task.reward(sim, self.target)
            own += self._own_reward(sim, self.target) if self._own_reward else 0.0
            if fell := task.fallen(sim):
                break
        score += task.progress(sim) - start
        bonus = shaping(before, self._potential(), self._gamma, fell)
        reward = self._scale * ((own if self._own_reward else score) + bonus)
        truncated = not fell and (failed or sim.moment.steps == task.steps)
        self._in_episode = not (fell or truncated)
        return self._observe(), float(reward), fell, truncated, self._info(score, failed)

    def get_state_desc(self) -> dict[str, Any]:
        """osim-rl's state dictionary, of lists and floats as it has them."""
        return self.task.describe(self.sim, self.target)

    def save_state(self) -> Snapshot:
        """Return a copy of the episode's state, for `restore_state`."""
        steps, variables, controls = self.sim.moment
        return Snapshot(Moment(steps, variables.copy(), controls.copy()), self._targets.copy())

    def restore_state(self, snapshot: Snapshot) -> Any:
        """Go on from a saved state. Equal actions give equal episodes after each restore.

        Args:
            snapshot: from `save_state` of any instance with this task and model.

        Returns:
            The observation.
        """
        in_time = 0 <= snapshot.moment.steps <= self.task.steps
        if np.shape(snapshot.targets) != self._targets.shape or not in_time:
            raise ValueError("this state was saved from another task")
        self.sim.check(snapshot.moment)  # before the present episode is lost
        self._begin(np.array(snapshot.targets, float))
        self.sim.restore(snapshot.moment)
        self._in_episode = self.sim.moment.steps < self.task.steps and not self.task.fallen(
            self.sim
        )
        return self._observe()

    def render(self) -> Any:
        """A (480, 640, 3) uint8 picture of the skeleton and its muscles, drawn on the CPU."""
        from jaxrl_bridges.opensim.drawing import draw

        return draw(self.sim, self.target) if self.render_mode else None

    def _begin(self, targets: np.ndarray) -> None:
        self._targets, self._in_episode = targets, True
        self.sim.reset()
        self.task.begin(self.sim, self.target)

    def _observe(self) -> Any:
        sim, task, target = self.sim, self.task, self.target
        if self._observation == "dict":
            return _arrays(self.get_state_desc())
        if self._observation == "relative":
            obs = task.relative(sim, target)
        else:
            added = task.unobserved_target(target) if self._observation == "flat" else []
            obs = np.array(task.observe(sim, target) + added, float)
        return np.append(obs, task.features(sim)) if self._features else obs

    def _potential(self) -> float:
        if self._gait is None:
            return 0.0
        return self._gait_weight * self._gait(pelvis.leg_pose(self.sim), self.target)

    def _info(self, score: float, failed: bool) -> dict[str, float]:
        shared = {"unshaped_reward": float(score), "failed": float(failed)}
        return self.task.info(self.sim, self.target) | shared


def _choose(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _within(name: str, value: Any, low: float, high: float, kind: Any = Real) -> None:
    if isinstance(value, bool) or not (isinstance(value, kind) and low <= value <= high):
        what = "a whole number" if kind is Integral else "a number"
        raise ValueError(f"{name} must be {what} from {low:g} to {high:g}, not {value!r}")


def _arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _arrays(part) for key, part in value.items() if part != {}}
    return np.array(value, float)


def _space_of(obs: Any) -> spaces.Space[Any]:
    """Nothing bounds the speeds and forces of a simulation."""
    if isinstance(obs, dict):
        return spaces.Dict([(key, _space_of(part)) for key, part in obs.items()])
    return spaces.Box(-math.inf, math.inf, obs.shape, np.float64)

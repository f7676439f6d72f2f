"""A task on OpenSim as a Gymnasium environment, with the options of the training recipe."""

import math
import os
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl_bridges.opensim import integrators
from jaxrl_bridges.opensim.library import model_path
from jaxrl_bridges.opensim.readout import find_parts, skeleton_of
from jaxrl_bridges.opensim.rules import Rules, check_choice
from jaxrl_bridges.opensim.simulation import STEP_SECONDS, Moment, Simulation, load_osim
from jaxrl_bridges.opensim.tasks import Task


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
        fidelity: "reference" integrates as osim-rl does, and "fast" less exactly.
        render_mode: "rgb_array" lets `render` draw.
        options: those of `Rules`, which shape the actions, observations and rewards.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 100}  # noqa: RUF012

    def __init__(
        self,
        task: str | Task,
        *,
        model_file: str | os.PathLike[str] | None = None,
        fidelity: str = "reference",
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self._rules = rules = Rules(task, model_file is not None, **options)
        check_choice("fidelity", fidelity, ("reference", "fast"))
        check_choice("render_mode", render_mode, (None, "rgb_array"))
        self.task, self.render_mode = rules.task, render_mode
        self.metadata = self.metadata | {"render_fps": 1 / (STEP_SECONDS * rules.repeat)}

        # A subclass does not inherit the task's integrator, as it may change the model.
        fast = vars(type(self.task)).get("fast_integrator") if model_file is None else None
        if model_file is None:
            if self.task.model_file is None:
                raise ValueError("this task has no model of its own: give model_file")
            model_file = model_path(self.task.model_file)
        model = load_osim(model_file)
        self.task.prepare(model)
        state = model.initSystem()
        for name, value in self.task.fit(skeleton_of(model, find_parts(model), state)).items():
            model.getCoordinateSet().get(name).setDefaultValue(value)
        self.sim = Simulation(model, fast if fidelity == "fast" else integrators.REFERENCE)
        self.action_space = spaces.Box(
            *rules.action_bounds(self.sim.skeleton, self.sim.low, self.sim.high)
        )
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
        for _ in range(min(self._rules.repeat, task.steps - sim.moment.steps)):
            if failed := not sim.advance(action):
                break
            challenge, chosen = self._rules.earnings(sim, self.target)
            score, own = score + challenge, own + chosen
            if fell := bool(task.fallen(sim)):
                break
        score += task.progress(sim) - start
        reward = self._rules.reward(score, own, before, self._potential(), fell)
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

        seconds = self.sim.moment.steps * STEP_SECONDS
        return draw(self.sim, self.target, seconds) if self.render_mode else None

    def _begin(self, targets: np.ndarray) -> None:
        self._targets, self._in_episode = targets, True
        self.sim.reset()
        self.task.begin(self.sim, self.target)

    def _observe(self) -> Any:
        return self._rules.observe(self.sim, self.target)

    def _potential(self) -> float:
        return self._rules.potential(self._rules.shaped_pose(self.sim), self.target)

    def _info(self, score: float, failed: bool) -> dict[str, float]:
        own = self.task.info(self.sim, self.task.goal(self.target))
        shared = {"unshaped_reward": score, "failed": failed}
        return {key: float(value) for key, value in (own | shared).items()}


def _space_of(obs: Any) -> spaces.Space[Any]:
    """Nothing bounds the speeds and forces of a simulation."""
    if isinstance(obs, dict):
        return spaces.Dict([(key, _space_of(part)) for key, part in obs.items()])
    return spaces.Box(-math.inf, math.inf, obs.shape, np.float64)

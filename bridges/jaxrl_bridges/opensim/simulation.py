"""Simulates any .osim model, under the controls that it is given."""

import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl_bridges.opensim import integrators, readout
from jaxrl_bridges.opensim.anatomy import Anatomy
from jaxrl_bridges.opensim.chebyshev import DIVERGED
from jaxrl_bridges.opensim.library import opensim
from jaxrl_bridges.opensim.skeleton import Skeleton

STEP_SECONDS = 0.01
MAX_MODEL_BYTES = 2**26
TRIAL_STEPS, TRIAL_TOLERANCE = 3, 0.005  # the tolerance is in radians or metres


class Moment(NamedTuple):
    """A simulation's state at one moment in time. The integrator's step size is no part of it."""

    steps: int
    variables: np.ndarray  # coordinates, speeds, activations and fibre lengths
    controls: np.ndarray


def load_osim(path: str | os.PathLike[str]) -> Any:
    """The `opensim.Model` in a .osim file, less the controllers that were saved with it.

    OpenSim sums the outputs of all controllers, so a saved one would add to every action.
    """
    if Path(path).stat().st_size > MAX_MODEL_BYTES:
        raise ValueError(f"{path} is over {MAX_MODEL_BYTES >> 20} MB, too large for a model")
    try:
        model = opensim().Model(os.fspath(path))
        model.updControllerSet().clearAndDestroy()
        model.initSystem()
    except RuntimeError as error:
        reason = " ".join(str(error).rpartition("const &)':")[2].split())
        raise ValueError(f"OpenSim cannot load {path}: {reason}") from None
    for component in model.getComponentsList():
        if controller := opensim().Controller.safeDownCast(component):
            controller.setEnabled(False)  # it is outside the ControllerSet, and cannot be removed
    return model


class Simulation:
    """A model that advances by 0.01 s at a time in OpenSim. It is a `StateView`.

    Args:
        model: an `opensim.Model`.
        integrator: if None, the faster of two general ones that is accurate on this model.

    Attributes:
        low, high: (controls,) bounds of the controls. Muscles come first, in the model's order.
        parts: the model's bodies, joints and so on, by kind and then by name.
        state: the `opensim.State`, good until the next call that changes it.
    """

    moment: Moment
    state: Any
    _manager: Any

    def __init__(self, model: Any, integrator: integrators.Integrator | None) -> None:
        self._api, self.model = opensim(), model
        self._start = self._api.State(model.initSystem())
        model.equilibrateMuscles(self._start)
        self.parts = readout.find_parts(model)
        self._find_controls()
        self._integrator = integrator or self._choose_integrator()
        self.reset()

    @functools.cached_property
    def skeleton(self) -> Skeleton:
        """The model's parts, as plain numbers."""
        return readout.skeleton_of(self.model, self.parts, self._start)

    @functools.cached_property
    def anatomy(self) -> Anatomy:
        """Which parts are the pelvis, the legs and so on."""
        return Anatomy(self.skeleton)

    def _find_controls(self) -> None:
        api, muscles = self._api, list(self.parts["muscles"].values())
        motors = [a for a in self.parts["actuators"].values() if not api.Muscle.safeDownCast(a)]
        if not muscles + motors:
            raise ValueError(f"the model {self.model.getName()} has no muscle or other actuator")
        bounds: list[tuple[float, float]] = []
        # OpenSim orders the controls in its own way, which shows in where each actuator writes.
        order = api.Vector(self.model.getNumControls(), 0.0)
        for actuator in muscles + motors:
            indices = len(bounds) + np.arange(actuator.numControls(), dtype=float)
            actuator.setControls(api.Vector.createFromMat(indices), order)
            if len(bounds) < len(muscles):
                bounds.append((0, 1))
            elif motor := api.ScalarActuator.safeDownCast(actuator):
                bounds.append((motor.getMinControl(), motor.getMaxControl()))
            else:
                bounds += [(-np.inf, np.inf)] * len(indices)
        self.low, self.high = np.array(bounds, float).T
        self._order = order.to_numpy().astype(int)
        # osim-rl starts its first episode with full excitation, which the integrator's first step
        # sees. Starting every episode so makes each the same as a first one.
        self._first_controls = np.clip(np.arange(len(bounds)) < len(muscles), self.low, self.high)

    def _choose_integrator(self) -> integrators.Integrator:
        """Euler's method, unless it strays from Merson's within a few steps of the start."""
        poses = []
        for self._integrator in (integrators.EULER, integrators.MERSON):
            self.reset()
            worked = all(self.advance(np.zeros_like(self.low)) for _ in range(TRIAL_STEPS))
            poses.append(self.state.getQ().to_numpy() if worked else np.nan)
        agree = np.allclose(poses[0], poses[1], rtol=0, atol=TRIAL_TOLERANCE)
        return integrators.EULER if agree else integrators.MERSON

    def reset(self) -> None:
        """Return to the model's default pose."""
        self._begin(self._api.State(self._start), 0, self._first_controls)

    def place(self, coordinate: str, value: float, lock: bool = False) -> None:
        """Set a coordinate, and hold it there if `lock`."""
        state, part = self._api.State(self.state), self.parts["coordinates"][coordinate]
        part.setLocked(state, False)
        part.setValue(state, value, False)
        part.setLocked(state, lock)
        self._begin(state, self.moment.steps, self.moment.controls)

    def check(self, moment: Moment) -> None:
        """Raise a ValueError unless this model can go on from `moment`."""
        shapes = (np.shape(moment.variables), np.shape(moment.controls))
        if shapes != ((self.state.getNY(),), self.low.shape):
            raise ValueError("this state was saved from another model")
        if not np.isfinite(np.append(moment.variables, moment.controls)).all():
            raise ValueError("this state holds a NaN or an infinity")

    def restore(self, moment: Moment) -> None:
        """Go on from `moment`, with a new integrator."""
        self.check(moment)
        state = self._api.State(self.state)
        state.setY(self._api.Vector.createFromMat(np.array(moment.variables, float)))
        self._begin(state, int(moment.steps), np.array(moment.controls, float))

    def advance(self, controls: np.ndarray) -> bool:
        """Hold `controls` for one step, and return whether it worked. If not, nothing changes."""
        steps, controls = self.moment.steps + 1, controls.clip(self.low, self.high)
        try:
            self._manager = self._manager or self._integrator.start(self.model, self.state)
            self._set_controls(controls)
            self.state = self._manager.integrate(STEP_SECONDS * steps)
            self.model.realizeVelocity(self.state)
            variables = self.state.getY().to_numpy()
            # OpenSim reports some failures only by stopping short, or by absurd numbers.
            if abs(variables).max() < DIVERGED and self.state.getTime() >= STEP_SECONDS * steps:
                self.moment = Moment(steps, variables, controls)
                return True
        except RuntimeError:
            pass
        self.restore(self.moment)
        return False

    def read(self, group: str, name: str) -> Any:
        """Compute one entry of osim-rl's state dictionary.

        Args:
            group: a key of `readout.GROUPS`, such as "joint_pos", "body_vel" or "muscles".
            name: of the joint, body, muscle or other part.

        Returns:
            A list with a number for each coordinate of a joint, or with x, y and z for a body. For
            a muscle or a marker, a dictionary.
        """
        kind, reader, needs_forces = readout.GROUPS[group]
        if name not in self.parts[kind]:
            raise ValueError(f"this task needs {name!r} among the model's {kind}")
        if needs_forces:
            self.model.realizeAcceleration(self.state)
        return reader(self.parts[kind][name], self.state)

    def describe(self) -> dict[str, dict[str, Any]]:
        """osim-rl's whole state dictionary."""
        return {
            group: {name: self.read(group, name) for name in self.parts[kind]}
            for group, (kind, *_) in readout.GROUPS.items()
        }

    def each(self, kind: str, method: str) -> list[float]:
        """One number for each part of a kind, as in `each("muscles", "getActivation")`."""
        return [getattr(part, method)(self.state) for part in self.parts[kind].values()]

    def axes(self, body: str) -> np.ndarray:
        """(3, 3), whose columns are the body's axes."""
        return readout.rotation(self.parts["bodies"][body], self.state)

    def muscle_paths(self) -> dict[str, list[Any]]:
        """The points (3,) that each muscle passes through. A fitted path has none."""
        return {
            name: [
                readout.xyz(point.getLocationInGround(self.state))
                for point in path.getPathPointSet()
                if point.isActive(self.state)
            ]
            for name, muscle in self.parts["muscles"].items()
            if (path := self._api.GeometryPath.safeDownCast(muscle.getPath()))
        }

    def _begin(self, state: Any, steps: int, controls: np.ndarray) -> None:
        state.setTime(STEP_SECONDS * steps)
        self._set_controls(controls)
        self.model.realizeVelocity(state)
        # A Manager owns the state that it returned, so the two are replaced together.
        self.state, self._manager = state, None
        self.moment = Moment(steps, state.getY().to_numpy(), controls)

    def _set_controls(self, controls: np.ndarray) -> None:
        """With no controller, a model's default controls are the ones that it runs on."""
        self.model.setDefaultControls(self._api.Vector.createFromMat(controls[self._order]))

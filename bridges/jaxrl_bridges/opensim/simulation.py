"""The thin core: any .osim model, driven by one control for each actuator."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl_bridges.opensim import chebyshev, readout
from jaxrl_bridges.opensim.library import opensim

STEP_SECONDS = 0.01
MAX_MODEL_BYTES = 2**26


class Integrator(NamedTuple):
    method: str
    accuracy: float
    least_step: float | None  # seconds; it bounds the work of one step


FIDELITIES = {
    "reference": Integrator("RungeKuttaMerson", 5e-5, None),
    "fast": Integrator("SemiExplicitEuler2", 1e-2, 5e-5),
}


class Moment(NamedTuple):
    """All that a simulation carries from one step to the next, but its integrator's step size."""

    steps: int
    variables: np.ndarray  # coordinates, speeds, activations and fibre lengths
    controls: np.ndarray


def load_model(path: str | os.PathLike[str]) -> Any:
    """An `opensim.Model`."""
    if Path(path).stat().st_size > MAX_MODEL_BYTES:
        raise ValueError(f"{path} is over {MAX_MODEL_BYTES >> 20} MB, too large for a model")
    try:
        model = opensim().Model(os.fspath(path))
        model.initSystem()
    except RuntimeError as error:
        reason = " ".join(str(error).rpartition("const &)':")[2].split())
        raise ValueError(f"OpenSim cannot load {path}: {reason}") from None
    return model


class Simulation:
    """A model that advances by 0.01 s at a time.

    Args:
        stiff: let "fast" use `chebyshev`, which is blind to time and events, and lets
            constraints other than locked coordinates drift.

    Attributes:
        low, high: (actuators,) bounds of the controls. Muscles come first, in the model's order.
        parts: the model's bodies, joints and so on, by kind and then by name.
        state: the `opensim.State`, good until the next call that changes it.
    """

    moment: Moment
    _manager: Any

    def __init__(self, model: Any, fidelity: str = "reference", stiff: bool = False) -> None:
        if fidelity not in FIDELITIES:
            raise ValueError(f"fidelity must be 'reference' or 'fast', not {fidelity!r}")
        self._api, self._integrator, self.model = opensim(), FIDELITIES[fidelity], model
        self._integrate = self._by_chebyshev if stiff and fidelity == "fast" else self._by_simbody
        controller = self._add_controller()
        self._start = self._api.State(model.initSystem())
        # `initSystem` replaces the controller's functions, so they are looked up after it.
        functions, as_constant = controller.get_ControlFunctions(), self._api.Constant.safeDownCast
        self._levels = [as_constant(functions.get(i)) for i in range(len(self.low))]
        model.equilibrateMuscles(self._start)
        self.parts = readout.find_parts(model)
        self.reset()

    def _add_controller(self) -> Any:
        api, model = self._api, self.model
        others = (api.ScalarActuator.safeDownCast(a) for a in model.getActuators())
        muscles = list(model.getMuscles())
        motors = [a for a in others if a and not api.Muscle.safeDownCast(a)]
        if not muscles + motors:
            raise ValueError(f"the model {model.getName()} has no muscle or other actuator")
        bounds = [(0, 1)] * len(muscles) + [(a.getMinControl(), a.getMaxControl()) for a in motors]
        self.low, self.high = np.array(bounds, float).T
        controller = api.PrescribedController()
        for actuator in muscles + motors:
            controller.addActuator(actuator)
            controller.prescribeControlForActuator(actuator.getName(), api.Constant(0.0))
        model.addController(controller)
        # osim-rl starts its first episode with full excitation, which the integrator's first step
        # sees. Starting every episode so makes each the same as a first one.
        first = [1.0] * len(muscles) + [0.0] * len(motors)
        self._first_controls = np.clip(first, self.low, self.high)
        return controller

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
        self.check(moment)
        state = self._api.State(self.state)
        state.setY(self._api.Vector.createFromMat(np.array(moment.variables, float)))
        self._begin(state, int(moment.steps), np.array(moment.controls, float))

    def advance(self, controls: np.ndarray) -> bool:
        """Take one step, and return whether it worked. If not, the state is as it was."""
        steps, controls = self.moment.steps + 1, controls.clip(self.low, self.high)
        try:
            self._integrate(controls, STEP_SECONDS * steps)
            self.model.realizeVelocity(self.state)
            variables = self.state.getY().to_numpy()
            # OpenSim reports some failures only by stopping short.
            if np.isfinite(variables).all() and self.state.getTime() >= STEP_SECONDS * steps:
                self.moment = Moment(steps, variables, controls)
                return True
        except RuntimeError:
            pass
        self.restore(self.moment)
        return False

    def read(self, group: str, name: str) -> Any:
        """The entry `[group][name]` of osim-rl's state dictionary, and nothing else."""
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

    def _begin(self, state: Any, steps: int, controls: np.ndarray) -> None:
        state.setTime(STEP_SECONDS * steps)
        self._excite(controls)
        self.model.realizeVelocity(state)
        # A state that a Manager returned dies with it, so the two are replaced together.
        self.state, self._manager = state, None
        self.moment = Moment(steps, state.getY().to_numpy(), controls)

    def _excite(self, controls: np.ndarray) -> None:
        for level, value in zip(self._levels, controls.tolist(), strict=True):
            level.setValue(value)

    def _by_simbody(self, controls: np.ndarray, end: float) -> None:
        self._manager = self._manager or self._new_manager()
        self._excite(controls)
        self.state = self._manager.integrate(end)

    def _by_chebyshev(self, controls: np.ndarray, end: float) -> None:
        self._excite(controls)
        self.state.setTime(end)
        chebyshev.integrate(self._slope, self.moment.variables, STEP_SECONDS)

    def _slope(self, variables: np.ndarray) -> np.ndarray:
        self.state.setY(self._api.Vector.createFromMat(variables))
        self.model.realizeAcceleration(self.state)
        return self.state.getYDot().to_numpy()

    def _new_manager(self) -> Any:
        manager, (method, accuracy, least_step) = self._api.Manager(self.model), self._integrator
        manager.setIntegratorMethod(getattr(manager, f"IntegratorMethod_{method}"))
        manager.setIntegratorAccuracy(accuracy)
        if least_step:
            manager.setIntegratorMinimumStepSize(least_step)
        manager.setWriteToStorage(False)
        manager.setPerformAnalyses(False)
        manager.initialize(self.state)
        return manager

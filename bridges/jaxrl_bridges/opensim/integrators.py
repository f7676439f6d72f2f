"""The methods that advance an OpenSim state in time."""

from typing import Any, NamedTuple

import numpy as np

from jaxrl_bridges.opensim import chebyshev
from jaxrl_bridges.opensim.library import opensim


class Integrator(NamedTuple):
    """A method of `opensim.Manager`, or "Chebyshev", with its settings."""

    method: str
    accuracy: float = 0.0
    least_step: float | None = None  # seconds; a step this short is taken whatever its error

    def start(self, model: Any, state: Any) -> Any:
        """An object whose `integrate(time)` goes on from a copy of `state`, and returns the state.

        That state is good only while the object lives.
        """
        if self.method == "Chebyshev":
            return _ChebyshevManager(model, state)
        manager = opensim().Manager(model)
        manager.setIntegratorMethod(getattr(manager, f"IntegratorMethod_{self.method}"))
        manager.setIntegratorAccuracy(self.accuracy)
        if self.least_step:
            manager.setIntegratorMinimumStepSize(self.least_step)
        manager.setWriteToStorage(False)
        manager.setPerformAnalyses(False)
        manager.initialize(state)
        return manager


REFERENCE = Integrator("RungeKuttaMerson", 5e-5)  # osim-rl's
# The next two give up control of the error for speed, so they serve only osim-rl's own models,
# on which they were checked. The second is blind to time and events, and lets constraints drift.
BOUNDED_EULER = Integrator("SemiExplicitEuler2", 1e-2, 5e-5)
CHEBYSHEV = Integrator("Chebyshev")
# These hold their accuracy on stiff models too. Euler's is faster, but it damps fast vibrations.
EULER = Integrator("SemiExplicitEuler2", 1e-2, 1e-6)
MERSON = Integrator("RungeKuttaMerson", 1e-3, 1e-7)


class _ChebyshevManager:
    def __init__(self, model: Any, state: Any) -> None:
        self._model, self._state = model, opensim().State(state)
        self._vector = opensim().Vector.createFromMat

    def integrate(self, time: float) -> Any:
        span = round(time - self._state.getTime(), 9)
        self._state.setTime(time)
        chebyshev.integrate(self._slope, self._state.getY().to_numpy(), span)
        return self._state

    def _slope(self, variables: np.ndarray) -> np.ndarray:
        self._state.setY(self._vector(variables))
        self._model.realizeAcceleration(self._state)
        return self._state.getYDot().to_numpy()

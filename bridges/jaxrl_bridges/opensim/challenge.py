"""osim-rl's own classes, mended to run on OpenSim 4.6, for the scripts that were written for them.

Each class here is a subclass of its namesake in `osim.env`, so every attribute is there and every
override takes effect as it did in 2018. Importing this module imports OpenSim and the old `gym`.
"""

import contextlib
import logging
import random
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_bridges.opensim import integrators
from jaxrl_bridges.opensim.library import import_quietly, opensim
from jaxrl_bridges.opensim.simulation import load_osim

__all__ = ["Arm2DEnv", "L2RunEnv", "OsimEnv", "OsimModel", "ProstheticsEnv", "Spec", "rect"]

ACCURACY = integrators.REFERENCE.accuracy
api = opensim()
if TYPE_CHECKING:
    import osim.env as upstream
else:
    upstream = import_quietly("osim.env")
Spec, rect = upstream.Spec, upstream.rect


class OsimModel(upstream.OsimModel):
    """`osim.env.OsimModel`: a model whose muscles are driven by `actuate`.

    Args:
        model_path: a .osim file.
        visualize: no window can be opened, and a true value logs that.
        integrator_accuracy: of the Runge-Kutta-Merson method.
    """

    fast = False  # whether the Runge-Kutta-Chebyshev method replaces that one

    def __init__(
        self, model_path: str, visualize: bool = False, integrator_accuracy: float = ACCURACY
    ) -> None:
        if visualize:
            logging.getLogger(__name__).warning("visualize=True opens no window here")
        self.integrator_accuracy, self.model = integrator_accuracy, load_osim(model_path)
        for kind in ("Body", "ContactGeometry", "Force", "Joint", "Marker"):
            setattr(self, f"{kind[0].lower()}{kind[1:]}Set", getattr(self.model, f"get{kind}Set")())
        self.muscleSet, self.brain = self.model.getMuscles(), api.PrescribedController()
        for muscle in self.muscleSet:
            self.brain.addActuator(muscle)
            self.brain.prescribeControlForActuator(muscle.getName(), api.Constant(1.0))
        self.maxforces = [muscle.getMaxIsometricForce() for muscle in self.muscleSet]
        self.noutput, self.curforces = len(self.maxforces), [1.0] * len(self.maxforces)
        self.model.addController(self.brain)
        self.model.initSystem()
        if self.verbose:
            self.list_elements()

    def reset(self) -> None:
        """Return to the default pose, with nothing left of the last episode."""
        for function in self.brain.get_ControlFunctions():
            api.Constant.safeDownCast(function).setValue(1.0)
        self.state_desc_istep = None
        super().reset()

    def reset_manager(self) -> None:
        """Start integrating afresh from `state`, at `integrator_accuracy`."""
        accuracy = self.integrator_accuracy
        if not 0 < accuracy < 1:
            raise ValueError(f"integrator_accuracy must be between 0 and 1, not {accuracy!r}")
        if self.fast and accuracy != ACCURACY:
            raise ValueError('integrator_accuracy has no effect at fidelity="fast": drop one')
        merson = integrators.REFERENCE._replace(accuracy=accuracy)
        self.state: Any = api.State(self.state)  # it may belong to the manager that is replaced
        self.manager = (integrators.CHEBYSHEV if self.fast else merson).start(
            self.model, self.state
        )


class OsimEnv(upstream.OsimEnv):
    """`osim.env.OsimEnv`: subclass it with a `model_path` and a `reward`.

    Args:
        visualize, integrator_accuracy: as for `OsimModel`.
    """

    def __init__(self, visualize: bool = False, integrator_accuracy: float = ACCURACY) -> None:
        super().__init__(visualize, integrator_accuracy)

    def __getstate__(self) -> None:
        raise TypeError("an OpenSim environment cannot be copied or pickled: make another")

    def load_model(self, model_path: str | None = None) -> None:
        """Simulate the .osim file at `model_path`, by default the class's own."""
        self.model_path: Any = model_path or self.model_path
        self.osim_model = OsimModel(self.model_path, self.visualize, self.integrator_accuracy)
        self.spec, box = Spec(), upstream.gym.spaces.Box
        self.spec.timestep_limit = self.time_limit
        self.action_space = box(0, 1, (self.osim_model.get_action_space_size(),))
        self.observation_space = box(-np.inf, np.inf, (self.get_observation_space_size(),), float)


class L2RunEnv(upstream.L2RunEnv, OsimEnv):
    """`osim.env.L2RunEnv`, the planar runner of 2017. Its arguments are those of `OsimEnv`."""


class Arm2DEnv(upstream.Arm2DEnv, OsimEnv):
    """`osim.env.Arm2DEnv`, the reaching arm. Its arguments are those of `OsimEnv`."""

    def reset(self, random_target: bool = True) -> Any:
        """Start an episode, and return an observation that shows its target."""
        super().reset(random_target)
        self.osim_model.state_desc_istep = None
        return self.get_observation()


class ProstheticsEnv(upstream.ProstheticsEnv, OsimEnv):
    """`osim.env.ProstheticsEnv`, the 2018 challenge.

    Args:
        visualize, integrator_accuracy: as for `OsimModel`.
        difficulty: 0 for round 1, and 1 for round 2.
        seed: of this instance's target velocities. The global generators are left as they are.
        report: refused, as osim-rl 2.1.5 lacks the code that would write one.
        fidelity: "reference", or "fast" on the challenge's four models.
    """

    def __init__(
        self,
        visualize: bool = False,
        integrator_accuracy: float = ACCURACY,
        difficulty: int = 0,
        seed: int | None = 0,
        report: str | None = None,
        *,
        fidelity: str = "reference",
    ) -> None:
        if report:
            raise ValueError("report is not supported: osim-rl 2.1.5 cannot write one either")
        if fidelity not in ("reference", "fast"):
            raise ValueError(f"fidelity must be 'reference' or 'fast', not {fidelity!r}")
        self._fast, self._generators = fidelity == "fast", _generators()
        with self._own_generators():
            super().__init__(visualize, integrator_accuracy, difficulty, seed)  # type: ignore[call-arg]
        self._begin()

    def load_model(self, model_path: str | None = None) -> None:
        super().load_model(model_path)
        if self._fast and self.model_path not in self.model_paths.values():
            raise ValueError('fidelity="fast" is for the four models of the challenge')
        self.osim_model.fast = self._fast

    def set_difficulty(self, difficulty: int) -> None:
        if difficulty not in (0, 1):
            raise ValueError(f"difficulty must be 0 or 1, not {difficulty!r}")
        super().set_difficulty(difficulty)

    def change_model(
        self, model: str = "3D", prosthetic: bool = True, difficulty: int = 0, seed: int | None = 0
    ) -> None:
        """Choose the "2D" or "3D" model, with or without the prosthesis, and the round."""
        if model not in ("2D", "3D"):
            raise ValueError(f"model must be '2D' or '3D', not {model!r}")
        with self._own_generators():
            super().change_model(model, prosthetic, difficulty, seed)
        self._begin()

    def reset(self, project: bool = True, seed: int | None = None) -> Any:
        """Start an episode, and return the flat observation, or else the state dictionary."""
        with self._own_generators():
            if seed == 0:  # osim-rl takes it for no seed
                random.seed(0)
                np.random.seed(0)
            return super().reset(project, seed)

    def _begin(self) -> None:
        """Be ready to step before any `reset`, with no override called and no number used up."""
        generators = self._generators
        with self._own_generators():
            upstream.ProstheticsEnv.generate_new_targets(self)
        self._generators = generators
        self.osim_model.reset()

    @contextlib.contextmanager
    def _own_generators(self) -> Iterator[None]:
        """osim-rl seeds and draws from the global generators: lend it this instance's instead."""
        outer = _generators(self._generators)
        try:
            yield
        finally:
            self._generators = _generators(outer)


def _generators(replacement: Any = None) -> Any:
    """The states of Python's and NumPy's global generators, which `replacement` then replaces."""
    states = random.getstate(), np.random.get_state()
    if replacement:
        random.setstate(replacement[0])
        np.random.set_state(replacement[1])
    return states

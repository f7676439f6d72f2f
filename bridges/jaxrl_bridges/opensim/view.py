"""The state of a model as tasks read it, in OpenSim or in JAX."""

from typing import Any, Protocol

import numpy as np

from jaxrl_bridges.opensim.anatomy import Anatomy
from jaxrl_bridges.opensim.skeleton import Skeleton


class StateView(Protocol):
    """A model at one instant.

    In JAX the numbers are known only later. So code that serves both simulators uses arithmetic
    and NumPy's functions on them, and never `if`, `float` or `math`.
    """

    @property
    def skeleton(self) -> Skeleton: ...

    @property
    def anatomy(self) -> Anatomy: ...

    def read(self, group: str, name: str) -> Any:
        """One entry of osim-rl's state dictionary."""

    def describe(self) -> dict[str, dict[str, Any]]:
        """osim-rl's whole state dictionary."""

    def each(self, kind: str, method: str) -> list[Any]:
        """One number for each part of a kind, as in `each("muscles", "getActivation")`."""

    def axes(self, body: str) -> np.ndarray:
        """(3, 3), whose columns are the body's axes."""

    def muscle_paths(self) -> dict[str, list[Any]]:
        """The points (3,) that each muscle passes through, for pictures."""

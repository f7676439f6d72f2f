"""Simulators as Gymnasium environments, and worker pools. Importing this imports no JAX."""

from jaxrl_bridges import assistive_gym, opensim
from jaxrl_bridges.pool import Pool
from jaxrl_bridges.workers.interface import SimulatorError

__all__ = ["Pool", "SimulatorError"]

assistive_gym.register_with_gymnasium()
opensim.register_with_gymnasium()

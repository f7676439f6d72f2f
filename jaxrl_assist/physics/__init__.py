"""Rigid-body dynamics for trees of joints, with muscles and contacts. It knows no task.

Start at `forward.substep`, which lists the stages of a step.
"""

from jaxrl_assist.physics.model import Data, Model
from jaxrl_assist.physics.osim.loader import read_osim
from jaxrl_assist.physics.simulate import make_data, step

__all__ = ["Data", "Model", "make_data", "read_osim", "step"]

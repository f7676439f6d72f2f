"""Observations and rewards of Assistive Gym v1.0's tasks (Erickson et al. 2020)."""

from jaxrl_assist.native.tasks.bathing import BED_BATHING
from jaxrl_assist.native.tasks.feeding import FEEDING
from jaxrl_assist.native.tasks.scratching import SCRATCH_ITCH
from jaxrl_assist.native.tasks.shared import TaskDefinition

TASKS = {"Feeding": FEEDING, "BedBathing": BED_BATHING, "ScratchItch": SCRATCH_ITCH}

__all__ = ["TASKS", "TaskDefinition"]

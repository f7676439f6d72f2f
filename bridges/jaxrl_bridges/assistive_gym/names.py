"""The names of Assistive Gym's environments, and where upstream defines each."""

from typing import NamedTuple

EPISODE_STEPS = 200

_TASKS = {
    "ScratchItch": "scratch_itch",
    "BedBathing": "bed_bathing",
    "Feeding": "feeding",
    "Drinking": "drinking",
    "Dressing": "dressing",
    "ArmManipulation": "arm_manipulation",
}
_ROBOTS = ("PR2", "Jaco", "Baxter", "Sawyer", "Stretch", "Panda")


class Definition(NamedTuple):
    """Which of upstream's tasks, robots and classes a name stands for."""

    task: str  # upstream's own name for it, such as "bed_bathing"
    robot: str
    class_name: str

    @property
    def needs_fork(self) -> bool:
        return self.task == "dressing"

    @property
    def broken(self) -> bool:
        return (self.task, self.robot) == ("arm_manipulation", "Stretch")


ALL_NAMES = {
    f"assistive-gym/{title}{robot}{human}-v1": Definition(task, robot, f"{title}{robot}{human}Env")
    for title, task in _TASKS.items()
    for robot in _ROBOTS
    for human in ("", "Human")
}

# The 58 that run on stock PyBullet.
NAMES = tuple(name for name, d in ALL_NAMES.items() if not (d.needs_fork or d.broken))


def definition_of(name: str) -> Definition:
    """The definition of a name such as "assistive-gym/FeedingBaxter-v1" or "FeedingBaxter"."""
    definition = ALL_NAMES.get(name) or ALL_NAMES.get(f"assistive-gym/{name}-v1")
    if definition is None:
        raise ValueError(f"{name!r} is not an Assistive Gym environment, such as {NAMES[0]}")
    if definition.broken:
        raise ValueError(
            f"{name} is broken in Assistive Gym v1.0 itself: it gives the one-armed Stretch "
            "the actions of two arms; choose another robot"
        )
    return definition

"""What upstream's code sees as `pybullet`: one private physics client.

The camel-case methods replace PyBullet's functions of the same names. All others pass through.
"""

from typing import Any

from jaxrl_bridges.assistive_gym import urdf
from jaxrl_bridges.assistive_gym.urdf import pybullet


def fork_installed() -> bool:
    """Whether `pybullet` is the fork by Assistive Gym's authors, and not stock PyBullet."""
    return hasattr(pybullet, "loadCloth")


def open_client(visuals: bool = False) -> int:
    """Connect a new PyBullet client. Without `visuals` it builds nothing for the renderer."""
    client = pybullet.connect(pybullet.DIRECT)
    if client < 0:
        raise OSError("PyBullet has no free client: close some environments in this process")
    pybullet.configureDebugVisualizer(
        pybullet.COV_ENABLE_TINY_RENDERER, visuals, physicsClientId=client
    )
    return client


def close_client(client: int) -> None:
    """Disconnect `client`, if it is connected."""
    if client >= 0 and pybullet.isConnected(client):
        pybullet.disconnect(client)


class Engine:
    """Owns the connection, and loads visual shapes only if `visuals`, which changes no physics."""

    steps_by_hand = False  # whether `stepSimulation` takes the substeps itself

    def __init__(self, visuals: bool = False) -> None:
        self.visuals = visuals
        self.client = -1

    def __getattr__(self, name: str) -> Any:
        value = getattr(pybullet, name)
        setattr(self, name, value)
        return value

    def restart(self) -> None:
        """Begin an empty world. Only a new connection frees all that the last one held."""
        close_client(self.client)
        self.client = open_client(self.visuals)
        self.substeps = 1

    def close(self) -> None:
        close_client(self.client)
        self.client = -1

    def begin(self, task: Any) -> Any:
        """Reset `task`, a new upstream environment. Returns its first observation."""
        return task.reset()

    # Upstream reconnects in `reset` but leaves the old client's id in some of its objects.
    # It gets the same client every time, made fresh by `restart`.

    def connect(self, mode: int) -> int:
        return self.client

    def disconnect(self, client: int) -> None:
        pass

    def resetSimulation(self, **options: Any) -> None:
        pass

    def setPhysicsEngineParameter(self, numSubSteps: int | None = None, **options: Any) -> None:
        if numSubSteps is not None:
            self.substeps = max(numSubSteps, 1)
            options["numSubSteps"] = 0 if self.steps_by_hand else numSubSteps
        pybullet.setPhysicsEngineParameter(**options)

    def loadURDF(self, path: str, **options: Any) -> int:
        return urdf.load_urdf(urdf.read_urdf(path, self.visuals), **options)

    def createVisualShape(self, *args: Any, **options: Any) -> int:
        return pybullet.createVisualShape(*args, **options) if self.visuals else -1

    def changeVisualShape(self, *args: Any, **options: Any) -> None:
        if self.visuals:
            pybullet.changeVisualShape(*args, **options)

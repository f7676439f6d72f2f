"""osim-rl's own interface to the 2018 challenge, for the scripts that were written against it."""

from typing import Any

from jaxrl_bridges.opensim.env import OpenSimEnv


class ProstheticsEnv:
    """Stands in for `osim.env.ProstheticsEnv`. It opens no window, whatever `visualize` says.

    `options` are those of `OpenSimEnv`, and `env` is that environment.
    """

    def __init__(
        self, visualize: bool = False, *, difficulty: int = 0, seed: int = 0, **options: Any
    ) -> None:
        self._options = options
        self.change_model(difficulty=difficulty, seed=seed)

    def change_model(
        self, model: str = "3D", prosthetic: bool = True, difficulty: int = 0, seed: int = 0
    ) -> None:
        if model not in ("2D", "3D") or difficulty not in (0, 1):
            raise ValueError(
                f"model is '2D' or '3D' and difficulty 0 or 1: {model!r}, {difficulty}"
            )
        name, planar = f"opensim/Prosthetics-v{difficulty + 1}", model == "2D"
        self.env = OpenSimEnv(
            name, planar=planar, prosthetic=prosthetic, observation="osim-rl", **self._options
        )
        self.action_space = self.env.action_space
        self.observation_space = self.env.observation_space
        self.time_limit = self.env.task.steps
        self.reset(seed=seed)

    def reset(self, project: bool = True, seed: int | None = None) -> Any:
        """The flat observation as a list, or else the state dictionary."""
        self._obs, _ = self.env.reset(seed=seed)
        return self.get_observation() if project else self.get_state_desc()

    def step(self, action: Any, project: bool = True) -> list[Any]:
        self._obs, reward, terminated, truncated, info = self.env.step(action)
        obs = self.get_observation() if project else self.get_state_desc()
        return [obs, reward, terminated or truncated, info]

    def get_observation(self) -> list[float]:
        return self._obs.tolist()

    def get_state_desc(self) -> dict[str, Any]:
        return self.env.get_state_desc()

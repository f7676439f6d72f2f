"""The drinking MDP as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from jaxrl_assist.drinking.model import named_model


class DrinkingEnv(gymnasium.Env):
    """The drinking model, with its transitions in `P` as Gymnasium's toy-text tasks have them.

    Args:
        **parameters: the fields of `DrinkingModel`.
    """

    def __init__(self, **parameters: Any) -> None:
        self.model = named_model(**parameters)
        mdp = self.model.mdp()
        self.observation_space = gymnasium.spaces.Discrete(mdp.num_states)
        self.action_space = gymnasium.spaces.Discrete(mdp.num_actions)
        self.initial_state_distrib = np.asarray(mdp.start)
        tables = np.broadcast_arrays(mdp.probabilities, mdp.successors, mdp.rewards, mdp.ends)
        self.P = {
            state: {
                action: list(zip(*(table[state, action].tolist() for table in tables), strict=True))
                for action in range(mdp.num_actions)
            }
            for state in range(mdp.num_states)
        }
        self._state: int | None = None
        self._time = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        if options:
            raise ValueError(f"reset takes no options, got {', '.join(options)}")
        super().reset(seed=seed)
        self._state, self._time = self._draw(self.initial_state_distrib), 0
        return self._state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        if not self.action_space.contains(action):
            raise ValueError(f"the action must be 0 (down), 1 (stay) or 2 (up), got {action!r}")
        outcomes = self.P[self._state][int(action)]
        _, state, reward, terminated = outcomes[self._draw([outcome[0] for outcome in outcomes])]
        self._state, self._time = state, self._time + 1
        truncated = self._time >= self.model.episode_length and not terminated
        return state, reward, terminated, truncated, {}

    def _draw(self, probabilities: Any) -> int:
        return int(self.np_random.multinomial(1, probabilities / np.sum(probabilities)).argmax())

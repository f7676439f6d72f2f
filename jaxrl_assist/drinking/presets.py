"""The learners' settings on the drinking model: the paper's, and our defaults."""

import math
from typing import Any

import numpy as np

from jaxrl_algorithms.off_policy.dqn import DQNConfig
from jaxrl_algorithms.tabular import FiniteMDP, TabularConfig
from jaxrl_assist.drinking.dqn_solver import DQNSolverSettings
from jaxrl_assist.drinking.model import DrinkingModel

SETTINGS = ("default", "paper")
UPDATES_PER_ROUND = 100
MAX_ROUNDS = 20


def training_mdp(model: DrinkingModel, settings: str = "default") -> FiniteMDP:
    """The MDP that the learners train on.

    Args:
        model: the drinking model.
        settings: "paper" starts episodes at level 0, and "default" in any state that is not
            terminal, so that the high levels are visited as often as the low ones.

    Returns:
        `model.mdp()` with that distribution of start states.
    """
    mdp, live = model.mdp(), ~model.terminal
    return mdp if _is_paper(settings) else mdp._replace(start=live / live.sum())


def optimistic_value(model: DrinkingModel, discount: Any) -> Any:
    """An initial Q-value so high that a learner tries every action.

    Args:
        model: the drinking model.
        discount: the learner's discount, a float or an array.

    Returns:
        An upper bound on the value of any action, in the shape of `discount`.
    """
    model.replace(discount=float(np.max(discount))).check()
    return max(model.reward, 0.0) / (1 - discount)


def tabular_preset(model: DrinkingModel, settings: str = "default") -> TabularConfig:
    """The config of Q-learning and SARSA.

    Args:
        model: the drinking model, whose size and rewards set the number of episodes and the
            stopping threshold.
        settings: "default" or "paper".

    Returns:
        A config for training on `training_mdp(model, settings)`.
    """
    paper = TabularConfig(
        episodes=max(500, 50 * model.levels),
        episode_length=model.episode_length,
        learning_rate=0.8,
        learning_rate_decay=0.0,
        epsilon_end=0.0,
        epsilon_decay=0.1,
        threshold=1e-3,
    )
    if _is_paper(settings):
        return paper
    return paper.replace(
        # The terminating model's targets are noisy, so at a constant rate updates never die down.
        learning_rate_decay=1 / model.levels,
        initial_value=optimistic_value(model, model.discount),
        threshold=paper.threshold * (model.reward - model.penalty) / 2,
        # One episode with small updates proves little: it may have missed the unlearned levels.
        patience=float(model.levels),
    )


def dqn_preset(model: DrinkingModel, settings: str = "default") -> DQNSolverSettings:
    """DQN's settings. What the paper leaves open is the same for "paper" and "default"."""
    scale = math.ceil(model.levels / 10)
    num_envs = 16 * scale
    steps = num_envs * model.episode_length
    config = DQNConfig(
        hidden=(24, 24, 24, 24),
        loss="mse",
        double=False,
        gamma=model.discount,
        learning_rate=0.8,
        batch_size=32 * scale,
        buffer_size=3 * steps,
        learning_starts=steps // 10,
        rollout_steps=model.episode_length,
        updates_per_step=UPDATES_PER_ROUND / steps,
        target_period=10,
    )
    paper = DQNSolverSettings(
        config=config,
        num_envs=num_envs,
        capacity=MAX_ROUNDS,
        rounds=4,
        epsilon_decay=0.1,
        threshold=1e-4,
    )
    if _is_paper(settings):
        return paper
    return paper.replace(
        config=config.replace(learning_rate=0.01),
        rounds=MAX_ROUNDS,
        # With every action as common as another, a small loss means that all of them are learned.
        epsilon_decay=0.0,
        threshold=1e-3 * ((model.reward - model.penalty) / 2) ** 2,
    )


def _is_paper(settings: str) -> bool:
    if settings not in SETTINGS:
        raise ValueError(f"settings must be one of {', '.join(SETTINGS)}, got {settings!r}")
    return settings == "paper"

"""The learners' settings on the drinking model: the paper's, and our defaults."""

import math
from typing import Any

import numpy as np

from jaxrl_algorithms.off_policy.dqn import DQNConfig
from jaxrl_algorithms.tabular import FiniteMDP, TabularConfig
from jaxrl_assist.drinking.deep import DeepSettings
from jaxrl_assist.drinking.model import DrinkingModel

SETTINGS = ("default", "paper")
UPDATES_PER_ROUND = 100
MAX_ROUNDS = 20


def training_mdp(model: DrinkingModel, settings: str = "default") -> FiniteMDP:
    """The tables to learn from. By default an episode starts anywhere, so no level is rare."""
    mdp, live = model.mdp(), ~model.terminal
    return mdp if _is_paper(settings) else mdp._replace(start=live / live.sum())


def optimistic_value(model: DrinkingModel, discount: Any) -> Any:
    """No action is worth more at `discount`, so every one is tried before it is passed over."""
    model.replace(discount=float(np.max(discount))).check()
    return max(model.reward, 0.0) / (1 - discount)


def tabular_preset(model: DrinkingModel, settings: str = "default") -> TabularConfig:
    """For Q-learning and SARSA."""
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
        # An episode can be quiet by staying among the levels that are already learned.
        patience=float(model.levels),
    )


def dqn_preset(model: DrinkingModel, settings: str = "default") -> DeepSettings:
    """The paper names the network, the loss and the rates. The rest is the same in both."""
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
    paper = DeepSettings(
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

"""Named environments as finite MDPs, for the tabular learners."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from jaxrl_algorithms.tabular import FiniteMDP, TabularConfig, from_gymnasium
from jaxrl_assist.drinking import model, presets


class TabularProblem(NamedTuple):
    """An MDP, and the learner's settings that suit it."""

    mdp: FiniteMDP
    config: TabularConfig
    # The config's `initial_value` at other discounts, where it depends on them.
    initial_value: Callable[[np.ndarray], np.ndarray] | None = None


def drinking_problem(name: str, options: dict[str, Any]) -> TabularProblem:
    """The drinking MDP. `options` are those of `DrinkingModel`."""
    drinking = model.named_model(**{"terminating": name != "drinking"} | options)
    optimistic = partial(presets.optimistic_value, drinking)
    config = presets.tabular_preset(drinking)
    return TabularProblem(presets.training_mdp(drinking), config, optimistic)


def toy_text_problem(name: str, options: dict[str, Any]) -> TabularProblem:
    """A Gymnasium toy-text task. `options` are its own, and `discount` (0.99)."""
    options = dict(options)
    discount = options.pop("discount", 0.99)
    try:
        made = gymnasium.make(name, **options)
    except (gymnasium.error.Error, TypeError) as error:
        raise ValueError(f"{name}: {error}") from None
    with made:
        mdp = from_gymnasium(made, discount)
    length = made.spec and made.spec.max_episode_steps
    return TabularProblem(mdp, TabularConfig(episode_length=length) if length else TabularConfig())

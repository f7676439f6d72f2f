"""Finite MDPs, and the solvers that hold a value for every state and action."""

from jaxrl_algorithms.tabular.emulator import emulator
from jaxrl_algorithms.tabular.learning import Learned, TabularConfig, q_learning, sarsa
from jaxrl_algorithms.tabular.mdp import FiniteMDP, from_gymnasium, from_matrices
from jaxrl_algorithms.tabular.planning import (
    Score,
    Solution,
    action_values,
    evaluate_policy,
    policy_iteration,
    score_policy,
    value_iteration,
)

LEARNERS = {"q-learning": q_learning, "sarsa": sarsa}
PLANNERS = {"value-iteration": value_iteration, "policy-iteration": policy_iteration}

__all__ = [
    "LEARNERS",
    "PLANNERS",
    "FiniteMDP",
    "Learned",
    "Score",
    "Solution",
    "TabularConfig",
    "action_values",
    "emulator",
    "evaluate_policy",
    "from_gymnasium",
    "from_matrices",
    "policy_iteration",
    "q_learning",
    "sarsa",
    "score_policy",
    "value_iteration",
]

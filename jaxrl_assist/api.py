"""The names that `import jaxrl_assist` offers."""

from jaxrl_algorithms import parts, tabular, wrappers
from jaxrl_algorithms.agent import Agent
from jaxrl_algorithms.env import Box, Discrete, Env, Step, evaluation_mode, in_evaluation
from jaxrl_algorithms.off_policy.base import OffPolicyAgent
from jaxrl_algorithms.off_policy.ddpg import DDPGConfig, ddpg
from jaxrl_algorithms.off_policy.dqn import DQNConfig, dqn
from jaxrl_algorithms.off_policy.sac import SACConfig, sac
from jaxrl_algorithms.off_policy.td3 import TD3Config, td3
from jaxrl_algorithms.on_policy.ppg import PPGConfig, ppg
from jaxrl_algorithms.on_policy.ppo import PPOConfig, ppo
from jaxrl_algorithms.on_policy.recurrent_ppo import RecurrentPPOConfig, recurrent_ppo
from jaxrl_algorithms.policy import Policy
from jaxrl_algorithms.task import Batched, Task
from jaxrl_algorithms.wrappers.sharded import Sharded
from jaxrl_assist.analysis.evaluation import Evaluation, evaluate
from jaxrl_assist.analysis.plots import plot
from jaxrl_assist.environments.registry import make, register
from jaxrl_assist.presets import preset
from jaxrl_assist.rendering.film import render
from jaxrl_assist.storage.ensembles import ensemble
from jaxrl_assist.storage.policies import export_policy, load_policy
from jaxrl_assist.sweeps.results import Sweep
from jaxrl_assist.sweeps.search import sweep
from jaxrl_assist.sweeps.space import Range
from jaxrl_assist.training.run import Run, train
from jaxrl_assist.training.snapshots import train_checkpoints
from jaxrl_bridges import SimulatorError

__all__ = [
    "Agent",
    "Batched",
    "Box",
    "DDPGConfig",
    "DQNConfig",
    "Discrete",
    "Env",
    "Evaluation",
    "OffPolicyAgent",
    "PPGConfig",
    "PPOConfig",
    "Policy",
    "Range",
    "RecurrentPPOConfig",
    "Run",
    "SACConfig",
    "Sharded",
    "SimulatorError",
    "Step",
    "Sweep",
    "TD3Config",
    "Task",
    "ddpg",
    "dqn",
    "ensemble",
    "evaluate",
    "evaluation_mode",
    "export_policy",
    "in_evaluation",
    "load_policy",
    "make",
    "parts",
    "plot",
    "ppg",
    "ppo",
    "preset",
    "recurrent_ppo",
    "register",
    "render",
    "sac",
    "sweep",
    "tabular",
    "td3",
    "train",
    "train_checkpoints",
    "wrappers",
]

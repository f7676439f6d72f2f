"""The names that `import jaxrl_assist` offers."""

from jaxrl_algorithms import tabular
from jaxrl_algorithms.agent import Agent
from jaxrl_algorithms.ddpg import DDPGConfig, ddpg
from jaxrl_algorithms.dqn import DQNConfig, dqn
from jaxrl_algorithms.env import Box, Discrete, Env, Step
from jaxrl_algorithms.off_policy import OffPolicyAgent
from jaxrl_algorithms.policy import Policy
from jaxrl_algorithms.ppg import PPGConfig, ppg
from jaxrl_algorithms.ppo import PPOConfig, ppo
from jaxrl_algorithms.recurrent_ppo import RecurrentPPOConfig, recurrent_ppo
from jaxrl_algorithms.sac import SACConfig, sac
from jaxrl_algorithms.sharding import Sharded
from jaxrl_algorithms.task import Batched, Task
from jaxrl_algorithms.td3 import TD3Config, td3
from jaxrl_assist.ensembles import ensemble
from jaxrl_assist.environments import make
from jaxrl_assist.evaluation import Evaluation, evaluate
from jaxrl_assist.export.stored import export_policy, load_policy
from jaxrl_assist.plots import plot
from jaxrl_assist.presets import preset
from jaxrl_assist.runs.snapshots import train_checkpoints
from jaxrl_assist.runs.training import Run, train
from jaxrl_assist.sweeps.results import Sweep
from jaxrl_assist.sweeps.search import sweep
from jaxrl_assist.sweeps.space import Range
from jaxrl_assist.video import render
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
    "export_policy",
    "load_policy",
    "make",
    "plot",
    "ppg",
    "ppo",
    "preset",
    "recurrent_ppo",
    "render",
    "sac",
    "sweep",
    "tabular",
    "td3",
    "train",
    "train_checkpoints",
]

"""The parts that the algorithms are made of, for writing a variant: `ja.parts`.

docs/algorithms/parts.md shows how they fit together.
"""

# ruff: noqa: F401
from jaxrl_algorithms import normalise
from jaxrl_algorithms.agent import Algorithm
from jaxrl_algorithms.config import Config, setting
from jaxrl_algorithms.networks import MLP, Network, PolicyHead, ValueHead, flatten
from jaxrl_algorithms.networks.distributions import Categorical, Gaussian
from jaxrl_algorithms.off_policy import replay
from jaxrl_algorithms.off_policy.base import OffPolicy
from jaxrl_algorithms.off_policy.ddpg import DDPG
from jaxrl_algorithms.off_policy.dqn import DQN
from jaxrl_algorithms.off_policy.sac import SAC
from jaxrl_algorithms.off_policy.td3 import TD3
from jaxrl_algorithms.on_policy.advantage import gae, standardise
from jaxrl_algorithms.on_policy.base import OnPolicy, Rollout
from jaxrl_algorithms.on_policy.ppg import PPG
from jaxrl_algorithms.on_policy.ppo import PPO, PPOState, clipped_surrogate
from jaxrl_algorithms.on_policy.recurrent_ppo import RecurrentPPO
from jaxrl_algorithms.optimise import Learner, descend, fit_minibatches, new_learner
from jaxrl_algorithms.state import AgentState, Struct, per_run
from jaxrl_algorithms.tuning.keys import shuffled

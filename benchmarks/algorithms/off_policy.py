"""The cases of DQN, DDPG, TD3 and SAC."""

from benchmarks.algorithms.contest import Case

CASES: list[Case] = []

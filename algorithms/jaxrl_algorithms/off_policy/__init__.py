"""DQN, DDPG, TD3 and SAC, and the parts that they are made of."""

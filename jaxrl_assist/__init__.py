"""Reinforcement learning for assistive robotics in JAX."""

"""Simulators as Gymnasium environments, and worker pools. Importing this imports no JAX."""

from jaxrl_bridges import assistive_gym

assistive_gym.register()

"""Simulators as Gymnasium environments, and worker pools. Importing this imports no JAX."""

"""Pure JAX reinforcement learning: no I/O and no knowledge of any task."""

"""Training runs: the host loop, and what it keeps on disk."""

DEFAULT_LAG = 64  # of asynchronous collection; here, so that `--help` reads it without JAX

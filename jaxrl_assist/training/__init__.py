"""Training runs: the host loop, and what it keeps on disk."""

DEFAULT_LAG = 64  # the default of `max_lag`; it is here so that `--help` reads it without JAX

"""Training runs: the host loop, and what it keeps on disk."""

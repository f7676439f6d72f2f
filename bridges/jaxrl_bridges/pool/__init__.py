"""A batch of simulators, the supervisor of its workers, and the choice of where they run."""

from jaxrl_bridges.pool.pool import Pool

__all__ = ["Pool"]

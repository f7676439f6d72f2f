"""The shared table: one float32 row for each simulator, holding its action and its last result."""

import mmap
import os
import tempfile
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxrl_bridges.spaces import Plain, size_of, unpack

REWARD, TERMINATED, TRUNCATED, VALID = range(4)


@dataclass(frozen=True)
class Layout:
    """The columns of a row: reward, terminated, truncated, valid, obs, final_obs, info, action.

    Args:
        observation_space: in the plain form of `jaxrl_bridges.spaces`.
        action_space: likewise.
        info_keys: the names of the numbers that are read from `info`.
    """

    observation_space: Plain
    action_space: Plain
    info_keys: list[str]

    @cached_property
    def obs(self) -> slice:
        return _after(VALID + 1, size_of(self.observation_space))

    @cached_property
    def final_obs(self) -> slice:
        return _after(self.obs.stop, size_of(self.observation_space))

    @cached_property
    def info(self) -> slice:
        return _after(self.final_obs.stop, len(self.info_keys))

    @cached_property
    def action(self) -> slice:
        return _after(self.info.stop, size_of(self.action_space))

    def read(self, rows: Any) -> dict[str, Any]:
        """Split rows into named fields.

        Args:
            rows: a NumPy or JAX array of shape (..., columns).

        Returns:
            The fields of the environment contract's `Step`, each with the same leading axes.
        """
        return {
            "obs": unpack(self.observation_space, rows[..., self.obs]),
            "final_obs": unpack(self.observation_space, rows[..., self.final_obs]),
            "reward": rows[..., REWARD],
            "terminated": rows[..., TERMINATED] > 0,
            "truncated": rows[..., TRUNCATED] > 0,
            "valid": rows[..., VALID] > 0,
            "info": {key: rows[..., i] for i, key in enumerate(self.info_keys, self.info.start)},
        }


def anonymous_file() -> int:
    """The descriptor of a file with no name, which cannot outlive the processes that hold it."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("jaxrl-assist")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def open_table(descriptor: int, rows: int, layout: Layout) -> np.ndarray:
    """Map the file as an array (rows, columns), growing it first if it is new."""
    size = 4 * rows * layout.action.stop
    if os.fstat(descriptor).st_size < size:
        os.ftruncate(descriptor, size)
    return np.frombuffer(mmap.mmap(descriptor, size), np.float32).reshape(rows, -1)


def _after(start: int, size: int) -> slice:
    return slice(start, start + size)

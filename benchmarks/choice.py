"""Picking cases on the command line."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase


def choose(kind: str, names: Collection[str], patterns: Sequence[str]) -> list[str]:
    """Those of `names` that match a shell pattern. Every pattern must match something."""
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(f"no {kind} matches {pattern!r}: choose from {', '.join(names)}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]

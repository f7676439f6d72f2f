"""A case at its usual size and at ten times that."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Cost(NamedTuple):
    cold_seconds: float
    warm_seconds: float
    peak_mb: float


def at_two_sizes(name: str, size: int | None, cost: Callable[[Any], Cost]) -> dict[str, Any]:
    """`growth` is the warm time at ten times `size` over that at `size`: about 10 at most."""
    row: dict[str, Any] = {"case": name, "size": size} | cost(size)._asdict()
    if size:
        row |= {f"large_{k}": x for k, x in cost(10 * size)._asdict().items()}
        row["growth"] = row["large_warm_seconds"] / row["warm_seconds"]
    print(row, file=sys.stderr)
    return row


def write_force_log(path: Path, samples: int) -> Path:
    lines = (f"{i / 100},{i % 997 / 1000}\n" for i in range(samples))
    path.write_text("time,force\n" + "".join(lines))
    return path

"""A row of a benchmark's table."""

import sys
from typing import Any

Rows = list[dict[str, Any]]


def rate_row(case: str, peer: str, ours: float, theirs: float) -> dict[str, Any]:
    """Compare two rates in steps a second, and say so at once: a table comes only at the end."""
    print(f"{case}: {ours:,.0f} steps/s; {peer}: {theirs:,.0f}", file=sys.stderr)
    rates = {"steps_per_second": ours, "peer_steps_per_second": theirs}
    return {"case": case, "peer": peer, "ratio": ours / theirs} | rates

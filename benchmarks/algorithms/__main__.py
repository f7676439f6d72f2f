"""One contestant's process: `python -m benchmarks.algorithms CASE CONTESTANT`.

It writes a line of JSON when it is ready, and one after training for each line of seconds it reads.
"""

import json
import os
import resource
import sys

from benchmarks.algorithms.contest import OURS, OURS_FLOAT32, WITHOUT, cases
from benchmarks.algorithms.untuned import PIECES, replaced


def peak_megabytes() -> float:
    """Of the host's memory."""
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(who).ru_maxrss for who in whose)
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


with os.fdopen(os.dup(1), "w", buffering=1) as replies:
    os.dup2(2, 1)  # libraries print
    case, name = cases()[sys.argv[1]], sys.argv[2]
    if name.startswith(WITHOUT):
        undone, name = replaced(PIECES[name.removeprefix(WITHOUT)]), OURS
    precision = {OURS: "auto", OURS_FLOAT32: "float32"}.get(name)
    facts = (case.ours(precision) if precision else case.peers[name]())._asdict()
    turn = facts.pop("turn")
    print(json.dumps(facts), file=replies)
    for seconds in sys.stdin:
        print(json.dumps({"rate": turn(float(seconds)), "peak_mb": peak_megabytes()}), file=replies)

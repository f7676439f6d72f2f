"""One contestant's process: `python -m benchmarks.algorithms CASE CONTESTANT SECONDS`."""

import json
import resource
import sys

from benchmarks.algorithms.contest import OURS, cases

name, contestant, seconds = sys.argv[1:]
case = cases()[name]
timing = (case.ours if contestant == OURS else case.peers[contestant])(float(seconds))
peak = max(
    resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
)
megabytes = peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6
print("\n" + json.dumps(timing._asdict() | {"peak_mb": megabytes}))

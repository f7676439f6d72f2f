"""`python -m benchmarks algorithms`: training speed beside the installed peers.

Each contestant has a fresh process, and every core while it compiles or trains. They train in
turns, so that a drift in the machine's speed falls on all alike. A row's `ratio` is the median
over the turns of our environment steps a second over the peer's, by wall clock, and
`compile_ratio` their compile time over ours. Where we use bfloat16, a float32 row follows.
"""

import argparse
import contextlib
import importlib.util
import sys
from importlib.metadata import version
from statistics import median
from typing import Any

from benchmarks.algorithms import rivals
from benchmarks.algorithms.contest import OURS, OURS_FLOAT32, Case, cases
from benchmarks.algorithms.process import Process, has_accelerator
from benchmarks.choice import add_patterns, choose

# Modules of this package.
CURVES = {
    "ppo": "on_policy_curves",
    "off-policy": "off_policy_curves",
    "bfloat16": "precision_curves",
}


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.epilog = f"cases: {', '.join(cases())}"
    parser.add_argument(
        "--cases", nargs="+", metavar="PATTERN", help="as 'ppo*' (all; 'gpu-*' only with a GPU)"
    )
    add_patterns(parser, "--peers", _peers())
    rivals.add_flags(parser)
    parser.add_argument(
        "--curves",
        type=int,
        metavar="SEEDS",
        help=f"compare learning with the speed-ups undone, for the cases {', '.join(CURVES)}",
    )


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    if args.curves is not None:
        names = choose("case", CURVES, args.cases or ["*"])
        modules = [importlib.import_module(f"{__name__}.{CURVES[name]}") for name in names]
        return [row for x in modules for row in x.compare(args.curves, _installed("rejax"))]
    if not 0 < args.seconds <= 3600:
        raise ValueError("--seconds must be above 0 and at most 3600")
    known = cases()
    names = choose("case", known, args.cases or ["*"])
    if not args.cases and not has_accelerator():
        names = [name for name in names if not name.startswith("gpu-")]
    if args.against and not args.cases:  # an earlier checkout lacks the examples
        names = [name for name in names if not name.startswith("example-")]
    if args.against or args.without:
        return rivals.compare(names, args)
    wanted = choose("peer", _peers(), args.peers)
    rows = []
    for case in (known[name] for name in names):
        if peers := [peer for peer in case.peers if peer in wanted and _installed(peer)]:
            try:
                rows += _contest(case, peers, args.turns, args.seconds)
            except ChildProcessError as error:  # the other cases are still worth having
                print(error, file=sys.stderr)
                rows.append({"case": case.name, "error": str(error).splitlines()[0]})
    if not rows:
        raise ImportError('none of those peers is installed: run pip install ".[bench]"')
    return rows


def _peers() -> list[str]:
    return sorted({peer for case in cases().values() for peer in case.peers})


def _installed(peer: str) -> bool:
    if found := importlib.util.find_spec(peer.split()[0].replace("-", "_")) is not None:
        return found
    print(f"{peer} is not installed: left out", file=sys.stderr)
    return False


def _contest(case: Case, peers: list[str], turns: int, seconds: float) -> list[dict[str, Any]]:
    with contextlib.ExitStack() as stack:

        def start(name: str) -> Process:
            return stack.enter_context(contextlib.closing(Process(case.name, name)))

        ours = [start(OURS)]
        if ours[0].facts["precision"] == "bfloat16":
            ours.append(start(OURS_FLOAT32))
        theirs = [start(peer) for peer in peers]
        for _ in range(turns):
            for process in ours + theirs:
                process.take_turn(seconds)
    return [_row(case, one, peer) for peer in theirs for one in ours]


def _row(case: Case, ours: Process, peer: Process) -> dict[str, Any]:
    ratios = [a / b for a, b in zip(ours.rates, peer.rates, strict=True)]
    mine, theirs = ({"steps_per_second": median(x.rates)} | x.facts for x in (ours, peer))
    compiling = theirs["compile_seconds"]
    print(
        f"{case.name}: {median(ratios):.2f}x {peer.name}, {median(ours.rates):,.0f} against "
        f"{median(peer.rates):,.0f} steps/s, {mine['precision']} on {mine['device']}",
        file=sys.stderr,
    )
    return {
        "case": case.name,
        "peer": peer.name,
        "ratio": median(ratios),
        "lowest": min(ratios),
        "highest": max(ratios),
        "compile_ratio": compiling and compiling / mine["compile_seconds"],
        **{
            key: x
            for name in mine
            for key, x in ((name, mine[name]), (f"peer_{name}", theirs[name]))
        },
        "jax": version("jax"),
    }

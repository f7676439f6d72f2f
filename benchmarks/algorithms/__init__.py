"""`python -m benchmarks algorithms`: training speed beside the installed peers.

Each contestant has a fresh process and every core. A row's `ratio` is our environment steps a
second over the peer's, by wall clock, and `compile_ratio` their compile time over ours.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.algorithms.contest import OURS, Case, cases
from benchmarks.choice import choose

CURVES = {"ppo": "curves", "off-policy": "off_policy_curves"}  # modules of this package


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.epilog = f"cases: {', '.join(cases())}"
    parser.add_argument("--cases", nargs="+", default=["*"], metavar="PATTERN", help="as 'ppo*'")
    parser.add_argument("--peers", nargs="+", default=["*"], metavar="PATTERN", help="as 'rejax*'")
    parser.add_argument(
        "--seconds", type=float, default=3.0, help="of steady training for each contestant (3)"
    )
    parser.add_argument(
        "--curves",
        type=int,
        metavar="SEEDS",
        help="compare learning with the speed-ups undone, for the cases ppo and off-policy",
    )


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    if args.curves is not None:
        names = choose("case", CURVES, args.cases)
        modules = [importlib.import_module(f"{__name__}.{CURVES[name]}") for name in names]
        return [row for x in modules for row in x.compare(args.curves, _installed("rejax"))]
    if not 0 < args.seconds <= 3600:
        raise ValueError(f"--seconds must be above 0 and at most 3600, got {args.seconds}")
    known = cases()
    wanted = choose("peer", {peer for case in known.values() for peer in case.peers}, args.peers)
    rows = []
    for case in (known[name] for name in choose("case", known, args.cases)):
        peers = [peer for peer in case.peers if peer in wanted and _installed(peer)]
        if peers:
            ours = _measure(case, OURS, args.seconds)
            rows += [_row(case, peer, ours, _measure(case, peer, args.seconds)) for peer in peers]
    if not rows:
        raise ImportError('none of those peers is installed: run pip install ".[bench]"')
    return rows


def _installed(peer: str) -> bool:
    if found := importlib.util.find_spec(peer.split()[0].replace("-", "_")) is not None:
        return found
    print(f"{peer} is not installed: left out", file=sys.stderr)
    return False


def _measure(case: Case, contestant: str, seconds: float) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.algorithms", case.name, contestant, str(seconds)]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
        env={k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"},
    )
    if done.returncode:
        raise ChildProcessError(f"{contestant} failed on {case.name}:\n{done.stderr[-2000:]}")
    result = json.loads(done.stdout.splitlines()[-1])
    print(f"{case.name}, {contestant}: {result['steps_per_second']:,.0f} steps/s", file=sys.stderr)
    return result


def _row(case: Case, peer: str, ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    compiling = theirs["compile_seconds"]
    return {
        "case": case.name,
        "peer": peer,
        "ratio": ours["steps_per_second"] / theirs["steps_per_second"],
        "compile_ratio": compiling and compiling / ours["compile_seconds"],
        **{
            key: x
            for name in ours
            for key, x in ((name, ours[name]), (f"peer_{name}", theirs[name]))
        },
        "jax": version("jax"),
    }

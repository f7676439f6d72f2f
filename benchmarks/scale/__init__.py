"""`python -m benchmarks scale`: asynchronous collection, and simulators through Ray and HTTP."""

import argparse
from collections.abc import Sequence
from typing import Any

from benchmarks.scale import collection, remote

PARTS = {"collection": collection, "remote": remote}


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    for part in PARTS.values():
        part.configure(parser)


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    return [row for name in args.parts for row in PARTS[name].run(args)]

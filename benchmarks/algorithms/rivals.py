"""This checkout against itself: against another checkout, or with a piece of its tuning undone."""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.algorithms.contest import OURS, WITHOUT
from benchmarks.algorithms.process import CONTESTANT, ROOT, Process
from benchmarks.algorithms.untuned import PIECES
from benchmarks.choice import add_count, add_patterns, choose
from benchmarks.rows import Rows


def add_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that `compare` reads."""
    parser.add_argument(
        "--against", type=Path, metavar="CHECKOUT", help="time us against it, in place of the peers"
    )
    add_patterns(parser, "--without", PIECES, ())
    add_count(parser, "--turns", 5, "that each contestant takes")
    parser.add_argument("--seconds", type=float, default=0.6, help="of work in a turn (0.6)")


def compare(cases: Sequence[str], args: argparse.Namespace, script: Any = CONTESTANT) -> Rows:
    """A row for each case and rival. `ratio` is our rate over theirs, as a median of turns.

    The processes start together, so their times to compile are not compared.
    """
    entries = [(OURS, ROOT)] + [(WITHOUT + x, ROOT) for x in choose("piece", PIECES, args.without)]
    if args.against:
        if not (args.against / "benchmarks").is_dir():
            raise ValueError(f"{args.against} is not a checkout: it has no benchmarks folder")
        entries.append((OURS, args.against.resolve()))
    rows = []
    for case in cases:
        with contextlib.ExitStack() as stack:
            with ThreadPoolExecutor(2) as threads:
                started = [threads.submit(Process, case, *x, script) for x in entries]
            for future in started:
                if not future.exception():
                    stack.callback(future.result().close)
            ours, *rivals = processes = [future.result() for future in started]
            for _ in range(args.turns):
                for process in processes:
                    process.take_turn(args.seconds)
                processes.reverse()  # so that none always follows the same one
        for rival, (name, checkout) in zip(rivals, entries[1:], strict=True):
            ratios = [a / b for a, b in zip(ours.rates, rival.rates, strict=True)]
            row = {"case": case, "rival": str(checkout) if name == OURS else name}
            row |= {"ratio": median(ratios), "lowest": min(ratios), "highest": max(ratios)}
            rows.append(row | {"rate": median(ours.rates), "rival_rate": median(rival.rates)})
            print(f"{case}: {row['ratio']:.2f}x {row['rival']}", file=sys.stderr)
    return rows

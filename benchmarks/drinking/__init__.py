"""The tabular solvers beside their peers. Of the ratios, only `cold_ratio` counts compiling."""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.algorithms import rivals
from benchmarks.choice import add_count

CASES = ("q-learning", "sarsa", "many-mdps", "large-mdp")


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    add_count(parser, "--seeds", 1024, "of a learner's sweep")
    add_count(parser, "--mdps", 1000, "small MDPs in the batch")
    add_count(parser, "--states", 100_000, "of the large MDP")
    parser.add_argument(
        "--mdpax-python", type=Path, metavar="PYTHON", help="an interpreter that has mdpax"
    )
    rivals.add_flags(parser)


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    if args.against or args.without:
        if (args.seeds, args.mdps, args.states, args.mdpax_python) != (1024, 1000, 100_000, None):
            raise ValueError("--against and --without time the default sizes, with no peers")
        return rivals.compare(args.cases, args, [Path(__file__).with_name("contestant.py")])
    from benchmarks.drinking import learners, planners

    rows = []
    for case in args.cases:
        if case == "many-mdps":
            rows += planners.many_mdps(args.mdps, args.mdpax_python)
        elif case == "large-mdp":
            rows += planners.large_mdp(args.states, args.mdpax_python)
        else:
            rows += learners.contest(case, args.seeds)
    return rows

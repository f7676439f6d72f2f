"""The tabular solvers beside their peers. Of the ratios, only `cold_ratio` counts compiling."""

import argparse
from pathlib import Path
from typing import Any

CASES = ("q-learning", "sarsa", "many-mdps", "large-mdp")


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seeds", type=int, default=1024, help="of a learner's sweep (1024)")
    parser.add_argument("--mdps", type=int, default=1000, help="small MDPs in the batch (1000)")
    parser.add_argument("--states", type=int, default=100_000, help="of the large MDP (100000)")
    parser.add_argument(
        "--mdpax-python", type=Path, metavar="PYTHON", help="an interpreter that has mdpax"
    )


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    from benchmarks.drinking import learners, planners

    if min(args.seeds, args.mdps, args.states) < 1:
        raise ValueError("--seeds, --mdps and --states must be at least 1")
    rows = []
    for case in args.cases:
        if case == "many-mdps":
            rows += planners.many_mdps(args.mdps, args.mdpax_python)
        elif case == "large-mdp":
            rows += planners.large_mdp(args.states, args.mdpax_python)
        else:
            rows += learners.contest(case, args.seeds)
    return rows

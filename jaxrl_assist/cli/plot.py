"""`jaxrl-assist plot`."""

import argparse
from pathlib import Path
from typing import Any

from jaxrl_assist.cli import flags


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="DIR", help="the runs to compare")
    parser.add_argument("--metric", default="episode_return", help="a column of metrics.csv")
    flags.add_output_flags(parser, "curves.png in the first run")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from jaxrl_assist.analysis.plots import plot

    out = flags.output_file(args, args.runs[0] / "curves.png")
    plot(args.runs, out, args.metric)
    return {"out": out}

"""What the commands that take a trained policy share."""

import argparse
from pathlib import Path
from typing import Any

from jaxrl_assist.cli import flags


def add_policy_flags(parser: argparse.ArgumentParser, default: str) -> None:
    """Add the flags that choose a policy. `default` says which seeds play without --run-seed."""
    parser.add_argument(
        "run", type=Path, metavar="DIR", help="a run, an export, or pretrained/TASK"
    )
    parser.add_argument("--run-seed", type=int, metavar="S", help=f"a training seed ({default})")


def add_playing_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose the environment and the episodes."""
    parser.add_argument("--env", help="where to play (where it was trained)")
    parser.add_argument("--seed", type=flags.count, default=0, metavar="S", help="of the episodes")
    parser.add_argument("--no-wrappers", action="store_true", help="leave out the run's wrappers")


def environment_for(header: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    """The record of the environment where the policy with this `header` is to play."""
    from jaxrl_assist.environments.records import for_scoring

    record = for_scoring(header, args.env)
    own = [] if args.no_wrappers else record["wrappers"]
    return record | {"wrappers": [*own, *flags.wrapper_flags(args)]}

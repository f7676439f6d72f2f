"""`jaxrl-assist export`."""

import argparse
from pathlib import Path
from typing import Any

from jaxrl_assist.cli import trained


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    trained.add_policy_flags(parser, "the first that did not diverge")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="a new folder (export, in the run; or NAME-export)"
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    from jaxrl_assist.storage.policies import export_policy, load_policy

    default = args.run / "export" if args.run.is_dir() else Path(f"{args.run.stem}-export")
    out = export_policy(load_policy(args.run, args.run_seed), args.out or default)
    return {"out": out, "files": sorted(path.name for path in out.iterdir())}

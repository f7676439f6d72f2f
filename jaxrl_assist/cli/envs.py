"""`jaxrl-assist envs`."""

import argparse
from typing import Any


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("text", nargs="?", default="", help="list only the names that hold this")
    parser.add_argument("--module", help="a module of yours that registers environments")


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    from jaxrl_assist.environments.registry import families, import_users_module

    if args.module:
        import_users_module(args.module)
    rows = []
    for family in families():
        library, where = family.prefix.rstrip("/"), "workers" if family.bridged else "JAX"
        names: Any = [f"... (`envs {library}` lists them)"]
        if args.text.lower().startswith(library) or not family.slow_to_list:
            names = family.names()
        rows += [{"name": family.prefix + name, "runs_in": where} for name in names]
    if not (rows := [row for row in rows if args.text.lower() in row["name"].lower()]):
        raise ValueError(f"no environment's name holds {args.text!r}")
    return rows

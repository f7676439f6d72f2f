"""`jaxrl-assist envs`."""

import argparse
import contextlib
import importlib
from typing import Any


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("text", nargs="?", default="", help="list only the names that hold this")


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    import gymnasium

    from jaxrl_assist import native
    from jaxrl_assist.environments.registry import DRINKING, JAX_FAMILIES, names_a_bridge
    from jaxrl_bridges import assistive_gym, opensim

    names = [*DRINKING, *assistive_gym.NAMES, *opensim.NAMES]
    names += [f"native/{name}" for name in native.names()]
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("pybullet_envs_gymnasium")
    names += [f"gymnasium/{name}" for name in gymnasium.registry if not names_a_bridge(name)]
    for family in JAX_FAMILIES:
        if args.text.lower().startswith(family):  # importing them takes seconds
            adapter = importlib.import_module(f"jaxrl_assist.environments.adapters.{family}")
            names += [f"{family}/{name}" for name in adapter.names()]
        else:
            names.append(f"{family}/... (`envs {family}` lists them)")
    rows = [
        {"name": name, "runs_in": "workers" if names_a_bridge(name) else "JAX"} for name in names
    ]
    if not (rows := [row for row in rows if args.text.lower() in row["name"].lower()]):
        raise ValueError(f"no environment's name holds {args.text!r}")
    return rows

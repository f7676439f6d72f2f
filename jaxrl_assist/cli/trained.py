"""What the commands that take a trained policy share."""

import argparse
from pathlib import Path
from typing import Any


def add_policy_flags(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("run", type=Path, metavar="DIR", help="a run, or an exported policy")
    parser.add_argument("--run-seed", type=int, metavar="S", help=f"a training seed ({default})")


def environment_for(header: dict[str, Any], name: str | None) -> tuple[str, dict[str, Any]]:
    """Where to play a stored policy: in `name`, or else in its own task at full fidelity."""
    from jaxrl_assist.runs.folder import PLACEMENT
    from jaxrl_bridges import opensim

    # OpenSim's tasks share the options that shape observations and actions.
    on_opensim = {header.get("env"), name or header.get("env")} <= set(opensim.NAMES)
    if name not in (None, header.get("env")) and not on_opensim:
        return name, {}
    if header.get("env") is None:
        raise ValueError("this policy's environment has no name: give --env")
    dropped = PLACEMENT - {"path"} | {"num_envs", "fidelity"}
    dropped |= opensim.REWARD_OPTIONS if on_opensim else set()
    options = {k: x for k, x in header["env_options"].items() if k not in dropped}
    return name or header["env"], options

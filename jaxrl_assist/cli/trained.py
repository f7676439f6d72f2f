"""What the commands that take a trained policy share."""

import argparse
from pathlib import Path
from typing import Any


def add_policy_flags(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "run", type=Path, metavar="DIR", help="a run, an export, or pretrained/TASK"
    )
    parser.add_argument("--run-seed", type=int, metavar="S", help=f"a training seed ({default})")


def environment_for(header: dict[str, Any], name: str | None) -> tuple[str, dict[str, Any]]:
    """Where to play a stored policy: in `name`, or else in its own task at full fidelity."""
    from jaxrl_assist.storage.folder import PLACEMENT
    from jaxrl_bridges import opensim

    own, stored = header.get("env"), header.get("env_options", {})
    if (name := name or own) is None:
        raise ValueError("this policy's environment has no name: give --env")
    # OpenSim's tasks share the options that shape observations and actions.
    on_opensim = {own, name} <= set(opensim.NAMES)
    dropped = PLACEMENT | {"num_envs", "fidelity"}
    dropped |= opensim.REWARD_OPTIONS if on_opensim else set()
    options = {k: x for k, x in stored.items() if k not in dropped and (name == own or on_opensim)}
    # A checkout serves all its tasks, but may lie elsewhere on this machine.
    same_family = own is not None and name.partition("/")[0] == own.partition("/")[0]
    if same_family and stored.get("path") and Path(stored["path"]).exists():
        options["path"] = stored["path"]
    return name, options

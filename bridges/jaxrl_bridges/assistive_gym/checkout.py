"""Finds the user's copy of Assistive Gym."""

import importlib.util
import os
from pathlib import Path

_HOW = (
    "run `git clone https://github.com/Healthcare-Robotics/assistive-gym` (v1.0, commit fb799c3; "
    "there is nothing to install) and set ASSISTIVE_GYM_PATH to that folder"
)


def find_checkout(path: str | os.PathLike[str] | None = None) -> Path:
    """Find Assistive Gym's source, or raise an error that says how to get it.

    Args:
        path: the checkout. By default ASSISTIVE_GYM_PATH, or else where the package is installed.

    Returns:
        The folder that holds the `assistive_gym` package.
    """
    if not isinstance(path, str | os.PathLike | None):
        raise ValueError(f"path must name the folder of an Assistive Gym checkout, got {path!r}")
    given = path or os.environ.get("ASSISTIVE_GYM_PATH") or _installed()
    if not given:
        raise FileNotFoundError(f"Assistive Gym was not found: {_HOW}")
    folder = Path(given).expanduser().resolve()
    for root in (folder, folder.parent):  # the package's own folder will do too
        if (root / "assistive_gym/envs/agents/agent.py").is_file():
            return root
    raise FileNotFoundError(f"{folder} is not a checkout of Assistive Gym v1.0: {_HOW}")


def _installed() -> str | None:
    spec = importlib.util.find_spec("assistive_gym")
    return os.path.dirname(spec.origin) if spec and spec.origin else None

"""Imports of optional dependencies."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise an error that names the command that installs it.

    Args:
        module: its name.
        extra: the extra of jaxrl-assist that holds it.

    Returns:
        The module.
    """
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed: in the jaxrl-assist checkout, "
            f'run pip install ".[{extra}]"',
            name=error.name,
        ) from error

"""Imports OpenSim without its side effects, and finds osim-rl's model files."""

import contextlib
import ctypes
import functools
import importlib.util
import io
import os
from pathlib import Path
from typing import Any

from jaxrl_bridges.extras import require


def package_folder(name: str) -> Path:
    """Find where a package is installed, without importing it.

    Args:
        name: "opensim", or "osim" for osim-rl.

    Returns:
        Its folder. If it is missing, the ImportError names the install command.
    """
    spec = importlib.util.find_spec(name) or require(name, "opensim").__spec__
    if spec is None or spec.origin is None:
        raise ImportError(f"a folder named {name} hides the package of that name")
    return Path(spec.origin).parent


def model_path(file_name: str) -> Path:
    """Find one of the model files that osim-rl installs.

    Args:
        file_name: such as "arm2dof6musc.osim".

    Returns:
        Its full path.
    """
    path = package_folder("osim") / "models" / file_name
    if not path.is_file():
        raise ImportError(f"this osim-rl has no {file_name}: run pip install osim-rl==2.1.5")
    return path


def import_quietly(name: str) -> Any:
    """Import a module of the `opensim` extra, with nothing printed and `os.environ` unchanged."""
    before = dict(os.environ)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            return require(name, "opensim")
    finally:
        for added in os.environ.keys() - before.keys():
            del os.environ[added]
        os.environ.update(before)


@functools.cache
def opensim() -> Any:
    """The `opensim` module, with its log off and the process's environment variables unchanged."""
    # The Python bindings hold unoptimised copies of Simbody's vector arithmetic, which the linker
    # prefers if they load first. Loading the engine first gives the same results faster.
    engine = package_folder("opensim") / "libosimActuators.so"
    if engine.is_file():
        ctypes.CDLL(str(engine))
    module = import_quietly("opensim")
    module.Logger.setLevelString("off")
    return module

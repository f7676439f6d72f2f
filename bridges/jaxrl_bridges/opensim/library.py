"""Imports OpenSim without its side effects, and finds osim-rl's model files."""

import ctypes
import functools
import importlib.util
import os
from pathlib import Path
from typing import Any

from jaxrl_bridges.extras import require


def package_folder(name: str) -> Path:
    """Where `opensim` or `osim` is installed, without importing it."""
    spec = importlib.util.find_spec(name) or require(name, "opensim").__spec__
    if spec is None or spec.origin is None:
        raise ImportError(f"a folder named {name} hides the package of that name")
    return Path(spec.origin).parent


def model_path(file_name: str) -> Path:
    path = package_folder("osim") / "models" / file_name
    if not path.is_file():
        raise ImportError(f"this osim-rl has no {file_name}: run pip install osim-rl==2.1.5")
    return path


@functools.cache
def opensim() -> Any:
    """The `opensim` module, with its log off and the process's environment variables unchanged."""
    # The Python bindings hold unoptimised copies of Simbody's vector arithmetic, which the linker
    # prefers if they load first. Loading the engine first gives the same bits, sooner.
    engine = package_folder("opensim") / "libosimActuators.so"
    if engine.is_file():
        ctypes.CDLL(str(engine))
    before = dict(os.environ)
    try:
        module = require("opensim", "opensim")
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
    module.Logger.setLevelString("off")
    return module

import importlib.util

import pytest

from jaxrl_bridges.opensim.env import OpenSimEnv


@pytest.fixture(scope="session")
def make():
    """Builds an environment from the last part of its name, or from a Task."""
    if not all(map(importlib.util.find_spec, ("opensim", "osim"))):
        pytest.skip('needs OpenSim and osim-rl: pip install ".[opensim]"')

    def make(task="Prosthetics-v2", **options):
        return OpenSimEnv(f"opensim/{task}" if isinstance(task, str) else task, **options)

    return make

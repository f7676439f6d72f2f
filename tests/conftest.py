import os
import signal

import jax
import pytest
from hypothesis import settings

# Test processes share a GPU, and compare products more closely than its default rounding allows.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
if jax.default_backend() != "cpu":
    jax.config.update("jax_default_matmul_precision", "highest")

# A job that a shell starts in the background ignores Ctrl-C, and so would the processes under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Commands keep their compilation cache out of the user's home."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))

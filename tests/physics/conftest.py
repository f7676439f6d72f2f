import gzip
import importlib.util
from importlib import resources

import pytest

MODELS = resources.files("jaxrl_assist.native.musculoskeletal") / "models"


@pytest.fixture(scope="session")
def needs_opensim():
    if not all(map(importlib.util.find_spec, ("opensim", "osim"))):
        pytest.skip('needs OpenSim and osim-rl: pip install ".[opensim]"')


@pytest.fixture
def model_file(tmp_path):
    """Writes out a shipped model, with the first of each `old` text replaced by its `new`."""

    def write(name="gait14dof22musc_pros_20180507", *changes):
        text = gzip.decompress((MODELS / f"{name}.osim.gz").read_bytes()).decode()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new, 1)
        (path := tmp_path / "model.osim").write_text(text)
        return path

    return write

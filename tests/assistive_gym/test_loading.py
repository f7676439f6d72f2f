"""Names, finding a checkout, and loading code from one. None of this needs upstream."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from jaxrl_bridges.assistive_gym import NAMES, find_checkout
from jaxrl_bridges.assistive_gym.loader import ArmLimits, ModuleLoader


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A folder laid out like a checkout, with none in the environment."""
    monkeypatch.delenv("ASSISTIVE_GYM_PATH", raising=False)
    agents = tmp_path / "assistive_gym/envs/agents"
    agents.mkdir(parents=True)
    (tmp_path / "assistive_gym/__init__.py").write_text("raise RuntimeError('never run')")
    (agents / "agent.py").write_text("import gym, os.path\nimport pybullet as p")
    (agents.parent / "task.py").write_text(
        "from keras.models import load_model\nfrom .agents import agent"
    )
    return tmp_path.resolve()


def test_names_are_registered_without_importing_a_simulator():
    code = (
        "import sys, gymnasium, jaxrl_bridges.assistive_gym as a\n"
        "assert all(name in gymnasium.registry for name in a.NAMES)\n"
        "assert not {'pybullet', 'jax', 'h5py'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(set(NAMES)) == 58


def test_a_checkout_is_the_argument_or_the_variable_or_the_package(tiny, monkeypatch):
    assert find_checkout(tiny) == find_checkout(tiny / "assistive_gym") == tiny
    monkeypatch.syspath_prepend(tiny)
    assert find_checkout() == tiny
    monkeypatch.setenv("ASSISTIVE_GYM_PATH", str(tiny / "elsewhere/deeper"))
    with pytest.raises(FileNotFoundError, match=r"deeper is not a checkout.*git clone"):
        find_checkout()
    assert find_checkout(tiny) == tiny


def test_no_checkout_says_how_to_get_one(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "assistive_gym", None)
    with pytest.raises(FileNotFoundError, match=r"git clone.*ASSISTIVE_GYM_PATH"):
        find_checkout()


def test_loading_is_private_and_writes_nothing(tiny):
    files, modules = set(tiny.rglob("*")), set(sys.modules)
    tasks = [
        ModuleLoader(tiny, engine).load("assistive_gym.envs.task") for engine in ("one", "two")
    ]
    assert [task.agent.p for task in tasks] == ["one", "two"]
    assert (set(tiny.rglob("*")), set(sys.modules)) == (files, modules)


def test_arm_limits_evaluates_a_keras_file(tmp_path):
    h5py = pytest.importorskip("h5py", reason="needs the pybullet extra")
    rng = np.random.default_rng(0)
    layers = {
        "z": (rng.normal(size=(4, 8)), rng.normal(size=8)),
        "a": (rng.normal(size=(8, 1)), rng.normal(size=1)),
    }
    with h5py.File(tmp_path / "model.h5", "w") as file:
        for name, (kernel, bias) in layers.items():
            file[f"model_weights/{name}/{name}/kernel:0"] = kernel
            file[f"model_weights/{name}/{name}/bias:0"] = bias
        file["model_weights"].attrs["layer_names"] = np.array([b"z", b"a"])
    x = rng.normal(size=(50, 4))
    logits = np.tanh(x @ layers["z"][0] + layers["z"][1]) @ layers["a"][0] + layers["a"][1]
    classes = ArmLimits(str(tmp_path / "model.h5")).predict_classes(x)
    assert 0 < classes.mean() < 1
    np.testing.assert_array_equal(classes, 1 / (1 + np.exp(-logits)) > 0.5)


@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("DressingPR2", {}, ImportError, "cloth of the Bullet fork"),
        ("ArmManipulationStretchHuman", {}, ValueError, "broken in Assistive Gym"),
        ("FeedingBaxter", {"fidelity": "quick"}, ValueError, "'reference' or 'fast'"),
        ("FeedingBaxter", {"fidelity": ["fast"]}, ValueError, "'reference' or 'fast'"),
        ("FeedingBaxter", {"path": 0}, ValueError, "must name the folder"),
        ("FeedingBaxter", {"path": "/no/such/folder"}, FileNotFoundError, "git clone"),
    ],
)
def test_what_cannot_run_says_why(name, options, error, message):
    pytest.importorskip("pybullet", reason="needs the pybullet extra")
    with pytest.raises(error, match=message):
        gymnasium.make(f"assistive-gym/{name}-v1", **options)

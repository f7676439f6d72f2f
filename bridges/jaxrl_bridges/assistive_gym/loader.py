"""Runs upstream's source files as private modules.

They get an `__import__` of their own, which returns stubs for the packages that upstream
names but hardly uses, and our engine in place of `pybullet`. So `sys.modules`, the real `pybullet`
and the checkout are never touched, and each environment has its own copy of upstream's classes.
"""

import builtins
import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from jaxrl_bridges.extras import require


class ArmLimits:
    """Upstream's Keras classifier of reachable arm poses: tanh layers, then one sigmoid unit."""

    def __init__(self, path: str) -> None:
        self._path = path

    def predict_classes(self, angles: np.ndarray) -> np.ndarray:
        """(n, 4) shoulder and elbow angles to (n, 1): 1 where a person can hold the pose."""
        *hidden, (kernel, bias) = _read_layers(self._path)
        x = angles.astype(np.float32)
        for hidden_kernel, hidden_bias in hidden:
            x = np.tanh(x @ hidden_kernel + hidden_bias)
        return (x @ kernel + bias > 0).astype(np.int32)


@functools.cache
def _read_layers(path: str) -> list[tuple[np.ndarray, np.ndarray]]:
    with require("h5py", "pybullet").File(path, "r") as file:
        weights = file["model_weights"]
        layers = [weights[name][name] for name in weights.attrs["layer_names"]]
        return [(layer["kernel:0"][()], layer["bias:0"][()]) for layer in layers]


def _base_class(name: str) -> type:
    return type(name, (), {})


_STUBS = {
    "gym": SimpleNamespace(Env=_base_class("Env"), spaces=gymnasium.spaces),
    "gym.utils": SimpleNamespace(
        seeding=SimpleNamespace(np_random=lambda seed: (np.random.RandomState(seed), seed))
    ),
    "keras.models": SimpleNamespace(load_model=ArmLimits),
    "screeninfo": SimpleNamespace(get_monitors=list),
    "ray.rllib.env.multi_agent_env": SimpleNamespace(MultiAgentEnv=_base_class("MultiAgentEnv")),
    "ray.tune.registry": SimpleNamespace(register_env=lambda name, make: None),
    # Only the SMPL-X mesh variants use this, and it imports PyTorch.
    "assistive_gym.envs.agents.human_mesh": SimpleNamespace(HumanMesh=_base_class("HumanMesh")),
}


@functools.cache
def _compile(file: Path) -> CodeType:
    return compile(file.read_bytes(), file, "exec", dont_inherit=True)


class ModuleLoader:
    """One private copy of the modules under `root`, which see `engine` as `pybullet`."""

    def __init__(self, root: Path, engine: object) -> None:
        self._root = root
        self._modules: dict[str, Any] = {**_STUBS, "pybullet": engine}
        self._builtins = {**vars(builtins), "__import__": self._import}

    def load(self, name: str) -> Any:
        """The module `name`. Packages are left empty: their `__init__` only registers names."""
        if name not in self._modules:
            path = self._root.joinpath(*name.split("."))
            module = self._modules[name] = ModuleType(name)
            if not path.is_dir():
                file = path.with_suffix(".py")
                vars(module).update(
                    __builtins__=self._builtins,
                    __file__=str(file),
                    __package__=name.rpartition(".")[0],
                )
                exec(_compile(file), vars(module))
        return self._modules[name]

    def _import(
        self,
        name: str,
        scope: Any = None,
        local_scope: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        if level:
            name = importlib.util.resolve_name("." * level + name, scope["__package__"])
        elif name not in self._modules:
            return builtins.__import__(name, scope, local_scope, fromlist or ())
        module = self.load(name)
        for member in fromlist or ():
            if not hasattr(module, member):
                setattr(module, member, self.load(f"{name}.{member}"))
        return module

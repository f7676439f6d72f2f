"""An agent's whole state as one file, each leaf under the name of its place in the pytree."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.agent import State
from jaxrl_assist.export.numpy_policy import read_archive
from jaxrl_assist.files import write_archive
from jaxrl_assist.storage.folder import FORMAT

# The parts of a state that carry over to another environment.
LEARNED = ("actor/", "critic/", "networks/", "normaliser/", "progress/", "reward_scaler/moments/")


def save_checkpoint(path: Path, state: State, **about: Any) -> None:
    arrays = {_name(at): np.asarray(_raw(x)) for at, x in jax.tree.leaves_with_path(state)}
    write_archive(path, {"format": FORMAT} | about, arrays)


def load_checkpoint(path: Path, like: State) -> tuple[State, dict[str, Any]]:
    """A state with the structure, shapes and types of `like`, and what was saved about it."""
    about, arrays = read_archive(path, FORMAT)
    return _restore(path, arrays, like, ("",)), about


def load_learned(path: Path, state: State) -> State:
    """`state` with the networks, optimisers and normalisers of a checkpoint in place of its own."""
    return _restore(path, read_archive(path, FORMAT)[1], state, LEARNED)


def _restore(path: Path, arrays: dict[str, Any], like: State, parts: tuple[str, ...]) -> State:
    prefixes = tuple(f"state/{part}" for part in parts)

    def restore(at: Any, leaf: Any) -> Any:
        if not _name(at).startswith(prefixes):
            return leaf
        wanted = jax.eval_shape(_raw, leaf) if _is_key(leaf) else leaf
        found = arrays.pop(_name(at), None)
        if found is not None and found.dtype.kind == "V":  # how NumPy stores bfloat16
            found = found.view(wanted.dtype)
        if found is None or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(f"{path} does not fit this agent: {_name(at)} differs")
        return jax.random.wrap_key_data(found, dtype=leaf.dtype) if _is_key(leaf) else found

    state = jax.tree.map_with_path(restore, like)
    if extra := [name for name in arrays if name.startswith(prefixes)]:
        raise ValueError(f"{path} does not fit this agent, which has no {extra[0]}")
    return state


def _name(path: Any) -> str:
    return "state/" + jax.tree_util.keystr(path, simple=True, separator="/")


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf

"""An agent's whole state as one file, each leaf under the name of its place in the pytree."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.agent import State
from jaxrl_algorithms.state import per_run_paths
from jaxrl_assist.export.numpy_policy import read_archive
from jaxrl_assist.files import write_archive
from jaxrl_assist.storage.folder import FORMAT
from jaxrl_assist.storage.migrations import migrate


def save_checkpoint(path: Path, state: State) -> None:
    """Write `state` in place of any file at `path`."""
    arrays = {name: np.asarray(_raw(x)) for name, x in _by_name(state).items()}
    write_archive(path, {"format": FORMAT}, arrays)


def load_checkpoint(path: Path, like: State, space: Any = None) -> State:
    """Read a checkpoint of any format.

    Args:
        like: a state with the structure, shapes and types that the stored one must have.
        space: the environment's observation space, which a migration may need.

    Returns:
        The state.
    """
    about, arrays = read_archive(path, FORMAT)
    return _restore(path, migrate(about["format"], arrays, _by_name(like), space), like)


def load_learned(path: Path, state: State) -> State:
    """`state` with what a checkpoint's run learned, such as its networks, in place of its own."""
    about, arrays = read_archive(path, FORMAT)
    own = tuple(f"state/{part}/" for part in per_run_paths(state))
    return _restore(path, migrate(about["format"], arrays, {}), state, own)


def _restore(path: Path, arrays: dict[str, Any], like: State, skip: tuple[str, ...] = ()) -> State:
    def restore(name: str, leaf: Any) -> Any:
        if f"{name}/".startswith(skip):
            return leaf
        wanted = jax.eval_shape(_raw, leaf) if _is_key(leaf) else leaf
        found = arrays.pop(name, None)
        if found is not None and found.dtype.kind == "V":  # how NumPy stores bfloat16
            found = found.view(wanted.dtype)
        if found is None or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(f"{path} does not fit this agent: {name} differs")
        return jax.random.wrap_key_data(found, dtype=leaf.dtype) if _is_key(leaf) else found

    state = jax.tree.map_with_path(lambda at, leaf: restore(_name(at), leaf), like)
    if extra := [name for name in arrays if not f"{name}/".startswith(skip)]:
        raise ValueError(f"{path} does not fit this agent, which has no {extra[0]}")
    return state


def _by_name(state: State) -> dict[str, Any]:
    return {_name(at): x for at, x in jax.tree.leaves_with_path(state)}


def _name(path: Any) -> str:
    return "state/" + jax.tree_util.keystr(path, simple=True, separator="/")


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _raw(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf

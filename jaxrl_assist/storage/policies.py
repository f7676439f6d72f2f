"""Saving and loading policies."""

import json
from importlib import resources
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxrl_algorithms.policy import Policy
from jaxrl_assist.export.numpy_policy import NumpyPolicy, load
from jaxrl_assist.export.tracing import to_numpy
from jaxrl_assist.files import PathLike, atomic, refuse_existing, write_archive
from jaxrl_assist.storage.folder import POLICY, find_policies, healthy

# The entries of a policy's header that say what it computes.
COMPUTATION = ("format", "observation", "initial_carry", "inputs", "operations", "outputs")


@jax.tree_util.register_pytree_node_class
class StoredPolicy:
    """A policy read from a file and run with JAX. It needs none of the code of its network.

    Its arrays are the leaves of a pytree, so policies of one shape share what is compiled.
    """

    def __init__(self, numpy: NumpyPolicy) -> None:
        self.numpy, self.initial_carry = numpy, numpy.initial_carry
        self._act = jax.jit(self._trace)

    def __call__(self, obs: Any, carry: Any = None) -> tuple[jax.Array, Any]:
        return self._act(obs, carry)

    def tree_flatten(self) -> tuple[list[Any], str]:
        return [self.numpy.arrays], json.dumps({key: self.numpy.graph[key] for key in COMPUTATION})

    @classmethod
    def tree_unflatten(cls, graph: str, children: list[Any]) -> Self:
        return cls(NumpyPolicy(json.loads(graph), *children))

    def _trace(self, obs: Any, carry: Any) -> tuple[jax.Array, Any]:
        inputs, batch = self.numpy.inputs(jnp, obs, carry)
        run = jax.tree_util.Partial(self.numpy.run, jnp)
        for _ in batch:
            run = jax.vmap(run)
        action, *carry = run(inputs)
        return action, carry or None


def write_policy(path: PathLike, policy: Policy | StoredPolicy, **about: Any) -> None:
    """Write a policy's file. `about` goes into its header."""
    numpy = policy.numpy if isinstance(policy, StoredPolicy) else to_numpy(policy)
    write_archive(path, numpy.graph | about, numpy.arrays)


def load_policy(path: PathLike, seed: int | None = None) -> StoredPolicy:
    """Read a stored policy.

    Args:
        path: a run, one seed's folder, an export, a policy's file, or `pretrained/NAME`.
        seed: which of a run's seeds; by default the first that did not diverge.

    Returns:
        A function from `(obs, carry)` to `(action, carry)`, for one observation or a batch.
    """
    return StoredPolicy(load(healthy(find_policies(path, seed))[0]))


def export_policy(policy: Policy | StoredPolicy, out: PathLike) -> Path:
    """Write `policy.npz` and `numpy_policy.py`, which runs it without JAX.

    Args:
        policy: from `run.policy()`, `load_policy` or `ensemble`.
        out: a new folder.

    Returns:
        That folder.
    """
    if not isinstance(policy, Policy | StoredPolicy):
        raise ValueError(f"cannot export {policy!r:.80}: use `run.policy()` or `load_policy(path)`")
    out = refuse_existing(out)
    write_policy(out / POLICY, policy)
    with atomic(out / "numpy_policy.py") as file:
        file.write((resources.files("jaxrl_assist.export") / "numpy_policy.py").read_bytes())
    return out

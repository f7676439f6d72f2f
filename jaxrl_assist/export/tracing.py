"""Writes down any policy as a list of array operations, so that no network is coded twice."""

import inspect
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxrl_algorithms.env import Discrete, shaped_like
from jaxrl_algorithms.policy import Policy
from jaxrl_assist.export.numpy_policy import FORMAT, OPERATIONS, NumpyPolicy
from jaxrl_assist.files import json_value

# Calls whose body stands in for them, and the parameter that holds it.
CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "remat2": "jaxpr",
}


def to_numpy(policy: Policy) -> NumpyPolicy:
    """Trace `policy` for NumPy. Raises ValueError if it uses an operation that NumPy cannot run."""
    obs = shaped_like(policy.behaviour.observation_space)
    traced = jax.make_jaxpr(lambda *args: args[0](*args[1:]))(policy, obs, policy.initial_carry)
    graph = _Graph()
    weights = [graph.constant(x) for x in jax.tree.leaves(policy)]
    carry = [graph.constant(x) for x in jax.tree.leaves(policy.initial_carry)]
    leaves = jax.tree.leaves_with_path(obs)
    inputs = [graph.new_name() for _ in range(len(leaves) + len(carry))]
    header = {
        "format": FORMAT,
        "observation": [([p.key for p in path], x.shape, x.dtype.name) for path, x in leaves],
        "choices": discrete_ranges(policy.behaviour),
        "initial_carry": carry,
        "inputs": inputs,
        "outputs": graph.inline(traced, weights + inputs),
        "operations": graph.operations,
    }
    return NumpyPolicy(json_value(header), graph.arrays)


def discrete_ranges(spaces: Any) -> list[list[int] | None]:
    """The least and greatest value of each leaf of the observation, and then of the action.

    Args:
        spaces: has an `observation_space` and an `action_space`.

    Returns:
        `[least, greatest]` for each `Discrete`, and None for each `Box`.
    """
    leaves = jax.tree.leaves([spaces.observation_space, spaces.action_space])
    return [
        [int(x.start), int(x.start + x.n - 1)] if isinstance(x, Discrete) else None for x in leaves
    ]


class _Graph:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.operations: list[Any] = []
        self._names = 0

    def new_name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def constant(self, value: Any, dtype: Any = None) -> str:
        name = self.new_name()
        self.arrays[name] = np.array(value, dtype)
        return name

    def inline(self, closed: Any, inputs: list[str]) -> list[str]:
        """Append the operations of a jaxpr, and return the names of its results."""
        jaxpr = getattr(closed, "jaxpr", closed)
        constants = [self.constant(x) for x in getattr(closed, "consts", ())]
        names = dict(zip([*jaxpr.constvars, *jaxpr.invars], constants + inputs, strict=True))

        def name_of(atom: Any) -> str:
            literal = isinstance(atom, Literal)
            return self.constant(atom.val, atom.aval.dtype) if literal else names[atom]

        for equation in jaxpr.eqns:
            results = self._append(equation, [name_of(atom) for atom in equation.invars])
            names.update(zip(equation.outvars, results, strict=True))
        return [name_of(atom) for atom in jaxpr.outvars]

    def _append(self, equation: Any, arguments: list[str]) -> list[str]:
        operation, params = equation.primitive.name, equation.params
        if operation in CALLS:
            return self.inline(params[CALLS[operation]], arguments)
        if operation == "iota":
            indices = np.indices(params["shape"], params["dtype"])
            return [self.constant(indices[params["dimension"]])]
        dtypes = {str(atom.aval.dtype) for atom in equation.outvars}
        if operation not in OPERATIONS or "bfloat16" in dtypes or not _plain_windows(params):
            raise ValueError(
                f"this policy cannot be exported: NumPy has no twin of its `{operation}` "
                f"on {', '.join(dtypes)}"
            )
        wanted = inspect.signature(OPERATIONS[operation]).parameters
        settings = {name: value for name, value in params.items() if name in wanted}
        settings |= {name: x.name for name, x in settings.items() if isinstance(x, np.dtype)}
        results = [self.new_name() for _ in equation.outvars]
        self.operations.append((operation, arguments, settings, results))
        return results


def _plain_windows(params: dict[str, Any]) -> bool:
    """Convolutions and pooling are supported with channels last, and no dilation or groups."""
    factors = [x for name, x in params.items() if name.endswith(("_dilation", "_group_count"))]
    if not all(np.all(np.equal(x, 1)) for x in factors):
        return False
    layout = params.get("dimension_numbers")
    if not isinstance(layout, jax.lax.ConvDimensionNumbers):
        return True
    last = len(layout.lhs_spec) - 1
    image = (0, last, *range(1, last))
    return tuple(layout) == (image, (last, last - 1, *range(last - 1)), image)

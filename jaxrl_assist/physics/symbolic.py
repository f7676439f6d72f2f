"""Scalars that record the arithmetic done on them, and the computations that they leave.

The physics is written for one environment, on NumPy arrays of such scalars. A model's matrices are
mostly zeros and ones, and those fold away while recording, as does all that no result needs. What
is left is a flat list of operations, each of which then runs on a whole batch of environments.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

# NumPy's names for the operations that can be recorded.
CONDITIONS = frozenset({"less", "less_equal", "logical_and", "logical_or", "logical_not"})
OPERATIONS = CONDITIONS | {
    *("add", "subtract", "multiply", "divide", "negative", "absolute", "minimum", "maximum"),
    *("sqrt", "exp", "sin", "cos", "arcsin", "arctan2", "where"),
}
COMMUTATIVE = frozenset({"add", "multiply", "logical_and", "logical_or"})
NUMPY_BATCH = 512  # at a time, as every intermediate result is kept

_creation_order = itertools.count()


def _operator(name: str, swap: bool = False) -> Callable[..., Any]:
    def method(*args: Any) -> Any:
        return _elementwise(name, *(args[::-1] if swap else args))

    return method


class Scalar:
    """A number that is known only when the computation runs.

    It takes Python's arithmetic and comparisons, `&`, `|` and `~`, and NumPy's `OPERATIONS`.
    """

    __slots__ = ("args", "operation", "order")

    def __init__(self, operation: str, *args: Any) -> None:
        self.operation, self.args, self.order = operation, args, next(_creation_order)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __and__ = __rand__ = _operator("logical_and")
    __or__ = __ror__ = _operator("logical_or")
    __neg__, __abs__ = _operator("negative"), _operator("absolute")
    __invert__ = _operator("logical_not")

    def __pow__(self, exponent: int) -> Any:
        if not (isinstance(exponent, int) and exponent >= 0):
            raise TypeError(f"only whole powers can be recorded, not {exponent!r}")
        return math.prod([self] * exponent)

    def __bool__(self) -> bool:
        raise TypeError(
            "this number is not known until the computation runs: use `where`, not `if`"
        )

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        name = function.__name__
        if name.startswith("greater"):
            name, args = name.replace("greater", "less"), args[::-1]
        name = {"bitwise_and": "logical_and", "bitwise_or": "logical_or"}.get(name, name)
        if method != "__call__" or options or name not in OPERATIONS:
            return NotImplemented
        return _elementwise(name, *args)


def where(condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen` if `condition` holds and otherwise `other`, for numbers, scalars or their arrays."""
    return _elementwise("where", condition, chosen, other)


def clip(x: Any, low: Any, high: Any) -> Any:
    """The number or scalar `x`, held between `low` and `high`."""
    return np.minimum(np.maximum(x, low), high)


def stack_scalars(values: Sequence[Any]) -> Any:
    """Join scalars into one that stands for them all, so that a formula is compiled only once."""
    if not any(isinstance(x, Scalar) for x in values):
        return _table(np.array(values, float))
    found: list[Any] = [(x.operation, *x.args) if isinstance(x, Scalar) else x for x in values]
    count = len(values)
    match found[0]:  # scalars that already lie side by side need no joining
        case "row", whole, *_ if found == [("row", whole, i, count) for i in range(count)]:
            return whole
        case "input", argument, first, _:
            if found == [("input", argument, i, i + 1) for i in range(first, first + count)]:
                return Scalar("input", argument, first, first + count)
    return Scalar("stack", *values)


def unstack_scalars(x: Any, count: int) -> list[Any]:
    """Split what was computed from the results of `stack_scalars` into its `count` scalars."""
    if _is_constant(x):
        return np.broadcast_to(_constant(x), count).tolist()
    return [Scalar("row", x, index, count) for index in range(count)]


def _table(values: np.ndarray) -> Any:
    if (values == values.flat[0]).all():
        return values.flat[0].item()
    return Scalar("table", *values.tolist())


def _is_constant(x: Any) -> bool:
    return not isinstance(x, Scalar) or x.operation == "table"


def _constant(x: Any) -> Any:
    return np.array(x.args) if isinstance(x, Scalar) else x


def _elementwise(name: str, *args: Any) -> Any:
    if not any(isinstance(x, np.ndarray) for x in args):
        return _record(name, *args)
    boxed = (np.array(x, object) for x in args)
    with np.errstate(all="ignore"):
        return np.frompyfunc(lambda *each: _record(name, *each), len(args), 1)(*boxed)


def _record(name: str, *args: Any) -> Any:
    """The result of an operation, with no new `Scalar` if a constant or an argument will do."""
    if all(map(_is_constant, args)):
        return _table(np.asarray(getattr(np, name)(*map(_constant, args))))
    args = tuple(x.item() if isinstance(x, np.generic) else x for x in args)
    if name in COMMUTATIVE and isinstance(args[0], Scalar) and _is_constant(args[1]):
        args = args[::-1]
    simpler = _simplified(name, *args)
    return Scalar(name, *args) if simpler is None else simpler


def _simplified(name: str, a: Any, b: Any = None, c: Any = None) -> Any:
    """An equal expression with fewer operations, or None. Signs move outward, where they cancel."""
    known = not isinstance(a, Scalar)
    minus_a, minus_b = (
        x.args[0] if isinstance(x, Scalar) and x.operation == "negative" else None for x in (a, b)
    )
    match name:
        case "negative":
            return minus_a
        case "add" | "subtract" if a == 0:
            return b if name == "add" else -b
        case "subtract" if b == 0 or a is b:
            return a if b == 0 else 0.0
        case "add" | "subtract" if minus_b is not None:
            return a - minus_b if name == "add" else a + minus_b
        case "add" | "subtract" if minus_a is not None:
            return b - minus_a if name == "add" else -(minus_a + b)
        case "multiply" | "divide" if a == 0:
            return 0.0
        case "multiply" if known and (a == 1 or a < 0):
            return b if a == 1 else -(-a * b)
        case "multiply" | "divide" if minus_a is not None:
            return -_record(name, minus_a, b)
        case "multiply" | "divide" if minus_b is not None:
            return -_record(name, a, minus_b)
        case "multiply" if _is_constant(a) and b.operation == name and _is_constant(b.args[0]):
            return (a * b.args[0]) * b.args[1]
        case "divide" if _is_constant(b):
            return (1 / b) * a
        case "logical_and" | "logical_or" if known:
            return b if bool(a) == (name == "logical_and") else bool(a)
        case "where" if known or b == c:
            return b if not known or a else c
    return None


class Instruction(NamedTuple):
    """One operation of a computation.

    Attributes:
        operation: one of `OPERATIONS`, or "input", "constant", "stack" or "row".
        args: the places of the instructions whose results it takes.
        detail: an input's argument and rows, a constant's value or values, or a row's index.
    """

    operation: str
    args: tuple[int, ...] = ()
    detail: Any = None


class Computation:
    """A function of one environment's numbers, recorded so that it can run on batches of them.

    Args:
        function: maps pytrees of arrays of scalars to such a pytree.
        examples: a pytree for each of its arguments. Only the shapes of the leaves matter.

    Attributes:
        instructions: each comes after those that it takes.
        results: the place of each number that `function` returns.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self.arguments = [Packing(example) for example in examples]
        inputs = (
            packing.unpack(
                np.array([Scalar("input", index, row, row + 1) for row in range(packing.size)])
            )
            for index, packing in enumerate(self.arguments)
        )
        result = function(*inputs)
        self.result = Packing(result)
        numbers = [x for leaf in jax.tree.leaves(result) for x in np.ravel(leaf)]
        self.instructions, self.results = _schedule(list(map(_as_number, numbers)))

    def __call__(self, *args: Any) -> Any:
        """Run in NumPy and float64, on pytrees whose leaves have a batch axis, or one of 1."""
        rows = [
            np.array(packing.pack(x, np).T, float, order="C")
            for packing, x in zip(self.arguments, args, strict=True)
        ]
        (batch,) = np.broadcast_shapes(*(x.shape[1:] for x in rows))
        rows = [np.broadcast_to(x, (len(x), batch)) for x in rows]
        chunks = (
            [x[:, at : at + NUMPY_BATCH] for x in rows] for at in range(0, batch, NUMPY_BATCH)
        )
        return self.result.unpack(np.hstack([self._run(chunk) for chunk in chunks]).T)

    def _run(self, rows: list[np.ndarray]) -> np.ndarray:
        batch = rows[0].shape[1:]
        values: list[Any] = []
        with np.errstate(all="ignore"):  # as in JAX, and `where` discards most such results
            for operation, places, detail in self.instructions:
                taken = [values[place] for place in places]
                if operation == "input":
                    values.append(rows[detail[0]][slice(*detail[1:])])
                elif operation == "constant":
                    values.append(
                        np.array(detail)[:, None] if isinstance(detail, tuple) else detail
                    )
                elif operation == "stack":
                    values.append(np.vstack([np.broadcast_to(x, (1, *batch)) for x in taken]))
                elif operation == "row":
                    values.append(taken[0][detail])
                else:
                    values.append(getattr(np, operation)(*taken))
        result = np.empty((len(self.results), *batch))
        for row, place in enumerate(self.results):
            result[row] = values[place]
        return result


class Packing:
    """Where the numbers of a pytree like `example` lie in one flat vector of `size` numbers."""

    structure: Any

    def __init__(self, example: Any) -> None:
        leaves, self.structure = jax.tree.flatten(example)
        self.shapes = [np.shape(leaf) for leaf in leaves]
        self.edges = [0, *itertools.accumulate(map(math.prod, self.shapes))]
        self.size = self.edges[-1]

    def pack(self, tree: Any, xp: Any) -> Any:
        """(batch, size), from leaves with a leading batch axis. `xp` is `numpy` or `jax.numpy`."""
        leaves = self.structure.flatten_up_to(tree)
        if (found := [np.shape(leaf)[1:] for leaf in leaves]) != self.shapes:
            raise ValueError(f"after the batch axis, shapes must be {self.shapes}, not {found}")
        flat = zip(leaves, self.shapes, strict=True)
        return xp.concatenate([xp.reshape(x, (len(x), math.prod(s))) for x, s in flat], axis=1)

    def unpack(self, flat: Any) -> Any:
        """The pytree in `flat` (..., size). Its leaves keep the leading axes."""
        spans = zip(itertools.pairwise(self.edges), self.shapes, strict=True)
        leaves = [flat[..., a:b].reshape(flat.shape[:-1] + shape)[()] for (a, b), shape in spans]
        return self.structure.unflatten(leaves)


def _as_number(x: Any) -> Any:
    return where(x, 1.0, 0.0) if isinstance(x, Scalar) and x.operation in CONDITIONS else x


def _schedule(results: list[Any]) -> tuple[list[Instruction], list[int]]:
    """List the operations that `results` need, each only once, and the places of the results."""
    needed, waiting = set(), list(results)
    while waiting:
        if isinstance(x := waiting.pop(), Scalar) and x not in needed:
            needed.add(x)
            waiting += x.args
    listed: dict[Instruction, int] = {}
    places: dict[Scalar, int] = {}

    def place(x: Any) -> int:
        if isinstance(x, Scalar):
            return places[x]
        return listed.setdefault(Instruction("constant", detail=float(x)), len(listed))

    for x in sorted(needed, key=lambda x: x.order):
        if x.operation in ("input", "table"):
            new = Instruction("input" if x.operation == "input" else "constant", detail=x.args)
        elif x.operation == "row":
            new = Instruction("row", (place(x.args[0]),), x.args[1])
        else:
            args = list(map(place, x.args))
            if x.operation == "where" and args[1] == args[2]:
                places[x] = args[1]
                continue
            new = Instruction(
                x.operation, tuple(sorted(args) if x.operation in COMMUTATIVE else args)
            )
        places[x] = listed.setdefault(new, len(listed))
    found = list(map(place, results))
    return list(listed), found

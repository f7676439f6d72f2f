"""What a traced function shows of its networks: how large they are, and which are fitted apart.

Tuning reads this from the function that will run, so it holds for users' networks and variants.
"""

import math
from collections.abc import Iterator
from typing import Any

from jax.extend.core import Literal, jaxprs_in_params

PRODUCTS = ("dot_general", "conv_general_dilated", "arranged_product")
LOOPS = ("scan", "while")
FINE_GRAIN = 2**15  # numbers in a matrix, up to which it is too small to share among threads
KERNEL_COST = 2e4  # of starting a product, in multiplications
THREAD_COST = 2e7  # multiplications that a loop needs to be worth a thread


def grain(jaxpr: Any) -> str | None:
    """The size of the kernels that a function repeats, which `parallel.jit` takes.

    Returns:
        "fine" if all its matrices are small; otherwise None if it fits its networks in loops of
        their own, and "coarse" if they share a loop.
    """
    sizes = [
        x.aval.size
        for product, _, in_loop in _products(jaxpr.eqns)
        if in_loop
        for x in (*product.invars, *product.outvars)
    ]
    if max(sizes, default=0) <= FINE_GRAIN:
        return "fine"
    return None if stage_numbers(jaxpr)[1] > 1 else "coarse"


def stage_numbers(jaxpr: Any) -> tuple[list[int], int]:
    """Sort a function's equations into stages, around its independent long computations.

    Those are the long ones on which no other long one depends, such as the fitting of each network.
    With n of them, stage 0 holds what several need, stages 1 to n hold one each with what only
    it needs, and stage n + 1 holds what needs several. Stages 1 to n can run at the same time.

    Returns:
        Each equation's stage, and n.
    """
    equations = jaxpr.eqns
    source = {x: i for i, equation in enumerate(equations) for x in equation.outvars}
    parents = [{source[x] for x in variables(e.invars) if x in source} for e in equations]
    needed_by: list[set[int]] = [set() for _ in equations]
    count = 0
    for i in reversed(range(len(equations))):
        if not needed_by[i] and _work(equations[i]) >= THREAD_COST:
            count += 1
            needed_by[i] = {count}
        for parent in parents[i]:
            needed_by[parent] |= needed_by[i]
    numbers: list[int] = []
    for users, inputs in zip(needed_by, parents, strict=True):
        stages = users or {numbers[parent] for parent in inputs} - {0} or {0}
        numbers.append(min(stages) if len(stages) == 1 else 0 if users else count + 1)
    return numbers, count


def variables(atoms: Any) -> list[Any]:
    """Those of a jaxpr's `atoms` that are not literal numbers."""
    return [x for x in atoms if not isinstance(x, Literal)]


def _work(equation: Any) -> float:
    """Roughly how many multiplications an equation costs. A `while` counts as one pass."""
    return sum(
        repeats * (KERNEL_COST + math.prod(x.aval.size for x in (*e.invars, *e.outvars)) ** 0.5)
        for e, repeats, _ in _products([equation])
    )


def _products(equations: Any, repeats: int = 1, in_loop: bool = False) -> Iterator[Any]:
    """Each matrix product at any depth, with how often it runs and whether a loop holds it."""
    for equation in equations:
        name, params = equation.primitive.name, equation.params
        if name in PRODUCTS:
            yield equation, repeats, in_loop
        for inner in jaxprs_in_params(params):
            length = params["length"] if name == "scan" else 1
            yield from _products(inner.eqns, repeats * length, in_loop or name in LOOPS)

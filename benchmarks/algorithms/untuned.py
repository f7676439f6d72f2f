"""Each piece of tuning, with the plain code that stands in for it when it is measured."""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock


def _threefry(key: Any, impl: Any) -> Any:
    import jax

    return jax.random.wrap_key_data(jax.random.key_data(key)[..., -2:], impl="threefry2x32")


def _split(key: Any, size: int) -> Any:
    import jax

    keys = jax.random.split(key, 1 + 2 * size)
    return keys[0], keys[1 : 1 + size], keys[1 + size :]


def _randint(key: Any, bound: Any, count: int) -> Any:
    import jax

    return jax.random.randint(key, (count,), 0, bound)


def _sorted_shuffle(key: Any, rows: int, epochs: int, minibatches: int) -> Any:
    import jax

    order = jax.vmap(lambda key: jax.random.permutation(key, rows))(jax.random.split(key, epochs))
    return order.reshape(epochs * minibatches, -1)


def _scan(*args: Any) -> Any:
    from jaxrl_algorithms.tuning.recurrence import scan_recurrence

    return scan_recurrence(*args)[1][2]


def _scan_unpacked(body: Callable[..., Any], carry: Any, length: int) -> Any:
    import jax

    return jax.lax.scan(lambda carry, _: body(carry), carry, length=length)


def _plain_product(*args: Any) -> Any:
    from jaxrl_algorithms.tuning import products

    return products._plain(*args)


def _never(*_: Any) -> bool:
    return False


def _in(modules: str, name: str, plain: Callable[..., Any]) -> dict[str, Any]:
    return {f"{module}.{name}": plain for module in modules.split()}


# For each piece, what replaces which names in jaxrl_algorithms.
PIECES: dict[str, dict[str, Any]] = {
    "options": {"tuning.parallel._offered": _never},
    "grain": {"tuning.dataflow.grain": lambda _: None},
    "overlap": {"tuning.overlap.can_overlap": _never},
    "products": {"tuning.products._arranged": _plain_product},
    "bfloat16": {"tuning.products._cpu_has_bfloat16": _never},
    "keys": {"tuning.keys._rewrapped": _threefry}
    | _in("task off_policy.base", "split_by_counting", _split)
    | _in("off_policy.base tuning.keys", "random_below", _randint),
    "shuffle": _in(
        "on_policy.ppo on_policy.ppg on_policy.recurrent_ppo", "shuffled", _sorted_shuffle
    ),
    "recurrence": {"networks.recurrent.unroll": _scan},
    "packing": {"off_policy.base.scan_packed": _scan_unpacked},
    "flat-adam": {"optimise.optax.flatten": lambda transform: transform},
}


def replaced(names: dict[str, Any]) -> contextlib.ExitStack:
    """Replace `names` in jaxrl_algorithms, until the context that is returned ends."""
    stack = contextlib.ExitStack()
    for name, replacement in names.items():
        stack.enter_context(mock.patch(f"jaxrl_algorithms.{name}", replacement))
    return stack

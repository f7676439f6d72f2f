"""Other libraries' JAX environments as tasks. Each module has `names()` and `make`."""

from collections.abc import Callable
from typing import Any


def construct(make: Callable[..., Any], name: str, options: dict[str, Any]) -> Any:
    """`make(name, **options)`, with a ValueError for an option that it does not take."""
    try:
        return make(name, **options)
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        raise ValueError(f"{name} does not take these options: {error}") from error

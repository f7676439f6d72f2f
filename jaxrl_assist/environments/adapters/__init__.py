"""Other libraries' JAX environments as tasks. Each module has `names()` and `make`."""

import difflib
from collections.abc import Callable, Sequence
from typing import Any


def check_name(library: str, name: str, names: Sequence[str]) -> None:
    """Raise a ValueError that offers the nearest of `names`, unless `name` is one of them."""
    if name not in names:
        offer = difflib.get_close_matches(name, names) or names
        raise ValueError(f"{library} has no environment {name!r}: try {', '.join(offer)}")


def construct(make: Callable[..., Any], name: str, options: dict[str, Any]) -> Any:
    """`make(name, **options)`, with a ValueError for an option that it does not take."""
    try:
        return make(name, **options)
    except TypeError as error:
        if "unexpected keyword" not in str(error):
            raise
        raise ValueError(f"{name} does not take these options: {error}") from error

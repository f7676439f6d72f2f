"""A command's result as JSON or as aligned columns."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

BLOCK_ROWS = 1000  # rows held in memory at once, where a table is printed as it is made


def formatted(result: Any, as_json: bool) -> Iterator[str]:
    """The text of a dictionary or of a table's rows, in pieces.

    Rows that are not a list are never all in memory, and their numbers keep four decimals.
    """
    if isinstance(result, Mapping | list) and as_json:
        yield json.dumps(_plain(result)) + "\n"
    elif isinstance(result, Mapping):
        lines = []
        for name, value in _plain(result).items():
            parts = value.items() if isinstance(value, dict) else [("", value)]
            lines += [[f"{name} {key}".strip(), _cell(part)] for key, part in parts]
        yield from _aligned([lines])
    elif isinstance(result, list):
        yield from _aligned(_with_header([_plain(result)], _cell))
    else:
        rows = iter(result)
        blocks = iter(lambda: _plain(list(itertools.islice(rows, BLOCK_ROWS))), [])
        if as_json:
            yield "["
            yield from (", " * bool(i) + json.dumps(block)[1:-1] for i, block in enumerate(blocks))
            yield "]\n"
        else:
            yield from _aligned(_with_header(blocks, _exact_cell))


def _plain(value: Any) -> Any:
    """`value` in JSON's types; NaN and infinity, which JSON lacks, become null."""
    from jaxrl_assist.files import json_text  # here, so that `--help` does not wait for NumPy

    return json.loads(json_text(value), parse_constant=lambda name: None)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_cell, value)) if len(value) <= 32 else f"({len(value)} values)"
    if isinstance(value, dict):
        return ", ".join(f"{key} {_cell(item)}" for key, item in value.items())
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"
    return "-" if value is None else str(value)


def _exact_cell(value: Any) -> str:
    """Format a cell with four decimals, which keeps the fraction of a Unix timestamp."""
    return f"{round(value, 4):.14g}" if isinstance(value, float) else _cell(value)


def _with_header(blocks: Iterable[list[Any]], cell: Callable[[Any], str]) -> Iterator[list[Any]]:
    for index, rows in enumerate(blocks):
        names = list(dict.fromkeys(name for row in rows for name in row))
        yield [names] * (not index) + [[cell(row.get(name)) for name in names] for row in rows]


def _aligned(blocks: Iterable[list[list[str]]]) -> Iterator[str]:
    """Lines of columns, which widen where a later block needs it."""
    widths: list[int] = []
    for lines in blocks:
        needed = [max(map(len, column)) for column in zip(*lines, strict=True)]
        widths = list(map(max, needed, widths or needed))
        yield from ("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)

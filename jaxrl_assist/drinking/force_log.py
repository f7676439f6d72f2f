"""Reads a CSV log of time and force, as loggers and spreadsheets save it. Imports no JAX."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxrl_assist.files import PathLike

MAX_BYTES = 2**27
TITLE_LINES = 200
DELIMITERS = ",;\t| "
UNITS = {"time": ("s", "sec", "secs", "second", "seconds"), "force": ("n", "newton", "newtons")}
MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-"}

_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?|inf(?:inity)?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class ForceLog(NamedTuple):
    time: np.ndarray  # (samples,) seconds, never decreasing
    force: np.ndarray  # (samples,) newtons; NaN where the reading is missing


class _Sample(NamedTuple):
    line: int
    time: str
    force: str


def read_force_log(path: PathLike, decimal: str | None = None) -> ForceLog:
    """Read the columns named time and force. `decimal` is "." or ",", if the file leaves it open.

    Whatever could be read in two ways raises a ValueError that names the line.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", got {decimal!r}')
    with Path(path).open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"a log may hold {MAX_BYTES >> 20} MB: split it")
        # Only titles and notes can hold other characters than ASCII, and they are not read.
        return _parse(data.decode("utf-8-sig", errors="replace"), decimal)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _parse(text: str, decimal: str | None) -> ForceLog:
    if "\0" in text:
        raise ValueError("this is UTF-16 or not text: save it as CSV in UTF-8")
    lines = io.StringIO(text, newline=None).readlines()
    header_line, delimiter, header = _find_header(lines)
    samples = list(_samples(lines, header_line, delimiter, header))
    if not samples:
        raise ValueError("no samples follow the header")
    _check_decimal_mark(samples, delimiter, decimal)
    time = np.array([float(sample.time.replace(",", ".")) for sample in samples])
    force = np.array([float(sample.force.replace(",", ".")) for sample in samples])
    if not (known := np.isfinite(time)).all():
        raise ValueError(f"line {samples[known.argmin()].line}: the time is missing or infinite")
    if (back := np.diff(time, prepend=time[0]) < 0).any():
        sample = samples[back.argmax()]
        raise ValueError(f"line {sample.line}: time runs backwards, to {sample.time}")
    return ForceLog(time, force)


def _words(cell: str) -> list[str]:
    return re.findall(r"[^\W_]+|\ufffd", cell.casefold())


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The line number, the delimiter and the cells of the row that names both columns."""
    failure = None
    for number, line in enumerate(lines[:TITLE_LINES], 1):
        for delimiter in DELIMITERS:
            cells = next(_reader([line], delimiter), [])
            if not set(UNITS) <= {word for cell in cells for word in _words(cell)[:1]}:
                continue
            try:
                for name in UNITS:
                    _column(cells, name)
            except ValueError as error:
                failure = failure or f"line {number}: {error}"
                continue
            # A title such as "Time and force" has no numbers in columns under it.
            if delimiter != " " or _holds_numbers(lines[number : number + 1], len(cells)):
                return number, delimiter, cells
    raise ValueError(failure or "no header row names the columns time and force")


def _holds_numbers(lines: list[str], count: int) -> bool:
    cells = "".join(lines).split()
    return len(cells) == count and any(map(_NUMBER.fullmatch, cells))


def _reader(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _column(header: list[str], name: str) -> int:
    """The index of the column `name`, whose title may add the right unit and nothing else."""
    titles = {i: _words(cell) for i, cell in enumerate(header) if _words(cell)[:1] == [name]}
    accepted = [[], *([*link, unit] for link in ([], ["in"]) for unit in UNITS[name])]
    found = [i for i, words in titles.items() if words[1:] in accepted]
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {name}: keep one")
    if not found:
        raise _wrong_unit(name, header[min(titles)])
    return found[0]


def _wrong_unit(name: str, cell: str) -> ValueError:
    return ValueError(f"{cell.strip()!r} is not {name} in {UNITS[name][-1]}: convert and rename it")


def _samples(
    lines: list[str], header_line: int, delimiter: str, header: list[str]
) -> Iterator[_Sample]:
    columns = {name: _column(header, name) for name in UNITS}
    width = max(i for i, cell in enumerate(header) if cell.strip()) + 1
    # Line by line, so that a stray quotation mark in a note cannot swallow the samples after it.
    for number, line in enumerate(lines[header_line:], header_line + 1):
        cells = [cell.strip() for cell in next(_reader([line], delimiter), [])]
        # A comment needs its space: "#DIV/0!" and "#####" are cells that went wrong.
        if not any(cells) or cells[0].startswith("# "):
            continue
        if any(cells[width:]):
            raise ValueError(
                f"line {number} has more cells than the header: "
                "decimal commas need semicolons or tabs between the columns"
            )
        cells += [""] * (width - len(cells))
        picked = {name: cells[index] for name, index in columns.items()}
        words = {name: " ".join(_words(cell)) for name, cell in picked.items()}
        if any(words.values()) and all(x in ("", name, *UNITS[name]) for name, x in words.items()):
            continue  # a row of units, or the header again
        yield _Sample(number, *(_numeral(cell, name, number) for name, cell in picked.items()))


def _numeral(cell: str, name: str, line: int) -> str:
    """`cell` without its unit, in a form that `float` takes once its decimal mark is a point."""
    text = cell.casefold().replace("\N{MINUS SIGN}", "-")
    if text in MISSING:
        return str(math.nan)
    text = text.removesuffix(UNITS[name][0]).rstrip()
    if not _NUMBER.fullmatch(text):
        raise ValueError(
            f"line {line}: {name} {cell!r} is not a plain number of {UNITS[name][-1]}, "
            "such as -1234.5 or 0,25, with no thousands separator"
        )
    return text


def _check_decimal_mark(samples: list[_Sample], delimiter: str, decimal: str | None) -> None:
    """Raise unless every point or comma in the numbers is surely the same decimal mark."""
    cells = [(line, cell) for line, time, force in samples for cell in (time, force)]
    marked = {mark: [(line, cell) for line, cell in cells if mark in cell] for mark in ".,"}
    if decimal is None:
        sure = [m for m in ".," if not all(_MAYBE_THOUSANDS.fullmatch(c) for _, c in marked[m])]
        usual = "," if delimiter == ";" else "."
        decimal = max(sure, key=lambda mark: len(marked[mark]), default=usual)
    if strays := marked["," if decimal == "." else "."]:
        line, cell = strays[0]
        if marked[decimal]:
            raise ValueError(f"line {line}: {cell!r} mixes decimal marks, or groups thousands")
        raise ValueError(
            f"line {line}: {cell!r} does not fit the decimal mark {decimal!r}: "
            "pass --decimal, or save the log without thousands separators"
        )

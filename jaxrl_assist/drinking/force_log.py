"""Reads a CSV log of time and force, as loggers and spreadsheets save it. Imports no JAX."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxrl_assist.files import PathLike, read_at_most

MAX_BYTES = 2**27
TITLE_LINES = 200
DELIMITERS = ",;\t| "
UNITS = {"time": ("s", "sec", "secs", "second", "seconds"), "force": ("n", "newton", "newtons")}
MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-"}

_NUMBER = re.compile(r"[+-]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?|inf(?:inity)?)")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SPLIT_NUMBER = re.compile(r"[+\N{MINUS SIGN}-]?\d*,\d+(?:e[+-]?\d+)?\s*[sn]?", re.IGNORECASE)
# A comment needs its space: "#DIV/0!" and "#####" are cells that went wrong.
_COMMENT = re.compile(r'\s*"?#(?: |$)')
# What may stand around a name or a unit is listed, since any other sign may be a unit: %, ° or '.
_UNIT = {
    name: rf"[(\[{{<]?\s*(?:in[\s_]+)?(?:{'|'.join(units)})\.?\s*[)\]}}>]?"
    for name, units in UNITS.items()
}
_TITLE = {
    name: rf"""[#\s\ufeff]*(["']?){name}(?:[\s_/:.,-]*{unit})?\1[\s:]*"""
    for name, unit in _UNIT.items()
}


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
    try:
        # Only titles and notes can hold other characters than ASCII, and they are not read.
        return _parse(read_at_most(path, MAX_BYTES).decode("utf-8-sig", errors="replace"), decimal)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _parse(text: str, decimal: str | None) -> ForceLog:
    if "\0" in text:
        raise ValueError("this is UTF-16 or not text: save it as CSV in UTF-8")
    lines = io.StringIO(text, newline=None).readlines()
    header_line, delimiter, header = _find_header(lines)
    samples = list(_samples(lines, header_line, delimiter, header, decimal))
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
    failure = doubt = None
    for number, line in enumerate(lines[:TITLE_LINES], 1):
        for delimiter in DELIMITERS:
            cells = _cells(line, delimiter)
            if not set(UNITS) <= {word for cell in cells for word in _words(cell)[:1]}:
                continue
            try:
                for name in UNITS:
                    _column(cells, name)
            except ValueError as error:
                failure = failure or f"line {number}: {error}"
                continue
            if delimiter != " ":
                return number, delimiter, cells
            below = _cells(next(filter(str.strip, itertools.islice(lines, number, None)), ""), " ")
            if cells[0] == "#" and len(below) < len(cells):
                del cells[0]  # NumPy's mark of a header, and not a column of row numbers
            # A title such as "Time and force" has no numbers in columns under it.
            if len(below) == len(cells) and any(map(_NUMBER.fullmatch, below)):
                return number, delimiter, cells
            doubt = (
                f"line {number} is no header row: between spaces, "
                f"each of its {len(cells)} words needs a value in the next row"
            )
    raise ValueError(failure or doubt or "no header row names the columns time and force")


def _cells(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    rows = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(rows, [])]


def _column(header: list[str], name: str) -> int:
    """The index of the column `name`, whose title may add the right unit and nothing else."""
    named = [i for i, cell in enumerate(header) if _words(cell)[:1] == [name]]
    found = [i for i in named if re.fullmatch(_TITLE[name], header[i].casefold())]
    if len(found) > 1:
        raise ValueError(f"{len(found)} columns are named {name}: keep one")
    if not found:
        raise ValueError(_wrong_unit(name, header[named[0]]))
    return found[0]


def _wrong_unit(name: str, cell: str) -> str:
    return f"{cell!r} is not {name} in {UNITS[name][-1]}: convert and rename it"


def _samples(
    lines: list[str], header_line: int, delimiter: str, header: list[str], decimal: str | None
) -> Iterator[_Sample]:
    columns = {name: _column(header, name) for name in UNITS}
    width = max(i for i, cell in enumerate(header) if cell) + 1
    first, last = sorted(columns.values())
    # Line by line, so that a stray quotation mark in a note cannot swallow the samples after it.
    for number, line in enumerate(lines[header_line:], header_line + 1):
        if not any(cells := _cells(line, delimiter)):
            continue
        if _COMMENT.match(line):
            if first and len(cells) == len(header) and _NUMBER.fullmatch(cells[columns["time"]]):
                raise ValueError(f"line {number} may be a comment or a sample: remove it or its #")
            continue
        if delimiter == " " and len(cells) != len(header):
            raise ValueError(
                f"line {number} has {len(cells)} cells and the header {len(header)}: "
                "between spaces every column needs one value, so write nan for a missing one"
            )
        # A decimal comma can push an empty cell past the header, and leave no other trace.
        spare = delimiter == "," and decimal != "." and len(cells) > len(header)
        pairs = map(",".join, itertools.pairwise(cells[: last + 2]))
        if any(cells[width:]) or (spare and any(map(_SPLIT_NUMBER.fullmatch, pairs))):
            raise ValueError(
                f"line {number} has more cells than the header: "
                "decimal commas need semicolons or tabs between the columns"
                + ("" if any(cells[width:]) else "; if there are none, pass --decimal .")
            )
        cells += [""] * (width - len(cells))
        picked = {name: cells[index] for name, index in columns.items()}
        if not _holds_labels(picked, number):
            yield _Sample(number, *(_numeral(cell, name, number) for name, cell in picked.items()))


def _holds_labels(picked: dict[str, str], line: int) -> bool:
    """Whether this is a row of units, or the header again. Raises if it names a wrong unit."""
    if any(map(_NUMBER.fullmatch, picked.values())):
        return False
    filled = {name: cell for name, cell in picked.items() if cell}
    wrong = [
        name
        for name, cell in filled.items()
        if not re.fullmatch(f"{_TITLE[name]}|{_UNIT[name]}", cell.casefold())
    ]
    if len(wrong) == len(filled):
        return False
    if wrong:
        raise ValueError(f"line {line}: {_wrong_unit(wrong[0], filled[wrong[0]])}")
    return True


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

"""Splits a gait file into named columns, as trackers, OpenSim and spreadsheets save them."""

import csv
import io
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MAX_BYTES = 2**26
TITLE_LINES = 200
DELIMITERS = "\t,;| "
MISSING = {"", "-", "na", "n/a", "none", "null", "#n/a", "#div/0!", "#num!", "#ref!", "#value!"}


def words(text: str) -> list[str]:
    """The words of left_hip_x, LHipX or "Left hip (x)", in lower case."""
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text)]


@dataclass(frozen=True)
class Table:
    preamble: str  # all that stands above the names
    names: list[str]
    rows: list[list[str]]
    lines: list[int]  # where each row is in the file

    def column(self, what: str, meaning: Callable[[str], str | None]) -> np.ndarray | None:
        """(rows,) from the one column whose name has the meaning `what`, if there is one."""
        found = [index for index, name in enumerate(self.names) if meaning(name) == what]
        if len(found) > 1:
            names = " and ".join(repr(self.names[index]) for index in found[:2])
            raise ValueError(f"the columns {names} both hold {what}: keep one")
        return self._numbers(found[0]) if found else None

    def _numbers(self, column: int) -> np.ndarray:
        """What is missing is NaN. The decimal mark is a point or a comma."""
        cells = [row[column] for row in self.rows]
        pointed = next((cell for cell in cells if "." in cell), None)
        values = []
        for line, cell in zip(self.lines, cells, strict=True):
            try:
                text = cell.replace("\N{MINUS SIGN}", "-")
                text = text if pointed else text.replace(",", ".")
                values.append(math.nan if cell.casefold() in MISSING else float(text))
            except ValueError:
                mixed = "," in cell and pointed
                why = f"mixes decimal marks with {pointed!r}" if mixed else "is not a plain number"
                raise ValueError(f"line {line}: {self.names[column]} {cell!r} {why}") from None
        return np.array(values)


def read_table(path: str | os.PathLike[str], is_header: Callable[[list[str]], bool]) -> Table:
    """The rows under the first line whose cells pass `is_header`."""
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES >> 20} MB: a few strides are enough")
    # Only titles and notes can hold other characters than ASCII, and they are not read.
    text = data.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is UTF-16, a workbook or not text: save it as CSV in UTF-8")
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, names = _find_header(lines, is_header)
    width = max(index for index, name in enumerate(names) if name) + 1
    rows, numbers = [], []
    for number, line in enumerate(lines[start:], start + 1):
        cells = _split(line, delimiter)
        comment = line.lstrip().startswith("#") and cells[0].casefold() not in MISSING
        # A row with no digit is blank, or holds units or a remark.
        if comment or not re.search(r"\d", line) or cells == names:
            continue
        if any(cells[width:]):
            raise ValueError(
                f"line {number} has more cells than the header: "
                "decimal commas need semicolons or tabs between the columns"
            )
        if delimiter == " " and len(cells) < width:
            raise ValueError(f"line {number} has {len(cells)} cells, and the header {width}")
        rows.append(cells + [""] * (width - len(cells)))
        numbers.append(number)
    if not rows:
        raise ValueError("no frames follow the header")
    return Table("".join(lines[:start]), names[:width], rows, numbers)


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        return line.split()
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise ValueError(f"it is not a table: {error}") from None
    return [cell.strip() for cell in cells]


def _find_header(
    lines: list[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str, list[str]]:
    """How many lines the header ends after, the delimiter, and the names."""
    for index, line in enumerate(lines[:TITLE_LINES]):
        for delimiter in DELIMITERS:
            names = _split(line.removeprefix("#"), delimiter)
            if index and names.count("x") + names.count("X") > 1:
                names = _under(_split(lines[index - 1], delimiter), names)
            if is_header(names):
                return index + 1, delimiter, names
    raise ValueError(
        "no header names keypoints such as left_hip_x, left_knee_y and right_ankle_x "
        "(numbered ones need renaming), or angles such as hip_flexion_l and knee_angle_r"
    )


def _under(parts: list[str], axes: list[str]) -> list[str]:
    """Join a row of body parts, as DeepLabCut writes it or with merged cells, to the next."""
    names, part = [], ""
    for index, axis in enumerate(axes):
        part = "".join(parts[index : index + 1]) or part
        names.append(f"{part} {axis}" if axis else "")
    return names

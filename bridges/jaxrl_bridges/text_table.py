"""Reads a table from a text file, as loggers, trackers, OpenSim and spreadsheets save it.

Force logs, gait files and metrics all go through `read_table`. Its errors are ValueErrors that
name the line, and to which the caller adds the file's name.
"""

import csv
import itertools
import math
import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator

import ftfy
import numpy as np

MAX_BYTES = 2**27
MAX_TITLE_LINES = 200
BLOCK_CELLS = 10_000  # the most cells that are Python objects at one time
DELIMITERS = "\t;|, "  # those that are rare within a title come first
MISSING = {"", "-", "na", "n/a", "nan", "-nan", "none", "null"}
MISSING |= {"#n/a", "#div/0!", "#num!", "#ref!", "#value!"}

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
_STARTS_WITH_DIGIT = re.compile(r"[+\N{MINUS SIGN}-]?[.,]?\d")
# Spreadsheets write #N/A, #DIV/0! or ##### in a cell that went wrong, which is no comment.
_COMMENT = re.compile(r'\s*"?#(?!##+[^ #]|N/A|[A-Z/0]+[!?])', re.IGNORECASE)
# These two search a column that has one cell on each line. 1.250 could be a grouped 1250.
_DECIMAL = r"(?m)^[+\N{MINUS SIGN}-]?\d*([.,])\d+(?:[eE][+-]?\d+)? ?[a-zA-Z]*$"
_NOT_GROUPED = r"(?m)^(?!\W?[1-9]\d{0,2}[.,]\d{3} ?[a-zA-Z]*$)" + _DECIMAL.removeprefix("(?m)^")


def words(text: str) -> list[str]:
    """The words of left_hip_x, LHipX or "Left hip (x)", in lower case."""
    return [word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text)]


class TextTable:
    """The cells under a header. They are kept as text, in about as much memory as their file.

    Attributes:
        preamble: the text from the top of the file to the end of the header.
        names: the title of each column. With no header, the columns are named "1", "2" and so on.
        lines: (rows,), the line number of each row.
        remarks: the line number and the cells of each row that is no data, because it is a
            comment or holds no number, as a row of units does.
    """

    def __init__(self, preamble: str, names: list[str], delimiter: str, decimal: str | None):
        self.preamble = preamble
        self.names = names[: max(index for index, name in enumerate(names) if name) + 1]
        self.lines = array("I")
        self.remarks: list[tuple[int, list[str]]] = []
        self._header, self._delimiter, self._decimal = names, delimiter, decimal
        self._blocks: list[list[str]] = [[] for _ in self.names]  # of each column, joined by "\n"
        self._spare_cell_line = 0

    def cells(self, column: int) -> Iterator[str]:
        """The text of each row's cell in the column of this index."""
        return (cell for block in self._blocks[column] for cell in block.split("\n"))

    def numbers(self, column: int, unit: str = "") -> np.ndarray:
        """(rows,) floats, NaN where a cell is missing. A cell may end in `unit`."""
        mark = self._decimal_mark(column)
        other = "," if mark == "." else "."
        values = np.empty(len(self.lines))
        for row, cell in enumerate(self.cells(column)):
            text = cell.removesuffix(unit).casefold().replace("\N{MINUS SIGN}", "-")
            try:
                if other in text or "_" in text:
                    raise ValueError
                values[row] = math.nan if text in MISSING else float(text.replace(",", "."))
            except ValueError:
                why = "is not a plain number, such as -1234.5 or 0,25"
                if other in text:
                    why = f"does not fit the decimal mark {mark!r}: it may group thousands"
                    why += ", or need --decimal" * (self._decimal is None)
                where = f"line {self.lines[row]}: {self.names[column]}"
                raise ValueError(f"{where} {cell!r} {why}") from None
        return values

    def column(self, what: str, meaning: Callable[[str], str | None]) -> np.ndarray | None:
        """The numbers of the one column for which `meaning(title) == what`, if there is one."""
        found = [index for index, name in enumerate(self.names) if meaning(name) == what]
        if len(found) > 1:
            names = " and ".join(repr(self.names[index]) for index in found[:2])
            raise ValueError(f"the columns {names} both hold {what}: keep one")
        return self.numbers(found[0]) if found else None

    def _decimal_mark(self, column: int) -> str:
        """The mark that this column shows beyond doubt, or else the one that the others show."""
        if self._decimal in (".", ","):
            return self._decimal
        pattern = _DECIMAL if self._decimal else _NOT_GROUPED
        for block in itertools.chain(self._blocks[column], *self._blocks):
            if found := re.search(pattern, block):
                return found[1]
        if self._spare_cell_line and not self._decimal:
            raise ValueError(f"{_too_wide(self._spare_cell_line)}; if there are none, --decimal .")
        return "," if self._delimiter == ";" else "."

    def _fill(self, lines: Iterable[tuple[int, str]]) -> None:
        rows = self._rows(lines)
        while block := list(itertools.islice(rows, 1 + BLOCK_CELLS // len(self.names))):
            for blocks, cells in zip(self._blocks, zip(*block, strict=True), strict=True):
                blocks.append("\n".join(cells))

    def _rows(self, lines: Iterable[tuple[int, str]]) -> Iterator[list[str]]:
        width, in_quotes = len(self.names), False
        for number, line in lines:
            cells = _split(line, self._delimiter)
            if not any(cells) or cells == self._header:
                continue
            odd_quotes = line.count('"') % 2 == 1
            if not _is_data(line, cells):
                if not in_quotes:  # or else it is the rest of a note that has a line break
                    self.remarks.append((number, cells + [""] * (width - len(cells))))
                in_quotes = in_quotes and not odd_quotes
                continue
            in_quotes = odd_quotes
            if self._delimiter == " " and len(cells) != width:
                raise ValueError(
                    f"line {number} has {len(cells)} cells and the header {width}: "
                    "between spaces every column needs one value, so write nan for a missing one"
                )
            if any(cells[width:]):
                raise ValueError(_too_wide(number))
            # A decimal comma can push an empty cell past the header, and leave no other trace.
            if self._delimiter == "," and len(cells) > len(self._header):
                self._spare_cell_line = self._spare_cell_line or number
            self.lines.append(number)
            yield cells[:width] + [""] * (width - len(cells))


def read_table(
    path: str | os.PathLike[str],
    is_header: Callable[[list[str]], bool],
    no_header: str,
    decimal: str | None = None,
) -> TextTable:
    """Read a table whose cells are set apart by tabs, semicolons, bars, commas or spaces.

    Args:
        path: a file in UTF-8, UTF-16 or Windows-1252. Title rows may stand above the header.
        is_header: whether a row's cells are the titles that the caller looks for.
        no_header: the error's message if no row passes `is_header`.
        decimal: "." or ",", or "either" if no number groups its thousands. By default the numbers
            must show which it is, unless it is the usual mark for the delimiter.

    Returns:
        The table, which has at least one row.
    """
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"a table may hold at most {MAX_BYTES >> 20} MB")
    text = (line[0] for line in _LINE.finditer(ftfy.guess_bytes(data)[0]))
    del data
    top = [line.lstrip("\ufeff") for line in itertools.islice(text, MAX_TITLE_LINES)]
    if not (found := _find_header(top, is_header)):
        binary = any("\0" in line for line in top)
        raise ValueError(
            "it is a workbook or not text: save it as CSV in UTF-8" if binary else no_header
        )
    start, delimiter, names = found
    table = TextTable("".join(top[:start]), names, delimiter, decimal)
    table._fill(enumerate(itertools.chain(top[start:], text), start + 1))
    if not table.lines:
        raise ValueError("no rows of numbers follow the header")
    return table


def _split(line: str, delimiter: str) -> list[str]:
    """Split one line into cells. A stray quotation mark thus cannot swallow the rows after it."""
    line = " ".join(line.split()) if delimiter == " " else line
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise ValueError(f"it is not a table: {error}") from None
    return [cell.strip() for cell in cells]


def _is_data(line: str, cells: list[str]) -> bool:
    return any(map(_STARTS_WITH_DIGIT.match, cells)) and not _COMMENT.match(line)


def _too_wide(line: int) -> str:
    return (
        f"line {line} has more cells than the header: "
        "decimal commas need semicolons or tabs between the columns"
    )


def _find_header(
    lines: list[str], is_header: Callable[[list[str]], bool]
) -> tuple[int, str, list[str]] | None:
    """How many lines come before the data, the delimiter, and the titles.

    A title such as "Time and force" can pass `is_header` too, so the header is the last row that
    passes before a row of numbers that fits it.
    """
    header = None
    for index, line in enumerate(lines):
        delimiter = header[1] if header else next((d for d in DELIMITERS if d in line.strip()), " ")
        cells = _split(line, delimiter)
        if _is_data(line, cells):
            if header and (delimiter != " " or len(cells) == len(header[2])):
                break
            numbered = [str(column + 1) for column in range(len(cells))]
            if not header and _STARTS_WITH_DIGIT.match(line.lstrip()) and is_header(numbered):
                return index, delimiter, numbered
        for delimiter in DELIMITERS:
            names = _titles(lines, index, delimiter)
            # Repeated titles may stand under a row of groups; under the header they are units.
            grouped = index and len(set(names)) < len(names) and not (header and header[0] == index)
            if grouped and not is_header(names):
                names = _under(_split(lines[index - 1], delimiter), names)
            if is_header(names):
                header = index + 1, delimiter, names
                break
    return header


def _titles(lines: list[str], index: int, delimiter: str) -> list[str]:
    if delimiter != " ":
        return _split(re.sub(r"^# *(?=\w)", "", lines[index]), delimiter)
    names = _split(re.sub(r"(?<=\w) +(?=[(\[])", "", lines[index]), " ")
    below = _split(next(filter(str.strip, lines[index + 1 :]), ""), " ")
    # A leading # is NumPy's mark of a header, unless a column of row numbers stands under it.
    return names[1:] if names[:1] == ["#"] and len(below) < len(names) else names


def _under(groups: list[str], titles: list[str]) -> list[str]:
    """Join a row of group names, as DeepLabCut writes it or with merged cells, to the next."""
    names, group = [], ""
    for index, title in enumerate(titles):
        group = "".join(groups[index : index + 1]) or group
        names.append(f"{group} {title}" if title else "")
    return names

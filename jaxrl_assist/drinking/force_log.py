"""Finds the time and the force in a logger's table, in seconds and newtons. Imports no JAX."""

import math
import re
import unicodedata
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxrl_assist.files import PathLike

if TYPE_CHECKING:
    from jaxrl_bridges.text_table import TextTable

GRAVITY = 9.80665
DAY = 86_400
UNIX_YEARS = (1e9, 4e9)  # 2001 to 2096, in seconds
SPREADSHEET_YEARS = (36_526, 73_051)  # 2000 to 2100, in the days that spreadsheets count
# The spellings of each unit, and its size in seconds or newtons. Nobody presses meganewtons.
UNITS = {
    "time": {
        r"s|sec(ond)?s?": 1.0,
        r"ms(ecs?)?|milli(s|secs?|seconds?)": 1e-3,
        r"[uμ]s(ecs?)?|micro(s|secs?|seconds?)": 1e-6,
        r"ns(ecs?)?|nano(s|secs?|seconds?)": 1e-9,
        r"min(ute)?s?": 60.0,
        r"h|hours?": 3600.0,
    },
    "force": {
        r"n|newtons?": 1.0,
        r"[uμ]n": 1e-6,
        r"mn|millinewtons?": 1e-3,
        r"cn": 1e-2,
        r"dan": 10.0,
        r"kn|kilonewtons?": 1e3,
        r"gf?|grams?": GRAVITY / 1000,
        r"kgf?": GRAVITY,
        r"ozf?": GRAVITY * 0.45359237 / 16,
        r"lb[fs]?|pounds?": GRAVITY * 0.45359237,
    },
}
# What a title may call each quantity, once its words are in lower case with spaces between.
KEYWORDS = {
    "time": r"\b(time ?stamp|(date ?)?time|elapsed|millis|micros|seconds)\b|^t\b",
    "force": r"\b(force|load)\b|^f ?[xyz]?\b",
}

_BRACKETS = re.compile(r"[(\[{<]([^)\]}>]*)[)\]}>]")
_CLOCK = re.compile(
    r"(?:(?P<date>.+)[ T])??(?:(?P<h>\d+):|(?=.*[.,]\d+$))(?P<m>\d\d?):(?P<s>\d\d(?:[.,]\d+)?)"
    r"\s*(?P<half>[AP]M)?",
    re.IGNORECASE,
)


class ForceLog(NamedTuple):
    """A recording of the force sensor."""

    time: np.ndarray  # (samples,) seconds, never decreasing
    force: np.ndarray  # (samples,) newtons; NaN where the reading is missing


def read_force_log(
    path: PathLike,
    decimal: str | None = None,
    *,
    time_column: str | int | None = None,
    force_column: str | int | None = None,
    time_scale: float | None = None,
    force_scale: float | None = None,
) -> ForceLog:
    """Read the time and the force from a CSV file, and convert the units that it states.

    Args:
        path: the file, of up to 128 MB.
        decimal: "." or ",", if the file leaves its decimal mark open.
        time_column, force_column: a column's title, or its number from 1, if the titles leave
            open which column is meant.
        time_scale, force_scale: the seconds or newtons that a 1 in the column stands for, in
            place of any unit that the file states. A negative `force_scale` turns the sign.

    Returns:
        The samples. Dates and clock times become seconds since the first sample.

    Raises:
        ValueError: for whatever could be read in two ways, with the option that settles it.
    """
    # Imported here because jaxrl_bridges imports Gymnasium, which a controller does not need.
    from jaxrl_bridges.text_table import read_table

    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", got {decimal!r}')
    if time_scale is not None and not 0 < time_scale < math.inf:
        raise ValueError(f"the time scale must be positive and finite, got {time_scale}")
    if force_scale is not None and not 0 < abs(force_scale) < math.inf:
        raise ValueError(f"the force scale must be finite and not 0, got {force_scale}")
    chosen = {"time": time_column, "force": force_column}

    def is_header(titles: list[str]) -> bool:
        # "Start time: 10:00, Peak force: 3 N" is a row of details above the header.
        if any(re.search(r"[:=]\s*-?\d[\d.,:/-]*(\s*\w{1,3})?$", title) for title in titles):
            return False
        times, forces = (_candidates(titles, *item) for item in chosen.items())
        return bool(times and forces) and len({*times, *forces}) > 1

    wanted = " and ".join(name if x is None else repr(x) for name, x in chosen.items())
    no_header = (
        f"no header row names the columns {wanted}: "
        "give their titles or numbers with --time-column and --force-column"
    )
    try:
        table = read_table(path, is_header, no_header, decimal)
        when, what = (_column(table.names, *item) for item in chosen.items())
        if when == what:
            raise ValueError(f"{table.names[when]!r} cannot be both the time and the force")
        _check_remarks(table, when, what)
        time = _read_time(table, when, time_scale, named=time_column is not None)
        force, scale = _read_quantity(table, what, "force", force_scale)
        if scale is None and force_column is None and not _is_plain(table.names[what], "force"):
            raise ValueError(_needs_scale(f"{table.names[what]!r} states no unit", "force"))
        force *= scale or 1.0
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return ForceLog(time, force)


def _words(title: str) -> str:
    """A title without what it has in brackets, as lower-case words with spaces between."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", _BRACKETS.sub(" ", title))
    return " ".join(re.findall(r"[^\W_]+|[%°]", spaced)).casefold()


def _unit_size(unit: str, quantity: str) -> float | None:
    text = unicodedata.normalize("NFKC", unit).strip("()[]{}<>. ").removeprefix("in ")
    sizes = UNITS[quantity].items()
    return next((size for names, size in sizes if re.fullmatch(names, text, re.IGNORECASE)), None)


def _title_unit(title: str, quantity: str) -> str:
    """The unit in "Force (kN) Run 1", "force_kN" or "ForcekN", or "" if the title states none."""
    title = unicodedata.normalize("NFKC", title)
    if title == "%time":  # as ROS's `rostopic echo -p` writes it
        return "ns"
    bracketed = _BRACKETS.findall(title)
    name = re.sub(f"(?i){quantity}(stamp)?", " ", title.rstrip(": ").rpartition(":")[2])
    words = reversed(re.findall(r"[^\W_]+", name))
    known = (unit for unit in bracketed or words if _unit_size(unit, quantity))
    return next(known, bracketed[-1] if bracketed else "%" * title.endswith("%"))


def _is_plain(title: str, quantity: str, exactly: bool = False) -> bool:
    """Whether the title is the quantity and its unit, or, unless `exactly`, a run or axis too."""
    unit = re.escape(_title_unit(title, quantity).casefold())
    name = title if exactly else title.rstrip(": ").rpartition(":")[2]
    run = "" if exactly else r"( ?run \d+)?"
    stem = quantity if exactly else rf"(.*wrench )?{quantity}( [xyz]| \d+)?"
    return bool(re.fullmatch(rf"{stem}( in)? ?({unit})?{run}", _words(name)))


def _candidates(titles: list[str], quantity: str, chosen: str | int | None) -> list[int]:
    """The indices of the columns that may hold `quantity`."""
    if chosen is None:
        return [
            index
            for index, title in enumerate(titles)
            if re.search(KEYWORDS[quantity], _words(title)) or _is_plain(title, quantity)
        ]
    name = str(chosen).strip()
    for spell in (str, str.casefold, _words):
        if found := [i for i, title in enumerate(titles) if title and spell(title) == spell(name)]:
            return found
    return [i for i, title in enumerate(titles) if title and str(i + 1) == name]


def _column(titles: list[str], quantity: str, chosen: str | int | None) -> int:
    """The one column of `quantity`: "Force (N)" is preferred to "Raw force" beside it."""
    found = _candidates(titles, quantity, chosen)
    if chosen is None:
        units = {index: _title_unit(titles[index], quantity) for index in found}
        usual = [i for i in found if not units[i] or _unit_size(units[i], quantity) == 1]
        exact = [i for i in usual if _is_plain(titles[i], quantity, exactly=True)]
        # A logger may write the date beside the elapsed time, and either gives the same result.
        elapsed = [i for i in found if units[i] and _is_plain(titles[i], "time")]
        found = exact or elapsed or found
    if len(found) > 1:
        names = ", ".join(f"{index + 1} ({titles[index]!r})" for index in found[:6])
        raise ValueError(f"columns {names} may be the {quantity}: choose with --{quantity}-column")
    return found[0]


def _check_remarks(table: "TextTable", time: int, force: int) -> None:
    """Raise if a row that was set aside may be a sample, or a logger's note of a lost one."""
    units = [cells for line, cells in table.remarks if line < table.lines[0]]
    for line, cells in table.remarks:
        if cells[0].startswith("#") and not cells[0].endswith(("!", "/A")):
            if time and force and len(cells) == len(table.names) and cells[time][:1].isdigit():
                raise ValueError(f"line {line} may be a comment or a sample: remove it or its #")
        elif cells not in units and (cells[time] or cells[force]):
            raise ValueError(f"line {line}: {cells[time]!r} is no time: remove the row")


def _stated_units(table: "TextTable", column: int, quantity: str) -> Iterator[str]:
    """What the title, a row of units, a column of units or the preamble says of this column."""
    yield _title_unit(table.names[column], quantity)
    for line, cells in table.remarks:
        if line < table.lines[0] and not cells[0].startswith("#") and len({*cells} - {""}) > 1:
            yield cells[column]
    elsewhere = re.findall(r"(?im)^\W*(?:\w+ )?units?\W+(\w+)\W*$", table.preamble)
    for index, title in enumerate(table.names):
        if re.fullmatch(r"(\w+ )?units?", _words(title)):
            elsewhere += set(table.cells(index))
    yield from (unit for unit in elsewhere if _unit_size(unit, quantity))


def _read_quantity(
    table: "TextTable", column: int, quantity: str, scale: float | None
) -> tuple[np.ndarray, float | None]:
    """A column's numbers, and their size in seconds or newtons if that is given or stated."""
    endings = (re.fullmatch(r"[^a-zA-Z]*\d ?([^\W\d]+)", cell) for cell in table.cells(column))
    ending = next((found[1] for found in endings if found), "")
    ending = ending if _unit_size(ending, quantity) else ""
    values = table.numbers(column, ending)
    units = [unit for unit in (*_stated_units(table, column, quantity), ending) if unit]
    units = [unit for unit in units if unit != "-"] or units  # a dash alone means "has no unit"
    sizes = {_unit_size(unit, quantity) for unit in units}
    stated = f"{table.names[column]!r} is in {' and '.join(map(repr, dict.fromkeys(units)))}"
    if scale is None and (None in sizes or len(sizes) > 1):
        raise ValueError(_needs_scale(stated, quantity))
    if scale == -1 and sizes - {None, 1.0}:
        raise ValueError(_needs_scale(f"{stated}, which a scale of -1 would ignore", quantity))
    return values, scale or next(iter(sizes), None)


def _needs_scale(cause: str, quantity: str) -> str:
    unit = "seconds" if quantity == "time" else "newtons"
    return f"{cause}: give --{quantity}-scale, the {unit} that a 1 in the column stands for"


def _read_time(table: "TextTable", column: int, scale: float | None, named: bool) -> np.ndarray:
    title = table.names[column]
    if ":" in next(table.cells(column)):
        if scale is not None:
            raise ValueError(f"{title!r} holds clock times, which take no --time-scale")
        time = np.fromiter(_clock_seconds(table, column), float, len(table.lines))
    else:
        time, scale = _read_quantity(table, column, "time", scale)
        if not (known := np.isfinite(time)).all():
            raise ValueError(f"line {table.lines[known.argmin()]}: the time is missing or infinite")
        unix = (x for x in (1, 1e-3, 1e-6, 1e-9) if UNIX_YEARS[0] <= time[0] * x < UNIX_YEARS[1])
        scale = scale or next(unix, None)
        if not scale and SPREADSHEET_YEARS[0] < time[0] < SPREADSHEET_YEARS[1] and np.ptp(time) < 1:
            raise ValueError(_needs_scale(f"{title!r} may count days of 86400 s", "time"))
        # A microcontroller's timestamp counts whole milliseconds as often as whole seconds.
        if not (scale or named or _is_plain(title, "time") or (time % 1).any()):
            raise ValueError(_needs_scale(f"{title!r} states no unit", "time"))
        time /= 1 / (scale or 1)  # 9 / 1000 is 0.009 in floating point, and 9 * 0.001 is not
    if (back := time[1:] < time[:-1]).any():
        raise ValueError(f"line {table.lines[back.argmax() + 1]}: time runs backwards")
    return time


def _clock_seconds(table: "TextTable", column: int) -> Iterator[float]:
    """Seconds since the first row, from ISO 8601 timestamps or from the time of day.

    A date in another form, which may put the day or the month first, only has to change at
    midnight and at no other time.
    """
    first = next(table.cells(column))
    try:
        origin = datetime.fromisoformat(first)
    except ValueError:
        origin = None
    start = previous = date = None
    for line, cell in zip(table.lines, table.cells(column), strict=True):
        try:
            if origin:
                yield (datetime.fromisoformat(cell) - origin).total_seconds()
                continue
            if not (clock := _CLOCK.fullmatch(cell)):
                raise ValueError
            hours = int(clock["h"] or 0)
            if clock["half"]:
                hours = hours % 12 + 12 * (clock["half"].upper() == "PM")
            now = 3600 * hours + 60 * int(clock["m"]) + float(clock["s"].replace(",", "."))
            if start is None or previous is None:
                start, previous, date = now, now, clock["date"]
            midnight = previous - now > DAY / 2
            if date and midnight != (clock["date"] != date):
                raise ValueError
        except (ValueError, TypeError):
            raise ValueError(
                f"line {line}: the time {cell!r} is unclear: write every time like "
                "2024-03-01T10:00:00.5, or every one like 10:00:00.5"
            ) from None
        start, previous, date = start - DAY * midnight, now, clock["date"]
        yield round(now - start, 9)

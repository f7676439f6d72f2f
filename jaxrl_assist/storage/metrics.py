"""A seed's metrics: iterations merged into rows, and rows written as CSV and for TensorBoard."""

import math
import os
import re
import time
from pathlib import Path

import numpy as np

from jaxrl_assist.files import atomic, csv_text, read_at_most
from jaxrl_assist.storage.folder import METRICS
from jaxrl_bridges.text_table import MAX_BYTES, TextTable, read_table

Row = dict[str, float]

OUR_COLUMNS = ("steps", "episodes", "episode_return")  # which every run has


def merge(columns: dict[str, np.ndarray], starts: np.ndarray) -> dict[str, np.ndarray]:
    """One value for each stretch of iterations, which begin at `starts`.

    Counts add up, `max_*` metrics keep their largest, `episode_*` metrics average over episodes,
    and the rest over iterations.
    """
    merged = {}
    for name, values in columns.items():
        if name.startswith("max_"):
            merged[name] = np.maximum.reduceat(values, starts)
            continue
        if values.dtype.kind != "f":
            merged[name] = np.add.reduceat(values.astype(np.int64), starts)
            continue
        weight = columns["episodes"] if name.startswith("episode_") else np.ones(len(values))
        total = np.add.reduceat(np.where(weight > 0, values, 0.0) * weight, starts)
        with np.errstate(invalid="ignore"):
            merged[name] = total / np.add.reduceat(weight, starts)
    return merged


def read_metrics(folder: Path) -> dict[str, np.ndarray]:
    """The columns of numbers in a seed's CSV file. An empty cell is NaN."""
    return {name: x for name, x in _read_columns(folder / METRICS).items() if x.dtype == float}


def _read_columns(path: Path) -> dict[str, np.ndarray]:
    """All the columns, `steps` first. Notes that someone added in a spreadsheet stay text."""
    if not path.exists() or len(read_at_most(path, MAX_BYTES).strip().splitlines()) < 2:
        return {"steps": np.zeros(0)}
    try:
        text = read_table(path, lambda row: "steps" in map(_snake_case, row), "no title is steps")
        # Users' own metrics may have capitals, so titles change only if ours were retyped.
        retyped = any(x != _snake_case(x) in OUR_COLUMNS for x in text.names)
        names = map(_snake_case, text.names) if retyped else text.names
        table = {name: _column(text, index) for index, name in enumerate(names) if name}
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    # A crash can cut the last row short, and a spreadsheet may have sorted the rows.
    whole = np.flatnonzero(np.isfinite(table["steps"] + table.get("episodes", 0)))
    order = whole[np.argsort(table["steps"][whole], kind="stable")]
    return {name: table[name][order] for name in dict.fromkeys(["steps", *table])}


def _snake_case(title: str) -> str:
    return "_".join(title.casefold().split())


def _column(text: TextTable, index: int) -> np.ndarray:
    try:
        return text.numbers(index)
    except ValueError:
        cells = list(text.cells(index))
        if any(re.fullmatch(r"\W*\d[\W\deE]*", cell) for cell in cells):  # meant as a number
            raise
        return np.array(cells, object)


class MetricsFiles:
    """Appends to a seed's files. Rows past `steps`, where its checkpoint stands, are dropped."""

    def __init__(self, folder: Path, steps: int = 0) -> None:
        self._folder, self._names = folder, list[str]()
        self._unpublished: list[tuple[float, Row]] = []  # each with the time when it was logged
        if (path := folder / METRICS).exists():
            # A crash may have cut the last number after its sign or within its exponent.
            os.truncate(path, len(re.sub(rb"(?<=[\d,])(e[-+]?|-)\Z", b"", path.read_bytes())))
            self._rewrite(steps, [])

    def append(self, rows: list[Row]) -> None:
        """Add rows to the CSV file, and keep them for `publish`."""
        if new := [name for name in rows[0] if name not in self._names]:
            self._rewrite(math.inf, new)
        with (self._folder / METRICS).open("a", encoding="utf-8", newline="") as file:
            file.write(csv_text([_cell(row.get(name)) for name in self._names] for row in rows))
        self._unpublished += [(time.time(), row) for row in rows]

    def publish(self) -> None:
        """Write the new rows for TensorBoard. Each call opens a file, so none stays open."""
        if not self._unpublished:
            return
        from tensorboardX import SummaryWriter
        from tensorboardX.proto.summary_pb2 import Summary

        rows, self._unpublished = self._unpublished, []
        # Purging makes TensorBoard forget what an earlier attempt logged from that step on.
        options = {"purge_step": rows[0][1]["steps"], "filename_suffix": f".{time.time_ns()}"}
        with SummaryWriter(
            str(self._folder.resolve()), max_queue=len(rows) + 2, **options
        ) as writer:
            for logged, row in rows:
                known = {k: x for k, x in row.items() if k != "steps" and not math.isnan(x)}
                summary = Summary(value=[{"tag": k, "simple_value": x} for k, x in known.items()])
                writer.file_writer.add_summary(summary, row["steps"], logged)

    def _rewrite(self, steps: float, new_names: list[str]) -> None:
        """Write the table afresh in our own dialect, up to `steps` and with more columns."""
        table = _read_columns(self._folder / METRICS)
        self._names = list(dict.fromkeys([*table, *new_names]))
        rows = [row for row in zip(*table.values(), strict=True) if row[0] <= steps]
        blanks = [None] * (len(self._names) - len(table))
        with atomic(self._folder / METRICS) as file:
            lines = (
                [*(x if isinstance(x, str) else _cell(float(x)) for x in row), *blanks]
                for row in rows
            )
            file.write(csv_text([self._names, *lines]).encode())


def _cell(value: float | None) -> float | None:
    """NaN is an empty cell. Fractions keep the digits that float32 has."""
    if value is None or math.isnan(value):
        return None
    return int(value) if float(value).is_integer() and abs(value) < 2**63 else float(f"{value:.7g}")

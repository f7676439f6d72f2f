"""A seed's metrics: iterations merged into rows, and rows written as CSV and for TensorBoard."""

import csv
import math
import os
import time
from pathlib import Path

import numpy as np

from jaxrl_assist.files import csv_text
from jaxrl_assist.storage.folder import METRICS

Row = dict[str, float]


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
    """The columns of a seed's CSV file. An empty cell is NaN."""
    path = folder / METRICS
    # A last line with no end is still being written, or was cut off by a crash.
    names, *rows = list(csv.reader(path.read_text().split("\n")[:-1])) or [["steps"]]
    try:
        table = np.array([[float(cell or "nan") for cell in row] for row in rows if row])
        return dict(zip(names, table.reshape(len(table), len(names)).T, strict=True))
    except ValueError as error:
        raise ValueError(f"{path} is damaged: each row must hold {len(names)} numbers") from error


class MetricsFiles:
    """Appends to a seed's files. `size` is what its checkpoint knows of; the rest is dropped."""

    def __init__(self, folder: Path, steps: int = 0, size: int = 0) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog

        folder.mkdir(exist_ok=True)
        self._table = folder / METRICS
        self._table.touch()
        os.truncate(self._table, min(size, self.size))
        self._events = folder / f"events.out.tfevents.{time.time_ns()}"
        # START makes TensorBoard forget what an earlier attempt logged from that step on.
        restart = Event(step=steps + 1, session_log=SessionLog(status=SessionLog.START))
        self._record([Event(file_version="brain.Event:2"), restart])

    @property
    def size(self) -> int:
        return self._table.stat().st_size

    def append(self, rows: list[Row]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        known = [{k: x for k, x in row.items() if not math.isnan(x)} for row in rows]
        lines = [[_cell(row.get(name)) for name in rows[0]] for row in known]
        with self._table.open("a") as file:
            file.write(csv_text(lines if self.size else [list(rows[0]), *lines]))
        events = []
        for row in known:
            events.append(Event(step=int(row.pop("steps"))))
            for name, value in row.items():
                events[-1].summary.value.add(tag=name, simple_value=value)
        self._record(events)

    def _record(self, events: list) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        with self._events.open("ab") as file:
            writer = RecordWriter(file)
            for event in events:
                event.wall_time = time.time()
                writer.write(event.SerializeToString())


def _cell(value: float | None) -> float | None:
    """Floats keep the digits that float32 has."""
    return float(f"{value:.7g}") if isinstance(value, float) else value

"""Files: reads are bounded, and a crash in a write leaves the old file or the new one."""

import contextlib
import csv
import io
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

PathLike: TypeAlias = str | os.PathLike[str]

PARTIAL = ".*.partial"  # a file that is being written, or that a killed process left


def read_at_most(path: PathLike, limit: int) -> bytes:
    """The bytes of `path`. Past `limit`, a ValueError to which the caller adds the file's name."""
    with Path(path).open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise ValueError(f"such a file may hold at most {limit >> 20} MB")
    return data


@contextlib.contextmanager
def atomic(path: PathLike) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` once the block ends without an error.

    A symbolic link is followed, and a file that is replaced keeps its permissions.
    """
    path = Path(path).resolve()
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} is not a plain file, so it cannot be replaced")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL.replace("*", f"{path.name[:100]}.{uuid.uuid4().hex}"))
    try:
        with partial.open("wb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def refuse_existing(path: PathLike) -> Path:
    """Raise if writing to `path` would destroy something. An empty folder is nothing."""
    path = Path(path)
    if path.exists() and not (path.is_dir() and all(x.match(PARTIAL) for x in path.iterdir())):
        raise FileExistsError(f"{path} exists already: choose another name or remove it")
    return path


def json_text(value: Any) -> str:
    """JSON in which arrays are lists and paths text. Of any other object only its type is kept."""

    def storable(item: Any) -> Any:
        if hasattr(item, "tolist"):
            return item.tolist()
        return os.fspath(item) if isinstance(item, os.PathLike) else f"<{type(item).__name__}>"

    return json.dumps(value, default=storable)


def json_value(value: Any) -> Any:
    """`value` as it would be read back from `json_text`, for comparing with what is stored."""
    return json.loads(json_text(value))


def write_archive(path: PathLike, header: Any, arrays: Mapping[str, Any]) -> None:
    """Write arrays and a JSON header as one .npz file, whose checksums reveal any damage."""
    text = np.frombuffer(json_text(header).encode(), np.uint8)
    with atomic(path) as file:
        np.savez(file, allow_pickle=False, header=text, **arrays)


def save_figure(figure: Any, path: PathLike) -> None:
    """Write a Matplotlib figure in the format that the ending of `path` names."""
    with atomic(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=130)


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def write_table(path: PathLike, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows that share their keys as CSV, under a header."""
    names = list(rows[0])
    with atomic(path) as file:
        file.write(csv_text([names, *([row[name] for name in names] for row in rows)]).encode())


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

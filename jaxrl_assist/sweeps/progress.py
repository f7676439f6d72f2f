"""The scores of the runs that have finished, and the folder that lets a sweep resume."""

import contextlib
import logging
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from jaxrl_assist.export.numpy_policy import read_archive
from jaxrl_assist.files import PathLike, json_text, write_archive
from jaxrl_assist.storage import folder
from jaxrl_assist.sweeps.results import Sweep
from jaxrl_assist.sweeps.space import Columns

log = logging.getLogger(__name__)

KIND = "sweep"
FINISHED = "finished"  # the subfolder with a file for each block of runs

# A function that is given the indices of some finished runs, and their scores.
RecordScores: TypeAlias = Callable[[np.ndarray, Columns], None]


class FinishedRuns:
    """The scores of `count` runs. With `out`, each block is stored as soon as it is added."""

    def __init__(self, count: int, out: Path | None = None) -> None:
        self.out = out
        files = sorted((out / FINISHED).glob("*.npz")) if out else []
        stored = (read_archive(file, folder.FORMAT)[1] for file in files)
        self.parts = [(scores.pop("runs"), scores) for scores in stored]
        done = np.concatenate([np.zeros(0, int), *(indices for indices, _ in self.parts)])
        self.unfinished = np.setdiff1d(np.arange(count), done)  # when it was opened

    def add(self, indices: np.ndarray, scores: Columns) -> None:
        if out := self.out:
            file = out / FINISHED / f"{indices[0]:07}-{uuid.uuid4().hex[:8]}.npz"
            try:
                write_archive(file, {"format": folder.FORMAT}, {"runs": indices} | scores)
            except OSError as error:  # the sweep can still finish, and be saved elsewhere
                log.warning("cannot store %s: %s", file, error)
        self.parts.append((indices, scores))

    def scores(self) -> Columns:
        """Columns in the order of the runs. A score that a run lacks is NaN."""
        parts = sorted(self.parts, key=lambda part: -len(part[1]))
        _, order = np.unique(np.concatenate([indices for indices, _ in parts]), return_index=True)
        return {
            name: np.concatenate([part.get(name, np.nan * runs) for runs, part in parts])[order]
            for name in dict.fromkeys(name for _, part in parts for name in part)
        }

    def publish(self, result: Sweep) -> None:
        """Write the tables and pictures into the folder, or else wherever they can go."""
        if self.out is None or (not len(self.unfinished) and (self.out / "heat_map.png").exists()):
            return
        name = f"{self.out.name}-{uuid.uuid4().hex[:6]}-rescued"
        for place in (self.out, self.out.parent / name, Path(tempfile.gettempdir(), name)):
            try:
                result.save(place)
            except OSError as error:
                log.warning("cannot save in %s: %s", place, error)
            else:
                level = logging.INFO if place == self.out else logging.WARNING
                log.log(level, "the tables and the heat map are in %s", place)
                return
        log.error("%s", json_text(result.summary()))
        raise OSError("no folder took the results: their summary is above")


@contextlib.contextmanager
def claim_sweep(
    count: int, out: PathLike | None, resume: bool, settings: Callable[[], dict[str, Any]]
) -> Iterator[FinishedRuns]:
    """Hold `out` for this sweep alone, and read the runs that it has finished.

    A new folder is deleted if the sweep fails before any run has finished.
    """
    if out is None:
        if resume:
            raise ValueError("resuming needs `out`, the folder of the sweep")
        yield FinishedRuns(count)
        return
    finished = FinishedRuns(count)

    def has_results() -> bool:
        if not finished.parts:
            finished.out = None  # or a block that is still under way would bring the folder back
        return bool(finished.parts)

    with folder.claim(out, settings(), resume, has_results, KIND):
        finished = FinishedRuns(count, Path(out))
        yield finished

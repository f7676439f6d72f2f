"""One seed of a run: how far it has got, what it has logged, and its files."""

import logging
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxrl_algorithms.agent import Agent, State
from jaxrl_assist.environments.registry import origin
from jaxrl_assist.storage.checkpoint import load_checkpoint, save_checkpoint
from jaxrl_assist.storage.folder import CHECKPOINT, DIVERGED, POLICY
from jaxrl_assist.storage.metrics import MetricsFiles, Row, merge
from jaxrl_assist.storage.policies import save_policy

log = logging.getLogger(__name__)

MAX_ROWS = 1000  # of metrics; a longer run merges iterations

Callback = Callable[[int, Row], None]  # of a seed and a row of its metrics


class Seed:
    def __init__(
        self, agent: Agent, seed: int, target: int, folder: Path | None, callback: Callback | None
    ) -> None:
        self.seed, self.target = seed, target
        self.iterations = 0
        self.rows: list[Row] = []
        self.diverged = False
        self.latest_return = math.nan
        self._agent, self.folder, self._callback = agent, folder, callback
        self._per_row = -(-target // MAX_ROWS)
        self._waiting: dict[str, np.ndarray] = {}  # iterations that do not yet fill a row
        self._files: MetricsFiles | None = None
        self._saved: int | None = None
        self._exportable = True
        self._reported = 0

    @property
    def steps(self) -> int:
        return self.iterations * self._agent.steps_per_iteration

    @property
    def live(self) -> bool:
        return self.iterations < self.target and not self.diverged

    def open(self, like: State) -> State | None:
        """Open the files. Return the checkpoint's state, if there is one to go on from."""
        if self.folder is None:
            return None
        state, size = None, 0
        if (self.folder / CHECKPOINT).exists():
            state, about = load_checkpoint(self.folder / CHECKPOINT, like)
            self.iterations = int(state.iteration)
            size = about["metrics_bytes"]
        elif (self.folder / POLICY).exists():
            raise FileNotFoundError(
                f"{self.folder} has a policy but no {CHECKPOINT}: resuming would overwrite it"
            )
        (self.folder / DIVERGED).unlink(missing_ok=True)
        self._files = MetricsFiles(self.folder, self.steps, size)
        return state

    def record(self, metrics: dict[str, np.ndarray]) -> None:
        """Take the metrics of some more iterations, each (iterations,)."""
        self.iterations += len(metrics["episodes"])
        if metrics["episodes"].any():
            self.latest_return = float(merge(metrics, np.zeros(1, int))["episode_return"][0])
        self._waiting = {k: np.append(self._waiting.get(k, x[:0]), x) for k, x in metrics.items()}
        self._log(len(self._waiting["episodes"]) // self._per_row * self._per_row)

    def diverge(self) -> None:
        """Stop, and leave a mark so that `eval` does not pass this seed off as finished."""
        self.diverged = True
        kept = "; its last good checkpoint is kept" if self.folder else ""
        log.warning("seed %d reached NaN after step %d and stopped%s", self.seed, self.steps, kept)
        if self.folder:
            (self.folder / DIVERGED).touch()

    def report(self) -> None:
        """Hand the callback the rows that it has not seen."""
        while self._callback and self._reported < len(self.rows):
            self._reported += 1
            self._callback(self.seed, dict(self.rows[self._reported - 1]))

    def save(self, state: State) -> None:
        """Store `state`, which is where `record` has got to."""
        self._log(len(self._waiting.get("episodes", ())))
        if self.folder is None or self._files is None or self._saved == self.iterations:
            return
        save_checkpoint(self.folder / CHECKPOINT, state, metrics_bytes=self._files.size)
        if self._exportable:
            name, options = origin(self._agent.env)
            policy, about = self._agent.policy(state), {"env": name, "env_options": options}
            try:
                save_policy(self.folder / POLICY, policy, steps=self.steps, **about)
            except ValueError as error:
                self._exportable = False
                log.warning("%s. Its checkpoint is whole: resume the run to get it back.", error)
        self._saved = self.iterations

    def _log(self, count: int) -> None:
        """Turn the first `count` waiting iterations into rows."""
        if not count:
            return
        first = self.iterations - len(self._waiting["episodes"])
        starts = np.arange(0, count, self._per_row)
        steps = (first + np.append(starts[1:], count)) * self._agent.steps_per_iteration
        columns = {"steps": steps} | merge({k: x[:count] for k, x in self._waiting.items()}, starts)
        self._waiting = {k: x[count:] for k, x in self._waiting.items()}
        cells = zip(*(x.tolist() for x in columns.values()), strict=True)
        rows = [dict(zip(columns, row, strict=True)) for row in cells]
        self.rows += rows
        if self._files:
            self._files.append(rows)

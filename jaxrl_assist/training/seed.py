"""One seed of a run: how far it has got, what it has logged, and its files."""

import logging
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_algorithms.agent import Agent, State
from jaxrl_assist.environments.records import describe
from jaxrl_assist.storage.checkpoint import load_checkpoint, save_checkpoint
from jaxrl_assist.storage.folder import CHECKPOINT, DIVERGED, POLICY
from jaxrl_assist.storage.metrics import MetricsFiles, Row, merge
from jaxrl_assist.storage.policies import write_policy

log = logging.getLogger(__name__)

MAX_ROWS = 1000  # the most rows of metrics: a longer run merges iterations
NONFINITE = "nonfinite_steps"  # the metric that tells whether the environment caused a NaN

Callback = Callable[[int, Row], None]  # is given a seed and a row of its metrics


class Seed:
    """How far one run has got. This class logs and stores nothing, which suits a sweep.

    Args:
        target: the iterations that it is to do.
        config: its floats, if they are not the agent's own.
    """

    folder: Path | None = None
    latest_return = math.nan

    def __init__(self, agent: Agent, seed: int, target: int, config: Any = None) -> None:
        self._agent, self.seed, self.target = agent, seed, target
        self.config = agent.config if config is None else config
        if not self.config.schedule_steps:
            length = float(target * agent.steps_per_iteration)
            self.config = self.config.replace(schedule_steps=length)
        self.iterations = 0
        self.diverged = False
        self.nonfinite_steps = 0  # steps at which the environment gave a NaN or an infinity

    @property
    def steps(self) -> int:
        return self.iterations * self._agent.steps_per_iteration

    @property
    def live(self) -> bool:
        return self.iterations < self.target and not self.diverged

    def open(self, like: State) -> State | None:
        """Return the stored state, shaped as `like`, if there is one to go on from."""
        return None

    def record(self, metrics: dict[str, np.ndarray]) -> None:
        """Take the metrics of some more iterations, each (iterations,)."""
        self.iterations += len(metrics["episodes"])
        self.nonfinite_steps += int(np.sum(metrics.get(NONFINITE, 0)))

    def diverge(self, metrics: dict[str, np.ndarray] | None = None) -> None:
        """Stop, as the iterations with these `metrics` reached NaN."""
        self.diverged = True
        self.nonfinite_steps += int(np.sum((metrics or {}).get(NONFINITE, 0)))

    @property
    def cause(self) -> str:
        """Why this seed may have diverged."""
        if self.nonfinite_steps:
            return "the environment gave a reward or an observation that is NaN or infinite"
        return "try a lower learning rate"

    def report(self) -> None:
        """Called on the loop's thread after each chunk of iterations."""

    def save(self, state: State) -> None:
        """Store `state`, which is where `record` has got to."""


class LoggedSeed(Seed):
    """A seed of `train`: it logs rows of metrics, and with a `folder` keeps its files there."""

    def __init__(
        self, agent: Agent, seed: int, target: int, folder: Path | None, callback: Callback | None
    ) -> None:
        super().__init__(agent, seed, target)
        self.rows: list[Row] = []
        self.folder, self._callback = folder, callback
        self._per_row = -(-target // MAX_ROWS)
        self._waiting: dict[str, np.ndarray] = {}  # iterations that do not yet fill a row
        self._files: MetricsFiles | None = None
        self._saved: int | None = None
        self._exportable = True
        self._reported = 0

    def open(self, like: State) -> State | None:
        if self.folder is None:
            return None
        state = None
        if (self.folder / CHECKPOINT).exists():
            space = self._agent.env.observation_space
            state = load_checkpoint(self.folder / CHECKPOINT, like, space)
            self.iterations = int(state.iteration)
        elif (self.folder / POLICY).exists():
            raise FileNotFoundError(
                f"{self.folder} has a policy but no {CHECKPOINT}: resuming would overwrite it"
            )
        self._files = MetricsFiles(self.folder, self.steps)
        return state

    def record(self, metrics: dict[str, np.ndarray]) -> None:
        super().record(metrics)
        metrics = {name: x for name, x in metrics.items() if name != NONFINITE}
        if metrics["episodes"].any():
            self.latest_return = float(merge(metrics, np.zeros(1, int))["episode_return"][0])
        self._waiting = {k: np.append(self._waiting.get(k, x[:0]), x) for k, x in metrics.items()}
        self._log(len(self._waiting["episodes"]) // self._per_row * self._per_row)

    def diverge(self, metrics: dict[str, np.ndarray] | None = None) -> None:
        super().diverge(metrics)
        kept = "; its last good checkpoint is kept" if self.folder else ""
        log.warning(
            "seed %d reached NaN after step %d and stopped (%s)%s",
            *(self.seed, self.steps, self.cause, kept),
        )
        if self.folder:  # so that `eval` and `export` do not pass this seed off as finished
            self.folder.mkdir(exist_ok=True)
            (self.folder / DIVERGED).touch()

    def report(self) -> None:
        """Hand the callback the rows that it has not seen."""
        while self._callback and self._reported < len(self.rows):
            self._reported += 1
            self._callback(self.seed, dict(self.rows[self._reported - 1]))

    def save(self, state: State) -> None:
        self._log(len(self._waiting.get("episodes", ())))
        if self.folder is None or self._files is None or self._saved == self.iterations:
            return
        save_checkpoint(self.folder / CHECKPOINT, state)
        if self._exportable:
            policy, about = self._agent.policy(state), describe(self._agent.env)
            try:
                write_policy(self.folder / POLICY, policy, steps=self.steps, **about)
            except ValueError as error:
                self._exportable = False
                log.warning("%s. Its checkpoint is whole: resume the run to get it back.", error)
        if self.rows and not self.diverged:
            (self.folder / DIVERGED).unlink(missing_ok=True)  # an earlier attempt's
        self._saved = self.iterations
        self._files.publish()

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

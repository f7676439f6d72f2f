"""The learning side of asynchronous collection: one seed's thread, and the steps that await it."""

import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxrl_algorithms.agent import State
from jaxrl_algorithms.off_policy.base import OffPolicyAgent
from jaxrl_assist.training.asynchronous.compiled import ActAndLearn, ActingLeaves, padded
from jaxrl_assist.training.loop import Block
from jaxrl_assist.training.program import pick
from jaxrl_bridges.workers.table import VALID

MAX_BACKLOG = 4096  # steps that may await a learner, however few updates they earn


class Arrival(NamedTuple):
    """One step of one environment."""

    env: int
    row: np.ndarray
    choice: np.ndarray  # its action, as the learner sees it
    lag: float  # of the policy that chose it


class LearnerThread:
    """Owns a seed's state while `run` runs. Steps are stored in the order of their arrival.

    Attributes:
        view: the newest weights, for acting.
        wanted: steps that the run still needs.
        lock: hold it to read the state, or the seed's files.
    """

    view: ActingLeaves

    def __init__(
        self, agent: OffPolicyAgent, compiled: ActAndLearn, block: Block, max_lag: int
    ) -> None:
        self.block, self.seed, self.lock = block, block.seeds[0], threading.Lock()
        self._compiled, self._changed = compiled, threading.Condition()
        self._backlog: deque[Arrival] = deque()
        self._stopped = False
        config: Any = agent.config
        self._ratio, self._starts = float(config.updates_per_step), config.learning_starts
        self._allowed = int(min(max_lag / self._ratio, MAX_BACKLOG)) if self._ratio else MAX_BACKLOG
        self._least_batch = int(np.clip(self._allowed // 2, 1, len(compiled.learn_padding[0])))

        # A resumed iteration begins with rows that report nothing, for the steps that it has had.
        size, self._filled = agent.steps_per_iteration, int(block.states.extra_steps[0])
        self._rows = np.zeros((size, compiled.learn_padding[1].shape[1]), np.float32)
        self._rows[:, VALID] = 1
        self._learned: Counter[str] = Counter()  # `updates`, and sums over them
        self._lags: list[float] = []
        self._steps = self.seed.steps + self._filled  # given so far
        self.wanted = self.seed.target * size - self._steps
        block.states, self.view, metrics, _ = compiled.learn(block.states, *compiled.learn_padding)
        # For each row, the totals of its episode so far.
        self._totals = np.zeros((size, metrics["episode_totals"].shape[1]), np.float32)

    def give(self, arrivals: list[Arrival]) -> float:
        """Queue steps, and wait until the lag is within its bound. Return the lag."""
        with self._changed:
            self._backlog += arrivals
            self._steps += len(arrivals)
            self.wanted -= len(arrivals)
            if self._has_work():
                self._changed.notify_all()
            self._changed.wait_for(lambda: len(self._backlog) <= self._allowed or self._stopped)
            return self._ratio * min(len(self._backlog), max(self._steps - self._starts, 0))

    def run(self, finish: Callable[[State], None]) -> None:
        """Learn until the seed ends, and then call `finish` with its state; or until `stop`."""
        try:
            while self.seed.live and (batch := self._next_batch()):
                with self.lock:
                    self._learn(batch)
                    if not self.seed.live and not self.seed.diverged:
                        finish(pick(self.block.states, 0))
                        self.block.states = None
                with self._changed:
                    for _ in batch:  # only now, as the lag counts steps until `view` has them
                        self._backlog.popleft()
                    self._changed.notify_all()
        finally:
            self.stop()

    def stop(self) -> None:
        with self._changed:
            self._stopped, self.wanted = True, 0
            self._changed.notify_all()

    def _has_work(self) -> bool:
        return len(self._backlog) >= self._least_batch or self.wanted <= 0

    def _next_batch(self) -> list[Arrival]:
        """The oldest steps that one call can take: of distinct environments, in one iteration."""
        most = min(len(self._compiled.learn_padding[0]), len(self._rows) - self._filled)
        batch: dict[int, Arrival] = {}
        with self._changed:
            self._changed.wait_for(self._has_work)
            for arrival in () if self._stopped else self._backlog:
                if arrival.env in batch or len(batch) == most:
                    break
                batch[arrival.env] = arrival
        return list(batch.values())

    def _learn(self, batch: list[Arrival]) -> None:
        envs, rows, choices, lags = map(np.array, zip(*batch, strict=True))
        steps = padded(self._compiled.learn_padding, envs, rows, choices)
        self.block.states, view, metrics, finite = self._compiled.learn(self.block.states, *steps)
        if not np.asarray(finite):
            return self.seed.diverge()
        totals = np.asarray(metrics.pop("episode_totals"))[: len(envs)]
        self.view, count = view, int(np.asarray(metrics.pop("updates")))
        self._learned.update({k: count * float(np.asarray(x)) for k, x in metrics.items()})
        self._learned["updates"] += count
        self._lags += lags.tolist()

        place = slice(self._filled, self._filled + len(envs))
        self._rows[place], self._totals[place], self._filled = rows, totals, place.stop
        if self._filled == len(self._rows):
            self._record()

    def _record(self) -> None:
        updates, lags = self._learned.pop("updates"), self._lags
        metrics: dict[str, Any] = {k: x / max(updates, 1) for k, x in self._learned.items()}
        metrics |= {"updates": updates, "policy_lag": np.mean(lags), "max_policy_lag": max(lags)}
        metrics |= self._compiled.summarise(self._rows, self._totals)
        self.seed.record({name: np.asarray(metrics[name])[None] for name in sorted(metrics)})
        self._filled, self._learned, self._lags = 0, Counter(), []

"""Asynchronous collection: act for whichever simulators are ready, and learn while they step.

One thread does both, so actions always come from the newest weights. Their lag is the number of
updates that the ratio has made due and that have not yet run; in lock step it is 0.
"""

import time
from collections import Counter
from numbers import Integral
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.agent import Agent
from jaxrl_algorithms.off_policy import OffPolicyAgent
from jaxrl_assist.runs.exchange import Exchange, Order, Reply, exchange
from jaxrl_assist.runs.loop import Block, Loop, uninterrupted
from jaxrl_assist.runs.program import CHUNK_SECONDS, next_chunk, pick
from jaxrl_assist.runs.seed import Seed
from jaxrl_bridges.table import REWARD, TERMINATED, TRUNCATED, VALID

DEFAULT_LAG, MAX_LAG = 64, 1_000_000  # float32 counts updates exactly well beyond this
SLICE_SECONDS = 0.001  # of learning between two looks at the simulators
PATIENCE = 0.02  # seconds that a ready simulator waits for others to share its call


class AsynchronousLoop(Loop):
    """Serves every seed from one pool. Each has its own state, and goes at its own pace."""

    def __init__(self, agent: Agent, seeds: list[Seed], bridge: Any, max_lag: int | None) -> None:
        if not isinstance(agent, OffPolicyAgent):
            raise ValueError(
                f"asynchronous collection is for ddpg, td3, sac and dqn: {agent.name} needs "
                "whole rollouts of one policy"
            )
        if not bridge:
            raise ValueError(
                "asynchronous collection is for simulators behind a bridge: this environment "
                "runs inside JAX, where nothing waits"
            )
        self._max_lag = DEFAULT_LAG if max_lag is None else max_lag
        if not (isinstance(self._max_lag, Integral) and 0 <= self._max_lag <= MAX_LAG):
            raise ValueError(f"max_lag must be a whole number from 0 to {MAX_LAG}, got {max_lag}")
        self._exchange: Exchange = exchange(agent)
        super().__init__(agent, seeds, bridge, self._exchange.start, size=1, donates=True)
        self._streams: list[_Stream] = []
        self._slice: int = 1  # updates that fill SLICE_SECONDS

    def _advance(self, blocks: list[Block]) -> None:
        # A call holds the only copy of its state, so Ctrl-C waits for this short turn to end.
        with uninterrupted():
            if not self._streams:
                self.bridge.interrupt()  # from here on, no state may step these simulators itself
                self._streams = [_Stream(self, self._exchange, b, self._max_lag) for b in blocks]
            streams = [stream for stream in self._streams if stream.seed.live]
            self._turn(streams, time.perf_counter() + CHUNK_SECONDS)
            for stream in streams:
                if not stream.seed.live and not stream.seed.diverged:
                    self.final[stream.seed.seed] = pick(stream.block.states, 0)
                    stream.seed.save(self.final[stream.seed.seed])
                if not stream.seed.live:
                    stream.block.states = None

    def _turn(self, streams: list["_Stream"], deadline: float) -> None:
        """Go on until `deadline`, or until a seed ends."""
        pool, ids = self.bridge.pool, np.concatenate([stream.ids for stream in streams])
        # Where simulators queue for a worker, some may wait to share a call and leave no one idle.
        least = max(1, min(len(ids), pool.num_envs // len(pool.pids)) - 1)
        while (left := deadline - time.perf_counter()) > 0 and all(s.seed.live for s in streams):
            debtor = max(streams, key=lambda stream: stream.owed)
            ready = pool.ready(ids, least, 0.0 if debtor.owed else min(left, PATIENCE))
            if debtor.owed and len(ready) < least:
                began = time.perf_counter()
                count = debtor.learn(self._slice)
                self._slice = next_chunk(count, time.perf_counter() - began, SLICE_SECONDS)
                continue
            for stream in streams:
                stream.serve(ready)


class _Stream:
    """One seed's simulators, each with a step in flight, and the iteration that they fill."""

    def __init__(self, loop: Loop, compiled: Exchange, block: Block, max_lag: int) -> None:
        self.block, self.seed, self.owed = block, block.seeds[0], 0
        self._pool, self._compiled, self._max_lag = loop.bridge.pool, compiled, max_lag
        n, size, blank = loop.bridge.num_envs, loop.agent.steps_per_iteration, compiled.blank
        self.ids = block.runs[0] * n + np.arange(n)  # in the pool
        self._width = len(blank.arrived)
        self._choices = np.zeros((n, *blank.choices.shape[1:]), blank.choices.dtype)
        self._sent = np.zeros(n)  # when
        self._episodes = np.zeros((2, n), np.float32)  # return and length so far

        # A resumed iteration begins with rows that report nothing, for the steps that it has had.
        self._filled = int(block.states.extra_steps[0])
        self._rows = np.zeros((size, blank.rows.shape[1]), np.float32)
        self._rows[:, VALID] = 1
        self._totals = np.zeros((2, size), np.float32)  # `_episodes` at each row
        self._learned: Counter[str] = Counter()  # `updates`, and sums over them
        self._lags: list[int] = []  # of each action

        for first in range(0, n, self._width):
            envs = np.arange(n)[first : first + self._width]
            self._send(envs, self._call(blank._replace(asking=_padded(envs, blank.asking))))

    def learn(self, updates: int) -> int:
        """Run up to `updates` of those that are owed, and return how many."""
        return int(self._call(self._compiled.blank, updates).metrics["updates"])

    def serve(self, ready: np.ndarray) -> None:
        """Take the results of this seed's share of `ready`, and set those simulators going."""
        envs = ready[(self.ids[0] <= ready) & (ready <= self.ids[-1])] - self.ids[0]
        room, blank = len(self._rows) - self._filled, self._compiled.blank
        if len(envs) > min(room, self._width):  # the rest wait, and are first next time
            envs = envs[self._sent[envs].argsort()[: min(room, self._width)]]
        if not len(envs):
            return
        rows, ids = self._pool.recv(self.ids[envs]), _padded(envs, blank.arrived)
        choices = _padded(self._choices[envs], blank.choices)
        order = blank._replace(arrived=ids, rows=_padded(rows, blank.rows), choices=choices)
        last = len(envs) == room and self.seed.iterations + 1 == self.seed.target
        reply = self._call(order._replace(asking=ids), settle=last)
        try:
            if not last:
                self._send(envs, reply)
        finally:  # the state has counted these steps, so the seed must too
            self._count(envs, rows)

    def _call(self, order: Order, updates: int = 0, settle: bool = False) -> Reply:
        quota = np.array([updates, 0 if settle else self._max_lag], np.float32)
        self.block.states, reply = self._compiled.call(
            self.block.states, order._replace(quota=quota)
        )
        reply = jax.tree.map(np.asarray, reply)
        self.owed, count = int(reply.owed), int(reply.metrics["updates"])
        for name, mean in reply.metrics.items():
            self._learned[name] += count if name == "updates" else count * mean.item()
        if not reply.finite and not self.seed.diverged:
            self.seed.diverge()
        return reply

    def _send(self, envs: np.ndarray, reply: Reply) -> None:
        if self.seed.diverged:
            return
        self._pool.send(reply.actions[: len(envs)], self.ids[envs], separately=True)
        self._choices[envs], self._sent[envs] = reply.choices[: len(envs)], time.perf_counter()
        self._lags += [self.owed] * len(envs)

    def _count(self, envs: np.ndarray, rows: np.ndarray) -> None:
        """Add `rows` to the iteration, and hand it to the seed once it is whole."""
        place = slice(self._filled, self._filled + len(envs))
        totals = self._episodes[:, envs] + [rows[:, REWARD], np.ones(len(envs))]
        self._rows[place], self._totals[:, place], self._filled = rows, totals, place.stop
        goes_on = (rows[:, TERMINATED] + rows[:, TRUNCATED] == 0) & (rows[:, VALID] > 0)
        self._episodes[:, envs] = totals * goes_on
        if self._filled < len(self._rows) or self.seed.diverged:
            return
        updates, lags = self._learned.pop("updates"), self._lags or [0]
        metrics: dict[str, Any] = {k: total / max(updates, 1) for k, total in self._learned.items()}
        metrics |= {"updates": updates, "policy_lag": np.mean(lags), "max_policy_lag": max(lags)}
        metrics |= self._compiled.summarise(self._rows, *self._totals)
        self.seed.record({name: np.asarray(metrics[name])[None] for name in sorted(metrics)})
        self._filled, self._learned, self._lags = 0, Counter(), []


def _padded(values: np.ndarray, blank: Any) -> np.ndarray:
    full = blank.copy()
    full[: len(values)] = values
    return full

"""Asynchronous collection: act for whichever simulators are ready, and learn while they step.

The calling thread acts for every seed, and each seed has a thread that learns. A policy's lag is
the number of updates that the steps received so far have earned, and that its weights lack.
"""

import contextlib
import time
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from functools import partial
from numbers import Integral
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.agent import Agent, State
from jaxrl_algorithms.env import renumbered
from jaxrl_algorithms.off_policy.base import OffPolicyAgent
from jaxrl_assist.interrupts import uninterrupted
from jaxrl_assist.training import DEFAULT_LAG
from jaxrl_assist.training.asynchronous.compiled import ActAndLearn, act_and_learn, padded
from jaxrl_assist.training.asynchronous.learner import Arrival, LearnerThread
from jaxrl_assist.training.loop import Block, Loop
from jaxrl_assist.training.program import CHUNK_SECONDS
from jaxrl_assist.training.seed import Seed
from jaxrl_bridges.spaces import pack

PATIENCE = 0.02  # seconds that a ready simulator may wait for others to share its call
ACTING_STREAM = 0xAC7  # folded into a state's key, which parts the actor's from the learner's


class AsynchronousLoop(Loop):
    """Serves every seed from one pool. Each has its own state, and goes at its own pace."""

    def __init__(self, agent: Agent, seeds: list[Seed], bridge: Any, max_lag: int | None) -> None:
        if not isinstance(agent, OffPolicyAgent):
            raise ValueError(
                f"asynchronous collection is for ddpg, td3, sac and dqn: {agent.name} needs "
                "whole rollouts of one policy"
            )
        if agent.was_replaced("step"):
            raise ValueError(
                "asynchronous collection runs act, observe and update, and not the step that "
                "was replaced: collect in lock step"
            )
        if not bridge:
            raise ValueError(
                "asynchronous collection is for simulators behind a bridge: this environment "
                "runs inside JAX, where nothing waits"
            )
        if agent.env is not bridge:
            raise ValueError(
                "asynchronous collection steps the simulators itself, so it cannot apply "
                "wrappers: wrap the Gymnasium environment, or collect in lock step"
            )
        lag = DEFAULT_LAG if max_lag is None else max_lag
        if not (isinstance(lag, Integral) and lag >= 0):
            raise ValueError(f"max_lag must be a whole number, 0 or more, got {max_lag}")
        self._compiled: ActAndLearn = act_and_learn(agent)
        super().__init__(agent, seeds, bridge, self._compiled.start, size=1, donates=True)
        self._new_learner: partial[LearnerThread] = partial(
            LearnerThread, agent, self._compiled, max_lag=lag
        )
        self._actors: list[_SeedActor] = []
        self._learning: list[Future[None]] = []

    def run(self, checkpoint_seconds: float, progress: bool) -> float:
        self.bridge.interrupt()  # from here on, no state may step these simulators itself
        with ThreadPoolExecutor(len(self.blocks), "learner") as threads:
            try:
                with uninterrupted():
                    for block in filter(Block.live, self.blocks):
                        self._begin(block, threads)
                rate = super().run(checkpoint_seconds, progress)
            finally:
                for actor in self._actors:
                    actor.learner.stop()
        self._raise_failures()
        for seed in self.seeds:
            seed.report()
        return rate

    def _begin(self, block: Block, threads: ThreadPoolExecutor) -> None:
        learner = self._new_learner(block)
        self._actors.append(_SeedActor(self.bridge, self._compiled, learner))
        self._learning.append(threads.submit(learner.run, partial(self._finish, learner.seed)))

    def _finish(self, seed: Seed, state: State) -> None:
        self.final[seed] = state
        seed.save(state)

    def _advance(self, blocks: list[Block]) -> None:
        if actors := [actor for actor in self._actors if actor.learner.wanted > 0]:
            with uninterrupted():  # a pool that is interrupted in mid-message cannot be used again
                self._serve(actors, time.perf_counter() + CHUNK_SECONDS)
        else:
            wait(self._learning, CHUNK_SECONDS, FIRST_EXCEPTION)
        self._raise_failures()

    def _serve(self, actors: list["_SeedActor"], deadline: float) -> None:
        """Go on until `deadline`, or until a seed needs no more."""
        pool, ids = self.bridge.pool, np.concatenate([actor.ids for actor in actors])
        # Where simulators queue for a worker, some may wait to share a call and leave no one idle.
        least = max(1, min(len(ids), pool.num_envs // len(pool.pids)) - 1)
        while time.perf_counter() < deadline and all(a.learner.wanted > 0 for a in actors):
            ready = pool.ready(ids, least, PATIENCE)
            for actor in actors:
                actor.serve(ready)

    def _raise_failures(self) -> None:
        for future in filter(Future.done, self._learning):
            future.result()

    def _save(self) -> None:
        with uninterrupted(), contextlib.ExitStack() as locks:
            for actor in self._actors:
                locks.enter_context(actor.learner.lock)
            super()._save()


class _SeedActor:
    """Keeps a step in flight on each of one seed's simulators."""

    def __init__(self, bridge: Any, compiled: ActAndLearn, learner: LearnerThread) -> None:
        self.learner, self._pool, self._compiled = learner, bridge.pool, compiled
        states, n, layout = learner.block.states, bridge.num_envs, bridge.pool.layout
        self._first = int(learner.block.runs[0]) * n
        self.ids = self._first + np.arange(n)  # in the pool
        self._key = jax.random.key_data(jax.random.fold_in(states.key[0], ACTING_STREAM))
        obs, noise = jax.tree.map(lambda x: np.array(x)[0], (states.collector.obs, states.noise))
        obs = renumbered(bridge.observation_space, obs, -1)
        self._noise = self._first_noise = jax.device_put(noise)
        self._in_flight: dict[int, tuple[np.ndarray, float]] = {}  # each one's choice, and its lag
        rows = np.zeros((n, layout.info.stop), np.float32)
        for env, row in enumerate(rows):
            row[layout.obs] = pack(layout.observation_space, jax.tree.map(itemgetter(env), obs))
        self._act(np.arange(n), rows, 0.0)

    def serve(self, ready: np.ndarray) -> None:
        """Take the results of this seed's share of `ready`, and set those simulators going."""
        ids = ready[(self._first <= ready) & (ready <= self.ids[-1])][: max(self.learner.wanted, 0)]
        if not len(ids):
            return
        rows, envs = self._pool.recv(ids), ids - self._first
        pairs = zip(envs.tolist(), rows, strict=True)
        lag = self.learner.give([Arrival(env, row, *self._in_flight[env]) for env, row in pairs])
        if self.learner.wanted > 0:
            self._act(envs, rows, lag)

    def _act(self, envs: np.ndarray, rows: np.ndarray, lag: float) -> None:
        blanks = self._compiled.act_padding
        for first in range(0, len(envs), len(blanks[0])):
            some = slice(first, first + len(blanks[0]))
            memory = self._key, self._noise, self._first_noise
            arguments = padded(blanks, envs[some], rows[some])
            self._key, self._noise, *acted = self._compiled.act(
                self.learner.view, *memory, *arguments
            )
            actions, choices = (np.asarray(x)[: len(envs[some])] for x in acted)
            self._pool.send(actions, envs[some] + self._first, separately=True)
            for env, choice in zip(envs[some].tolist(), choices, strict=True):
                self._in_flight[env] = choice, lag

"""The host loop: compiled chunks, and between them logging, checkpoints and Ctrl-C."""

import contextlib
import dataclasses
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxrl_algorithms.agent import Agent, State
from jaxrl_algorithms.tuning import overlap, parallel
from jaxrl_assist.interrupts import uninterrupted
from jaxrl_assist.storage.checkpoint import load_learned
from jaxrl_assist.training.program import (
    CHUNK_SECONDS,
    Initialiser,
    check_memory,
    next_chunk,
    pick,
    program,
    stack,
    state_bytes,
)
from jaxrl_assist.training.seed import Seed

# On a bridge each chunk copies the state, replay included, so a large one gets longer chunks.
COPY_RATE = 20e6  # bytes for each second of a chunk
LONGEST_CHUNK = 5.0  # seconds


@dataclasses.dataclass
class Block:
    """Seeds that one compiled call advances together. `states` has a leading axis over them."""

    seeds: list[Seed]
    runs: np.ndarray  # their ids on a bridge
    states: State = None

    def live(self) -> list[tuple[int, Seed]]:
        return [(index, seed) for index, seed in enumerate(self.seeds) if seed.live]


class Loop(ABC):
    """Trains seeds in blocks of `size`, and saves them. A subclass says how a block advances.

    If it `donates`, its compiled code reuses the memory of the states that it is given, so the
    states from before a chunk are gone.
    """

    def __init__(
        self,
        agent: Agent,
        seeds: list[Seed],
        bridge: Any,
        start: Initialiser,
        size: int,
        donates: bool,
    ) -> None:
        check_memory(start.like, len(seeds))
        self.agent, self.seeds, self.bridge, self.donates = agent, seeds, bridge, donates
        self.final: dict[Seed, State] = {}
        self._start = start
        ids = np.arange(len(seeds), dtype=np.int32)
        self.blocks = [Block(seeds[i : i + size], ids[i : i + size]) for i in ids[::size]]

    def start(self, origins: list[Path]) -> None:
        """Give each seed its own checkpoint, or else a fresh state with an origin's networks."""
        stored = {seed: seed.open(self._start.like) for seed in self.seeds}

        def fresh(block: Block, index: int) -> State:
            state, run = pick(block.states, index), block.runs[index]
            return load_learned(origins[run % len(origins)], state) if origins else state

        def begin(block: Block) -> State:
            numbers = [seed.seed for seed in block.seeds]
            states = [stored.pop(seed) for seed in block.seeds]
            floats = jax.tree.map(
                lambda *x: np.array(x, np.float32), *(seed.config for seed in block.seeds)
            )
            resumed = any(states)
            if not all(states):
                block.states = self._start.init(np.array(numbers, np.int32), block.runs, floats)
            if origins or resumed:
                states = [state or fresh(block, index) for index, state in enumerate(states)]
                block.states = stack(states)._replace(config=jax.device_put(floats))
                if self.bridge and resumed:
                    block.states = self._start.restart(block.states, block.runs)
            for index, seed in enumerate(block.seeds):
                if not seed.live:
                    self.final[seed] = pick(block.states, index)
            return block.states

        with self._stopping_the_bridge():
            parallel.run_blocks(begin, self.blocks)
        for seed in self.seeds:
            if not seed.live:
                seed.save(self.final[seed])  # a crash may have left its policy behind
        if self.donates and self.seeds[0].folder:
            self._save()  # else a NaN before the first save would leave nothing

    def run(self, checkpoint_seconds: float, progress: bool) -> float:
        """Train to the end, and return the steps a second."""
        first, total = self._steps(), len(self.seeds) * self.seeds[0].target
        total *= self.agent.steps_per_iteration
        began = saved = time.perf_counter()
        bar = tqdm(total=total, initial=first, unit=" steps", unit_scale=True, disable=not progress)
        try:
            while blocks := [block for block in self.blocks if block.live()]:
                self._advance(blocks)
                for seed in self.seeds:
                    seed.report()
                bar.set_postfix(self._returns(), refresh=False)
                bar.update(self._steps() - bar.n)
                if time.perf_counter() - saved >= checkpoint_seconds:
                    self._save()
                    saved = time.perf_counter()
        finally:
            bar.close()
            self._save()
        return (self._steps() - first) / (time.perf_counter() - began)

    @abstractmethod
    def _advance(self, blocks: list[Block]) -> None:
        """Train `blocks` for a short while.

        Even after an error, each block's states must match the progress that its seeds have
        recorded, because `_save` runs next.
        """

    def _save(self) -> None:
        with uninterrupted():
            for block in self.blocks:
                for index, seed in block.live():
                    seed.save(pick(block.states, index))

    @contextlib.contextmanager
    def _stopping_the_bridge(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if self.bridge:
                self.bridge.interrupt()
            raise

    def _steps(self) -> int:
        return sum(seed.steps for seed in self.seeds)

    def _returns(self) -> dict[str, float]:
        latest = [x for seed in self.seeds if not math.isnan(x := seed.latest_return)]
        return {"return": float(np.mean(latest))} if latest else {}


class LockStepLoop(Loop):
    """Calls the agent's own `step`, in compiled chunks of iterations. Runs and sweeps use it.

    Args:
        alone: whether no other loop runs beside this one, so that it may take all the cores.
    """

    def __init__(self, agent: Agent, seeds: list[Seed], bridge: Any, alone: bool = True) -> None:
        size = parallel.block_size(len(seeds), lockstep=bool(bridge))
        spare_cores = alone and not bridge and overlap.has_spare_cores(len(seeds))
        self._program = program(agent, size, spare_cores)
        super().__init__(agent, seeds, bridge, self._program.start, size, self._program.donates)
        copied = size * state_bytes(self._start.like) if bridge else 0
        self._chunk, self._seconds = 1, max(CHUNK_SECONDS, min(copied / COPY_RATE, LONGEST_CHUNK))

    def _advance(self, blocks: list[Block]) -> None:
        def compute(block: Block) -> tuple[int, Any]:
            count = min(self._chunk, *(seed.target - seed.iterations for _, seed in block.live()))
            return count, self._program.chunk(block.states, np.int32(count))

        began = time.perf_counter()
        # Ctrl-C drops the chunks under way, unless they hold the only copy of their states.
        with uninterrupted() if self.donates else self._stopping_the_bridge():
            results = parallel.run_blocks(compute, blocks)
            with uninterrupted():
                self._accept(blocks, results)
        self._chunk = next_chunk(self._chunk, time.perf_counter() - began, self._seconds)

    def _accept(self, blocks: list[Block], results: list[Any]) -> None:
        for block, (count, (states, metrics, finite)) in zip(blocks, results, strict=True):
            before, block.states = block.states, states
            metrics, finite = jax.tree.map(np.asarray, (metrics, finite))
            for index, seed in block.live():
                take = seed.record if finite[index] else seed.diverge
                take({name: x[index, :count] for name, x in metrics.items()})
                if not seed.live and not (seed.diverged and self.donates):
                    self.final[seed] = pick(before if seed.diverged else states, index)
                    seed.save(self.final[seed])
            if not block.live():
                block.states = None

"""Real OpenSim through Ray and through HTTP, against local workers, all on this machine.

The three take turns at the same episodes, in lock step, and a ratio is the median over the turns.
Ray's daemons and the server pay for their work from the same cores, and idle through other turns.
"""

import argparse
import contextlib
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.choice import add_count, add_patterns, choose
from benchmarks.rows import Rows, rate_row
from benchmarks.timing import timed
from jaxrl_algorithms.resources import cores
from jaxrl_bridges import Pool
from jaxrl_bridges.remote import ray_session

WALKER, ARM = "opensim/Prosthetics-v2", "opensim/Arm-v1"
PRESET = {"fidelity": "fast", "observation": "relative", "action_repeat": 5}
# The environment, its options, simulators for each core, and steps of each in a turn.
CASES: dict[str, tuple[str, dict[str, Any], int, int]] = {
    "preset": (WALKER, PRESET, 4, 12),
    "single-steps": (WALKER, {"fidelity": "fast"}, 4, 50),
    "one-a-worker": (WALKER, {"fidelity": "fast"}, 1, 150),
    "reference": (WALKER, {}, 1, 30),
    "arm": (ARM, PRESET, 4, 70),
}
CAPACITY = "capacity"
SIMULATORS = (16, 64, 256)


class Timing(NamedTuple):
    rate: float  # steps a second
    client_ms: float  # of this process's CPU, for each message
    observations: np.ndarray


def configure(parser: argparse.ArgumentParser) -> None:
    add_patterns(parser, "--remote-cases", [*CASES, CAPACITY], ["preset", "single-steps"])
    add_count(parser, "--remote-turns", 5, "of each transport")


def run(args: argparse.Namespace) -> Rows:
    chosen = choose("case", [*CASES, CAPACITY], args.remote_cases)
    cases = [case for case in chosen if case in CASES]
    rows = compare(cases, args.remote_turns) if cases else []
    return rows + capacity() if CAPACITY in chosen else rows


def compare(cases: list[str], turns: int) -> Rows:
    with _ray() as ray, _http() as http:
        places = {"local workers": {}, "Ray": ray, "HTTP": http}
        return [row for case in cases for row in _contest(case, turns, places)]


def _contest(case: str, turns: int, places: dict[str, dict[str, Any]]) -> Rows:
    name, options, each, steps = CASES[case]
    options = options | {"workers": cores(), "spares": False}
    pools, starts = {}, {}
    with contextlib.ExitStack() as stack:
        for place, where in places.items():
            began = time.perf_counter()
            pools[place] = stack.enter_context(Pool(name, each * cores(), **options, **where))
            pools[place].reset(0)
            starts[place] = time.perf_counter() - began
        played = [[_play(pool, steps, turn) for pool in pools.values()] for turn in range(turns)]
    # Each of these has a row for each place, and a column for each turn.
    rates, costs, seen = (
        np.array([[x[i] for x in turn] for turn in played]).swapaxes(0, 1) for i in range(3)
    )
    peer, *others = places
    return [
        rate_row(f"{place}, {case}", peer, np.median(rates[i]), np.median(rates[0]))
        | {"ratio": np.median(rates[i] / rates[0]), "identical": np.array_equal(seen[i], seen[0])}
        | {"start_seconds": starts[place], "peer_start_seconds": starts[peer]}
        | {"client_ms": np.median(costs[i]), "peer_client_ms": np.median(costs[0])}
        for i, place in enumerate(others, 1)
    ]


def capacity() -> Rows:
    """Estimates, not measurements: a core for each simulator, and a network that takes no time.

    In lock step a round lasts as long as its slowest step. Asynchronously no simulator waits.
    """
    rows, rng = [], np.random.default_rng(0)
    for fidelity, steps in (("fast", 300), ("reference", 60)):
        with Pool(WALKER, 1, workers=1, spares=False, **PRESET | {"fidelity": fidelity}) as pool:
            pool.reset(0)
            seconds = [timed(partial(pool.step, action))[0] for action in _actions(pool, steps)]
        step = {"step_ms": 1000 * np.mean(seconds), "slowest_ms": 1000 * max(seconds)}
        for count in SIMULATORS:
            slowest = rng.choice(seconds, (10_000, count)).max(axis=1).mean()
            case = f"estimate: {count} simulators at {fidelity}, asynchronous"
            rates = float(count / np.mean(seconds)), count / slowest
            rows.append(rate_row(case, "estimate: lock step", *rates) | step)
    return rows


def _play(pool: Pool, steps: int, seed: int) -> Timing:
    actions = _actions(pool, steps)
    pool.reset(1000 * seed)
    began, used = time.perf_counter(), time.process_time()
    observations = np.array([pool.step(action)["obs"] for action in actions])
    rate = steps * pool.num_envs / (time.perf_counter() - began)
    return Timing(rate, 1000 * (time.process_time() - used) / (steps * cores()), observations)


def _actions(pool: Pool, steps: int) -> np.ndarray:
    shape = (steps, pool.num_envs, *pool.layout.action_space["shape"])
    return np.random.default_rng(0).random(shape)


@contextlib.contextmanager
def _ray() -> Iterator[dict[str, Any]]:
    seconds, ray = timed(lambda: ray_session.connect(True))
    print(f"Ray started in {seconds:.1f} s", file=sys.stderr)
    try:
        yield {"ray": True}
    finally:
        ray.shutdown()


@contextlib.contextmanager
def _http() -> Iterator[dict[str, Any]]:
    command = [sys.executable, "-m", "jaxrl_assist", "serve", WALKER, ARM, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            line = server.stderr.readline()
            if not (found := re.search(r"http://\S+", line)):
                raise ChildProcessError(f"the server did not start: {line.strip()}")
            yield {"server": found[0]}
        finally:
            server.terminate()

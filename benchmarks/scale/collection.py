"""Asynchronous DDPG against Gymnasium's AsyncVectorEnv, on stand-ins for OpenSim.

A stand-in simulates nothing: it sleeps for step times that were measured on the real simulator a
moment before, as if each had a core of its own. We act and learn; the peer only steps.
"""

import argparse
import time
import warnings
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from benchmarks.choice import add_count
from benchmarks.opensim import play
from benchmarks.rows import rate_row
from benchmarks.timing import sustained_rate

SIMULATORS, EPISODE_STEPS = 32, 20
# The fidelity, steps of 0.01 s in an action, and the width of the learner's two layers.
CASES = {
    "reference": ("reference", 1, 64),
    "reference-wide": ("reference", 1, 256),
    "fast-repeated": ("fast", 5, 256),
}


class StandIn(gymnasium.Env[np.ndarray, np.ndarray]):
    """Sleeps through `seconds` in order, from a random start. Its reward is the time slept."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (162,))
    action_space = gymnasium.spaces.Box(0, 1, (19,))

    def __init__(self, seconds: list[float]) -> None:
        self._seconds = seconds

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._at = self.np_random.integers(len(self._seconds))
        return self._observe(), {}

    def step(self, action: np.ndarray) -> Any:
        self._at = (self._at + 1) % len(self._seconds)
        time.sleep(self._seconds[self._at])
        return self._observe(), self._seconds[self._at], False, False, {}

    def _observe(self) -> np.ndarray:
        return self.np_random.random(162, np.float32)


NAME = f"{__name__}:StandIn-v0"
gymnasium.register("StandIn-v0", f"{__name__}:StandIn", max_episode_steps=EPISODE_STEPS)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--collection-cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seconds", type=float, default=4.0, help="that each side collects (4)")
    add_count(parser, "--episodes", 6, "that give the step times")
    parser.add_argument("--updates-per-step", type=float, default=0.25, help="of DDPG (0.25)")


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    if not 1 <= args.seconds <= 3600:
        raise ValueError("--seconds must be from 1 to 3600")
    rows, measured = [], {}
    for case in args.collection_cases:
        fidelity, repeat, width = CASES[case]
        if fidelity not in measured:
            measured[fidelity] = play(fidelity, range(args.episodes)).durations
        single = measured[fidelity]
        seconds = single[: len(single) // repeat * repeat].reshape(-1, repeat).sum(1)
        theirs, their_busy = _in_lock_step(seconds.tolist(), args.seconds)
        ours, busy, lag = _asynchronous(seconds, args.seconds, width, args.updates_per_step)
        label = f"{SIMULATORS} sleeping stand-ins, {case}"
        rows.append(
            rate_row(label, "AsyncVectorEnv with no learner", ours, theirs)
            | {"busy": busy, "peer_busy": their_busy, "policy_lag": lag}
            | {"step_ms": 1000 * seconds.mean(), "slowest_ms": 1000 * seconds.max()}
        )
    return rows


def _asynchronous(
    seconds: np.ndarray, duration: float, width: int, ratio: float
) -> tuple[float, float, float]:
    """Steps a second, the share of their time that the stand-ins sleep, and the mean lag."""
    import jaxrl_assist as ja

    steps = int(duration * SIMULATORS / seconds.mean())
    config = ja.DDPGConfig(
        hidden=(width, width),
        batch_size=128,
        buffer_size=10_000,
        learning_starts=0,
        updates_per_step=ratio,
        n_steps=3,
        rollout_steps=8,
    )
    options = {"workers": SIMULATORS, "spares": False, "seconds": seconds.tolist()}
    with ja.make(f"gymnasium/{NAME}", SIMULATORS, **options) as env:
        train = partial(ja.train, ja.ddpg(env, config), asynchronous=True, progress=False)
        train(1)  # start-up is left out, on both sides
        run = train(steps)
    rows = [row for row in run.metrics[0] if row["episodes"]]
    returns, counts = ([row[key] for row in rows] for key in ("episode_return", "episodes"))
    slept = np.average(returns, weights=counts) / EPISODE_STEPS
    lag = np.mean([row["policy_lag"] for row in run.metrics[0]])
    return run.steps_per_second, float(run.steps_per_second * slept / SIMULATORS), float(lag)


def _in_lock_step(seconds: list[float], duration: float) -> tuple[float, float]:
    builders = [partial(gymnasium.make, NAME, disable_env_checker=True, seconds=seconds)]
    with warnings.catch_warnings(action="ignore"):  # of JAX's threads, which no child uses
        envs = gymnasium.vector.AsyncVectorEnv(
            builders * SIMULATORS, context="fork", autoreset_mode="SameStep"
        )
    actions, slept = envs.action_space.sample(), []

    def steps() -> int:
        slept.append(envs.step(actions)[1].mean())
        return SIMULATORS

    try:
        envs.reset(seed=0)
        rate = sustained_rate(steps, duration)
        return rate, float(rate * np.mean(slept) / SIMULATORS)
    finally:
        envs.close()

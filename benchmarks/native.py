"""`python -m benchmarks native`: the JAX tasks beside Assistive Gym, in speed and in returns."""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks import fidelity
from benchmarks.bridge import TASKS, time_episodes
from benchmarks.choice import choose
from benchmarks.upstream import make_upstream
from jaxrl_bridges.assistive_gym import find_checkout
from jaxrl_bridges.pool import cores

NUM_ENVS = 128  # on each core, as in the presets
Rows = list[dict[str, Any]]


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("--cases", nargs="+", default=["speed"], help=", ".join(CASES))
    parser.add_argument("--tasks", nargs="+", default=TASKS, help="a task and a robot in each")
    parser.add_argument("--episodes", type=int, default=8, help="of Assistive Gym on each core (8)")
    parser.add_argument("--steps", type=float, default=1e7, help="of each task in `stress` (1e7)")


def run(args: argparse.Namespace) -> Rows:
    from jaxrl_assist import native

    cases, tasks = choose("case", CASES, args.cases), choose("task", native.names(), args.tasks)
    if args.episodes < 1 or not args.steps >= 1:
        raise ValueError("--episodes and --steps must be at least 1")
    if cases != ["stress"]:
        find_checkout()
    rows = []
    for case in cases:
        for task in tasks:
            rows += CASES[case](native.make(task, NUM_ENVS), task, args)
            print(f"{case}: {task} is done", file=sys.stderr)
    return rows


def speed(env: Any, task: str, args: argparse.Namespace) -> Rows:
    """Random actions, resets included, on every core. Start-up is reported beside the rate."""
    import jax

    from jaxrl_algorithms import parallel

    with _processes() as processes:
        times = processes.map(
            partial(time_episodes, partial(make_upstream, task), args.episodes), range(cores())
        )
        theirs = 200 * args.episodes * cores() / np.mean(list(times))

    def roll(seed: int) -> Any:
        state, _ = env.reset(jax.random.key(seed))
        return jax.lax.scan(env.step, state, actions)[1]

    actions = np.random.default_rng(0).uniform(-1, 1, (1000, NUM_ENVS, 7)).astype(np.float32)
    began = time.perf_counter()
    starts = len(env.bank.female)
    drawn = time.perf_counter()
    compiled = parallel.jit(roll).lower(0).compile()
    ready = time.perf_counter()
    runs = len(parallel.run_blocks(compiled, range(2 * cores())))
    ours = runs * len(actions) * NUM_ENVS / (time.perf_counter() - ready)
    return [
        {
            "case": task,
            "peer": "as upstream runs it",
            "ratio": ours / theirs,
            "steps_per_second": ours,
            "peer_steps_per_second": theirs,
            "compile_seconds": ready - drawn,
            "bank_seconds": drawn - began,
            "starts": starts,
        }
    ]


def returns(env: Any, task: str, args: argparse.Namespace) -> Rows:
    """Mean returns of three fixed controllers, here and in Assistive Gym at `reference`."""
    from benchmarks.native_controllers import CONTROLLERS, player
    from jaxrl_assist.stats import standard_error

    rows, play = [], player(env)
    for controller in ("zero", "random", "scripted"):
        with _processes() as processes:
            episode = partial(_real_return, task, controller)
            theirs = np.array(list(processes.map(episode, range(args.episodes * cores()))))
        ours = np.concatenate([play(seed, CONTROLLERS.index(controller))[0] for seed in range(4)])
        rows.append(
            {
                "case": f"{task}, {controller}",
                "peer": "Assistive Gym",
                "ratio": ours.mean() / theirs.mean(),
                "return": ours.mean(),
                "peer_return": theirs.mean(),
                "standard_error": standard_error(ours),
                "peer_standard_error": standard_error(theirs),
            }
        )
    return rows


def stress(env: Any, task: str, args: argparse.Namespace) -> Rows:
    """Random, extreme and ramming actions: is all finite, and how deep does the tool go?"""
    from benchmarks.native_controllers import CONTROLLERS, player
    from jaxrl_algorithms import parallel

    play, kinds = player(env), [CONTROLLERS.index(x) for x in ("random", "extreme", "ramming")]
    blocks = range(int(-(-args.steps // (200 * NUM_ENVS))))
    play(0, 0)  # compiles
    results = parallel.run_blocks(lambda block: play(block, kinds[block % len(kinds)]), blocks)
    _, finite, overlap, clearance = np.concatenate(results, -1)
    return [
        {
            "case": task,
            "steps": 200 * len(finite),
            "episodes_not_finite": int((finite == 0).sum()),
            "deepest_overlap": overlap.max(),
            "least_clearance": clearance.min(),
        }
    ]


def _processes() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn"))


def _real_return(task: str, controller: str, seed: int) -> float:
    controllers = {
        "zero": lambda _, rng: np.zeros(7),
        "random": lambda _, rng: rng.uniform(-1, 1, 7),
        "scripted": fidelity.scripted,
    }
    with gym.make(f"assistive-gym/{task}-v1") as env:
        return fidelity.episode(env, seed, controllers[controller])[1]


CASES = {"speed": speed, "returns": returns, "stress": stress}

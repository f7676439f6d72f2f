"""`python -m benchmarks native`: the JAX tasks beside Assistive Gym, in speed and in returns."""

import argparse
import sys
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks import fidelity
from benchmarks.bridge import TASKS, free_running_rate
from benchmarks.choice import add_count, add_patterns, choose
from benchmarks.rows import Rows, rate_row
from benchmarks.timing import fresh_processes, timed
from benchmarks.upstream import make_upstream
from jaxrl_algorithms.resources import cores
from jaxrl_bridges.assistive_gym import EPISODE_STEPS, find_checkout

NUM_ENVS = 128  # on each core, as in the presets


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_patterns(parser, "--cases", CASES, ["speed"])
    parser.add_argument("--tasks", nargs="+", default=TASKS, help="a task and a robot in each")
    add_count(parser, "--episodes", 8, "of Assistive Gym on each core")
    add_count(parser, "--steps", 10_000_000, "of each task in `stress`")


def run(args: argparse.Namespace) -> Rows:
    from jaxrl_assist import native

    cases, tasks = choose("case", CASES, args.cases), choose("task", native.names(), args.tasks)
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

    from jaxrl_algorithms.tuning import parallel

    theirs = free_running_rate(partial(make_upstream, task), args.episodes)

    def roll(seed: int) -> Any:
        state, _ = env.reset(jax.random.key(seed))
        return jax.lax.scan(env.step, state, actions)[1]

    actions = np.random.default_rng(0).uniform(-1, 1, (1000, NUM_ENVS, 7)).astype(np.float32)
    drawing, starts = timed(lambda: len(env.bank.female))
    compiling, compiled = timed(lambda: parallel.jit(roll).lower(0).compile())
    seconds, runs = timed(lambda: parallel.run_blocks(compiled, range(2 * cores())))
    ours = len(runs) * len(actions) * NUM_ENVS / seconds
    start_up = {"compile_seconds": compiling, "bank_seconds": drawing, "starts": starts}
    return [rate_row(task, "as upstream runs it", ours, theirs) | start_up]


def returns(env: Any, task: str, args: argparse.Namespace) -> Rows:
    """Mean returns of three fixed controllers, here and in Assistive Gym at `reference`."""
    from benchmarks.native_controllers import CONTROLLERS, player
    from jaxrl_assist.stats import standard_error

    rows, play = [], player(env)
    for controller in ("zero", "random", "scripted"):
        with fresh_processes(cores()) as processes:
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
    from jaxrl_algorithms.tuning import parallel

    play, kinds = player(env), [CONTROLLERS.index(x) for x in ("random", "extreme", "ramming")]
    blocks = range(-(-args.steps // (EPISODE_STEPS * NUM_ENVS)))
    play(0, 0)  # compiles
    results = parallel.run_blocks(lambda block: play(block, kinds[block % len(kinds)]), blocks)
    _, finite, overlap, clearance = np.concatenate(results, -1)
    return [
        {
            "case": task,
            "steps": EPISODE_STEPS * len(finite),
            "episodes_not_finite": int((finite == 0).sum()),
            "deepest_overlap": overlap.max(),
            "least_clearance": clearance.min(),
        }
    ]


def _real_return(task: str, controller: str, seed: int) -> float:
    controllers = {
        "zero": lambda _, rng: np.zeros(7),
        "random": lambda _, rng: rng.uniform(-1, 1, 7),
        "scripted": fidelity.scripted,
    }
    with gym.make(f"assistive-gym/{task}-v1") as env:
        return fidelity.episode(env, seed, controllers[controller])[1]


CASES = {"speed": speed, "returns": returns, "stress": stress}

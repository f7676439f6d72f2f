"""Whole commands in fresh processes, at a usual size and at ten times that.

A command runs twice: cold, with an empty compilation cache, and then warm.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.choice import add_patterns, choose
from benchmarks.sizes import Cost, at_two_sizes, write_force_log

PPO = "train ppo gymnax/Pendulum-v1"


class Case(NamedTuple):
    command: str  # it writes to `out`, in an empty folder
    size: int | None = None  # the usual value of {n}
    first: str = ""  # an untimed command that makes its input


CASES = {
    "help": Case("--help"),
    "envs": Case("envs"),
    "train-steps": Case(PPO + " --out out --steps {n}", 100_000),
    "train-seeds": Case(PPO + " --out out --steps 50000 --seeds {n}", 2),
    "train-envs": Case(PPO + " --out out --steps 200000 --num-envs {n}", 16),
    "train-replay": Case(
        "train td3 gymnax/Pendulum-v1 --out out --steps 5000 --buffer-size {n}", 1_000_000
    ),
    "train-bridge": Case("train ppo gymnasium/CartPole-v1 --out out --steps {n}", 20_000),
    "eval": Case("eval pretrained/FeedingBaxter --episodes {n}", 100),
    "plot": Case("plot run --out out.png", 2, PPO + " --out run --steps 50000 --seeds {n}"),
    "render": Case("render pretrained/FeedingBaxter --out out.gif --seconds {n}", 2),
    "export": Case("export pretrained/FeedingBaxter --out out"),
    "sweep": Case(
        "sweep q-learning drinking --vary learning_rate=0.2,0.5,0.8 --out out --seeds {n}", 1000
    ),
    "drinking-compare": Case("drinking compare --seeds {n}", 100),
    "drinking-solve": Case("drinking solve --out out.json --levels {n}", 100),
    "drinking-replay": Case("drinking replay forces-{n}.csv", 30_000),
}


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_patterns(parser, "--cases", CASES)


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    names = choose("case", CASES, args.cases)
    return [at_two_sizes(name, CASES[name].size, partial(_cost, CASES[name])) for name in names]


def _cost(case: Case, size: int | None) -> Cost:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "forces-{n}.csv" in case.command and size:
            write_force_log(folder / f"forces-{size}.csv", size)
        if case.first:
            _time(case.first.format(n=size), folder)
        cold, megabytes = _time(case.command.format(n=size), folder)
        for path in folder.glob("out*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        warm, _ = _time(case.command.format(n=size), folder)
    return Cost(cold, warm, megabytes)


def _time(command: str, folder: Path) -> tuple[float, float]:
    """Seconds by the clock, and the peak memory in MB of its largest process."""
    variables = {k: x for k, x in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "jaxrl_assist", *command.split()],
            cwd=folder,
            env=variables | {"XDG_CACHE_HOME": str(folder / "cache")},
            stdout=subprocess.DEVNULL,
            stderr=log,
        )
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        if child.returncode:
            log.seek(0)
            raise ChildProcessError(f"`{command}` failed:\n{log.read()[-2000:]}")
    return seconds, usage.ru_maxrss / 1024

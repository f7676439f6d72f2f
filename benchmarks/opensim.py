"""The OpenSim bridge against osim-rl, and DDPG on it against Stable-Baselines3 on osim-rl."""

import argparse
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import psutil

from benchmarks.choice import add_count
from benchmarks.osim_rl import Upstream
from benchmarks.rows import rate_row
from benchmarks.timing import fresh_processes
from jaxrl_bridges.extras import require

CASES = ("fast", "reference", "training", "memory")
MODES = ("asynchronous", "lock-step")
NAME = "opensim/Prosthetics-v2"
HOLDS = (1, 4, 10)  # steps that a random action lasts, in one episode after another
COMPARED_STEP = 50

# Both learners' settings.
NUM_ENVS, HIDDEN, BATCH, BUFFER, WARM_UP, NOISE = 8, (256, 256), 128, 100_000, 32, 0.3


class Played(NamedTuple):
    rate: float  # steps a second over whole episodes, resets included
    durations: np.ndarray  # seconds of each step
    pelvises: np.ndarray  # (episodes, 3) after 0.5 s


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    add_count(parser, "--episodes", 12, "of random actions")
    add_count(parser, "--seed", 100, "of learners and episodes", least=0)
    add_count(parser, "--training-steps", 1920, "of each learner", least=100)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES, help="of our training")
    parser.add_argument("--updates-per-step", type=float, nargs="+", default=(0.25, 1.0))
    add_count(parser, "--memory-steps", 100_000, "over which memory is watched", least=100)


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    if not all(r > 0 and (r * NUM_ENVS).is_integer() for r in args.updates_per_step):
        raise ValueError(f"--updates-per-step must be multiples of {1 / NUM_ENVS}")
    rows, seeds = [], range(args.seed, args.seed + args.episodes)
    if fidelities := [case for case in CASES[:2] if case in args.cases]:
        theirs, their_durations, wanted = _alone(play, None, seeds)
        for fidelity in fidelities:
            ours, durations, found = _alone(play, fidelity, seeds)
            errors = 1000 * np.linalg.norm(found - wanted, axis=1)
            rows.append(
                rate_row(f"steps at {fidelity}", "osim-rl", ours, theirs)
                | {"median_error_mm": np.median(errors), "max_error_mm": errors.max()}
                | {"slowest_ms": 1000 * durations.max()}
                | {"peer_slowest_ms": 1000 * their_durations.max()}
            )
    if "training" in args.cases:
        for ratio in args.updates_per_step:
            theirs, their_start = _alone(_their_ddpg, args.training_steps, ratio, args.seed)
            for mode in args.modes:
                ours, start = _alone(_ddpg, args.training_steps, ratio, args.seed, mode)
                case = f"DDPG, {mode}, {ratio:g} updates a step"
                rows.append(
                    rate_row(case, "stable-baselines3 on osim-rl", ours, theirs)
                    | {"start_seconds": start, "peer_start_seconds": their_start}
                )
    if "memory" in args.cases:
        early, late = _alone(_memory, args.memory_steps)
        row = {"case": f"memory after {args.memory_steps} steps", "peer": "ours after a tenth"}
        rows.append(row | {"ratio": early / late, "megabytes": late, "peer_megabytes": early})
    return rows


def _alone(function: Callable[..., Any], *args: Any) -> Any:
    """Call it in a new process: how OpenSim was loaded changes its speed."""
    with fresh_processes(1) as pool:
        return pool.submit(function, *args).result()


def play(fidelity: str | None, seeds: range) -> Played:
    """An episode of random actions for each seed. With no `fidelity`, osim-rl plays."""
    durations, resets, pelvises = [], 0.0, []
    for seed in seeds:
        # A new instance each time, as upstream's episodes depend on the one before.
        env: Any = gymnasium.make(NAME, fidelity=fidelity) if fidelity else Upstream()
        actions = np.random.default_rng(seed).random((1000, 19)).repeat(HOLDS[seed % 3], axis=0)
        began = time.perf_counter()
        env.reset(seed=seed)
        resets += time.perf_counter() - began
        for step, action in enumerate(actions, 1):
            began = time.perf_counter()
            over = any(env.step(action)[2:4])
            durations.append(time.perf_counter() - began)
            if step == COMPARED_STEP or (over and step < COMPARED_STEP):
                pelvises.append(env.unwrapped.get_state_desc()["body_pos"]["pelvis"])
            if over:
                break
    rate = len(durations) / (sum(durations) + resets)
    return Played(rate, np.array(durations), np.array(pelvises))


def _ddpg(steps: int, ratio: float, seed: int, mode: str) -> tuple[float, float]:
    """Steps a second, and the seconds before them: imports, workers and compilation."""
    began = time.perf_counter()
    from jaxrl_algorithms.off_policy.ddpg import DDPGConfig, ddpg
    from jaxrl_assist.environments.registry import make
    from jaxrl_assist.training.run import train

    config = DDPGConfig(
        hidden=HIDDEN,
        batch_size=BATCH,
        buffer_size=BUFFER,
        learning_starts=0,
        updates_per_step=ratio,
        noise_scale=NOISE,
        normalise_observations=True,
        rollout_steps=8,
        precision="float32",
    )
    with make(NAME, NUM_ENVS, fidelity="fast") as env:
        run = train(
            ddpg(env, config), steps, seed=seed, asynchronous=mode == "asynchronous", progress=False
        )
        return run.steps_per_second, time.perf_counter() - began - run.steps / run.steps_per_second


def _their_ddpg(steps: int, ratio: float, seed: int) -> tuple[float, float]:
    began = time.perf_counter()
    sb3 = require("stable_baselines3", "bench")
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

    env = VecNormalize(SubprocVecEnv([Upstream] * NUM_ENVS, "fork"), norm_reward=False)
    try:
        model = sb3.DDPG(
            "MlpPolicy",
            env,
            learning_rate=3e-4,
            buffer_size=BUFFER,
            learning_starts=0,
            batch_size=BATCH,
            gradient_steps=round(ratio * NUM_ENVS),
            action_noise=NormalActionNoise(np.zeros(19), np.full(19, NOISE)),
            policy_kwargs={"net_arch": list(HIDDEN)},
            seed=seed,
            device="cpu",
        )
        model.learn(WARM_UP)
        started = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        return (model.num_timesteps - WARM_UP) / (time.perf_counter() - started), started - began
    finally:
        env.close()


def _memory(steps: int) -> list[float]:
    """Resident megabytes after a tenth of `steps` random steps, and after all of them."""
    env, sizes = gymnasium.make(NAME, fidelity="fast"), []
    env.reset(seed=0)
    env.action_space.seed(0)
    for step in range(1, steps + 1):
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
        if step in (steps // 10, steps):
            sizes.append(psutil.Process().memory_info().rss / 1e6)
    return sizes

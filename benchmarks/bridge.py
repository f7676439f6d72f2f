"""`python -m benchmarks bridge`: environment steps a second by wall clock, on every core.

Start-up is left out of each rate, and reported beside it where it is large.
"""

import argparse
import math
import statistics
import time
import warnings
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.choice import add_count, add_patterns, choose
from benchmarks.rows import Rows, rate_row
from benchmarks.timing import fresh_processes, timed
from benchmarks.upstream import make_upstream
from jaxrl_algorithms.resources import cores
from jaxrl_bridges import Pool
from jaxrl_bridges.assistive_gym import EPISODE_STEPS, find_checkout
from jaxrl_bridges.extras import require

TASKS = ("FeedingBaxter", "BedBathingSawyer", "ScratchItchJaco")
TRAINED = "assistive-gym/FeedingBaxter-v1"
CHEAP = (("CartPole-v1", 2), ("CartPole-v1", 16), ("Pendulum-v1", 50))


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_patterns(parser, "--cases", CASES)
    add_count(parser, "--episodes", 6, "of each task on each core")
    add_count(parser, "--iterations", 2, "of PPO")


def run(args: argparse.Namespace) -> Rows:
    chosen = choose("case", CASES, args.cases)
    if chosen != ["cheap"]:
        find_checkout()
    return [row for case in chosen for row in CASES[case](args)]


def simulators(args: argparse.Namespace) -> Rows:
    """Ours at `fast` and upstream, on the same seeds."""
    rows = []
    for task in TASKS:
        name = f"assistive-gym/{task}-v1"
        ours = free_running_rate(partial(gym.make, name, fidelity="fast"), args.episodes)
        theirs = free_running_rate(partial(make_upstream, name), args.episodes)
        rows.append(rate_row(task, "as upstream runs it", ours, theirs))
    mean = statistics.geometric_mean(row["ratio"] for row in rows)
    return [*rows, {"case": "geometric mean", "peer": "as upstream runs it", "ratio": mean}]


def free_running_rate(build: Any, episodes: int) -> float:
    """Steps a second of random actions, resets included, in a process on each core."""
    with fresh_processes(cores()) as processes:
        seconds = processes.map(partial(_time_episodes, build, episodes), range(cores()))
        return EPISODE_STEPS * episodes * cores() / statistics.mean(seconds)


def _time_episodes(build: Any, count: int, process: int) -> float:
    with build() as env:
        env.reset(seed=0)
        env.action_space.seed(process)
        began = time.perf_counter()
        for episode in range(count):
            env.reset(seed=1000 * (process + 1) + episode)
            for _ in range(EPISODE_STEPS):
                env.step(env.action_space.sample())
        return time.perf_counter() - began


def training(args: argparse.Namespace) -> Rows:
    """The preset's PPO beside Stable-Baselines3 at the same settings, and beside no learner."""
    import jaxrl_assist as ja

    config, options, _ = ja.preset("ppo", TRAINED)
    steps = args.iterations * options["num_envs"] * config.rollout_steps
    theirs, their_start = _stable_baselines(config, options["num_envs"], steps)
    began = time.perf_counter()
    with ja.make(TRAINED, **options) as env:
        agent = ja.ppo(env, config)
        first = ja.train(agent, agent.steps_per_iteration, progress=False)  # loads every simulator
        start = time.perf_counter() - began - first.steps / first.steps_per_second
        ours = ja.train(agent, steps, seed=1, progress=False).steps_per_second
        shape = (steps // env.num_envs, env.num_envs, *env.action_space.shape)
        noise = np.random.default_rng(0).normal(0, math.exp(config.initial_log_std), shape)
        raw = _rate(env.pool, noise.clip(-1, 1))
    starts = {"start_seconds": start, "peer_start_seconds": their_start}
    return [
        rate_row("PPO on FeedingBaxter", "Stable-Baselines3, SubprocVecEnv", ours, theirs) | starts,
        rate_row("PPO on FeedingBaxter", "the same workers with no learner", ours, raw),
    ]


def _stable_baselines(config: Any, num_envs: int, steps: int) -> tuple[float, float]:
    sb3 = require("stable_baselines3", "bench")
    vectors = sb3.common.vec_env
    began = time.perf_counter()
    builders = [partial(make_upstream, TRAINED)] * num_envs
    env = vectors.VecNormalize(vectors.SubprocVecEnv(builders, start_method="fork"))
    try:
        model = sb3.PPO(
            "MlpPolicy",
            env,
            learning_rate=config.learning_rate,
            n_steps=config.rollout_steps,
            batch_size=num_envs * config.rollout_steps // config.minibatches,
            n_epochs=config.epochs,
            gamma=config.gamma,
            gae_lambda=config.gae_lambda,
            clip_range=config.clip,
            policy_kwargs={"net_arch": list(config.hidden), "log_std_init": config.initial_log_std},
            seed=0,
        )
        model.learn(0)  # resets
        ready = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        return steps / (time.perf_counter() - ready), ready - began
    finally:
        env.close()


def cheap(args: argparse.Namespace) -> Rows:
    """The cost of the plumbing: the pool from Python, and the bridge from a compiled loop."""
    rows = []
    for name, n in CHEAP:
        with warnings.catch_warnings(action="ignore"):  # of JAX's threads, which no child uses
            theirs = gym.make_vec(name, n, "async", {"context": "fork"})
        theirs.action_space.seed(0)
        actions = np.array([theirs.action_space.sample() for _ in range(5000)])
        try:
            peer = _rate(theirs, actions[:2000])
        finally:
            theirs.close()
        with Pool(name, n) as pool:
            rates = {"Pool": _rate(pool, actions)}
        rates["scan"] = _compiled(name, actions)
        for way, ours in rates.items():
            rows.append(rate_row(f"{name} x {n}, {way}", "AsyncVectorEnv", ours, peer))
    return rows


def _compiled(name: str, actions: np.ndarray) -> float:
    import jax

    import jaxrl_assist as ja

    with ja.make(f"gymnasium/{name}", actions.shape[1]) as env:
        state, _ = env.reset(jax.random.key(0))
        loop = jax.jit(partial(jax.lax.scan, env.step)).lower(state, actions).compile()
        seconds, _ = timed(lambda: jax.block_until_ready(loop(state, actions)))
        return len(actions) * env.num_envs / seconds


def _rate(envs: Any, actions: np.ndarray) -> float:
    envs.reset(seed=0)
    began = time.perf_counter()
    for row in actions:
        envs.step(row)
    return len(actions) * envs.num_envs / (time.perf_counter() - began)


CASES = {"simulators": simulators, "training": training, "cheap": cheap}

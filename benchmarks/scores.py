"""`python -m benchmarks scores`: the presets against published scores.

The scores and step budgets are those of Stable-Baselines3's documentation and its RL Zoo, but for
Brax's task, whose best possible return is 1000. PPG and SAC are held to PPO's and TD3's.
"""

import argparse
import dataclasses
import statistics
import sys
import time
from typing import Any, NamedTuple

from benchmarks.choice import add_count, add_patterns, choose
from jaxrl_assist.cli import flags

REACHER = "gymnasium/pybullet_envs_gymnasium:ReacherBulletEnv-v0"


class Case(NamedTuple):
    algorithm: str
    env: str
    steps: int
    target: float
    seeds: int = 5
    control: bool = False  # it lacks the memory that the task needs, and should fall short


CASES = {
    "ppo-cartpole": Case("ppo", "gymnax/CartPole-v1", 100_000, 500),
    "ppg-cartpole": Case("ppg", "gymnax/CartPole-v1", 100_000, 500),
    "dqn-cartpole": Case("dqn", "gymnax/CartPole-v1", 50_000, 500),
    "ddpg-pendulum": Case("ddpg", "gymnax/Pendulum-v1", 20_000, -152),
    "td3-pendulum": Case("td3", "gymnax/Pendulum-v1", 20_000, -152),
    "sac-pendulum": Case("sac", "gymnax/Pendulum-v1", 20_000, -152),
    "recurrent-ppo-cartpole-novel": Case("recurrent-ppo", "gymnax/CartPoleNoVel-v1", 100_000, 500),
    "recurrent-ppo-pendulum-novel": Case("recurrent-ppo", "gymnax/PendulumNoVel-v1", 100_000, -218),
    "ppo-cartpole-novel": Case("ppo", "gymnax/CartPoleNoVel-v1", 100_000, 500, control=True),
    "ppo-pendulum-novel": Case("ppo", "gymnax/PendulumNoVel-v1", 100_000, -218, control=True),
    "ppo-brax-inverted-pendulum": Case("ppo", "brax/inverted_pendulum", 2_000_000, 950),
    "ppo-reacher": Case("ppo", REACHER, 1_000_000, 17, seeds=1),
    "ddpg-reacher": Case("ddpg", REACHER, 300_000, 15.6, seeds=1),
}


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_patterns(parser, "--cases", CASES)
    add_count(parser, "--seed", 0, "the first seed", least=0)
    parser.add_argument("--seeds", type=int, help="how many (5, and 1 through a bridge)")
    add_count(parser, "--episodes", 1000, "to evaluate a seed on")
    parser.add_argument(
        "--set",
        nargs="+",
        type=flags.assignment,
        default=[],
        metavar="FIELD=VALUE",
        help="change the presets' config, as refresh_carries=true",
    )


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    rows = []
    for name in choose("case", CASES, args.cases):
        rows.append({"case": name} | score(CASES[name], args))
        print(f"{name}: median {rows[-1]['median']:.1f}", file=sys.stderr)
    return rows


def score(case: Case, args: argparse.Namespace) -> dict[str, Any]:
    """Train the preset for its own length, within the budget, and evaluate each final policy."""
    import jaxrl_assist as ja
    from jaxrl_assist.algorithms import algorithm, config_from
    from jaxrl_assist.environments.registry import find, opened

    config, options, steps = ja.preset(case.algorithm, case.env)
    config = config_from(case.algorithm, dataclasses.asdict(config) | dict(args.set))
    seeds, began = args.seeds or case.seeds, time.perf_counter()
    with opened(case.env, runs=seeds, **options) as env:
        agent = algorithm(case.algorithm)[0](env, config)
        steps = min(steps, case.steps - case.steps % agent.steps_per_iteration)
        trained = ja.train(agent, steps, seed=args.seed, seeds=seeds, progress=sys.stderr.isatty())
    if not find(case.env).family.bridged:
        options |= {"num_envs": min(args.episodes, 100)}
    with opened(case.env, **options) as env:
        returns = [
            ja.evaluate(trained.policy(seed), env, args.episodes, seed).mean_return
            for seed in trained.states
        ]
    median = statistics.median(returns)
    return {
        "steps": trained.steps,
        "median": median,
        "target": case.target,
        "reached": median >= case.target,
        "expected": not case.control,
        "returns": returns,
        "seconds": time.perf_counter() - began,
    }

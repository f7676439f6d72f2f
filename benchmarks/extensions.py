"""What users add, against the same training without it. The two take turns in `ja.train`."""

import argparse
import runpy
import statistics
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def _wrapped(name, wrap, **changes):
    import jaxrl_assist as ja

    config, options, _ = ja.preset("ppo", name)
    env = ja.make(name, **options | changes)
    return ja.ppo(env, config), ja.ppo(wrap(ja.wrappers, env), config)


def _noise_and_delay(wrappers, env):
    return wrappers.ActionDelay(wrappers.ObservationNoise(env, 0.01), 2)


def _registered():
    import jaxrl_assist as ja

    task = runpy.run_path(str(EXAMPLES / "own_task.py"), run_name="__main__")["Steady"]
    config, options, _ = ja.preset("ppo", "Steady")
    direct = ja.Batched(task(), options["num_envs"], 30)
    return ja.ppo(direct, config), ja.ppo(ja.make("Steady", **options), config)


# Each builds the plain agent and the extended one.
CASES = {
    "registered": _registered,
    "noise-delay-pendulum": lambda: _wrapped("gymnax/Pendulum-v1", _noise_and_delay),
    "noise-delay-100-envs": lambda: _wrapped("gymnax/Pendulum-v1", _noise_and_delay, num_envs=100),
    "noise-delay-feeding": lambda: _wrapped("native/FeedingBaxter", _noise_and_delay, starts=256),
}


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--turns", type=int, default=9, help="of each side (9)")
    parser.add_argument("--seconds", type=float, default=0.5, help="of a turn (0.5)")


def run(args: argparse.Namespace) -> list[dict]:
    import jaxrl_assist as ja

    def rate(agent, steps):
        return ja.train(agent, steps, progress=False).steps_per_second

    rows = []
    for name in args.cases:
        agents = CASES[name]()
        size = agents[0].steps_per_iteration
        steps = max(size, int(args.seconds * max(rate(agent, 4 * size) for agent in agents)))
        turns = [[rate(agent, steps) for agent in agents] for _ in range(args.turns)]
        plain, extended = (statistics.median(rates) for rates in zip(*turns, strict=True))
        kept = statistics.median(theirs / ours for ours, theirs in turns)
        rows.append({"case": name, "plain": plain, "extended": extended, "kept": kept})
    return rows

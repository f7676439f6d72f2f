"""DDPG on the prosthetics task, with the parts of the recipe added one by one at equal budgets."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.choice import add_count
from jaxrl_assist.cli import flags
from jaxrl_assist.cli.cache import use_compilation_cache
from jaxrl_assist.files import refuse_existing, save_figure, write_table

log = logging.getLogger("jaxrl_assist.ablation")

NAME = "opensim/Prosthetics-v2"
MEMBERS = 3  # the ensemble is of this many of the last variant's newest checkpoints
EVALUATION_ENVS = 10

Curves = dict[str, np.ndarray]  # by variant: (checkpoints, seeds, 2), score and then fall rate


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    add_count(parser, "--steps", 100_000, "actions that each variant and seed trains for")
    add_count(parser, "--seed", 0, "the first training seed", least=0)
    add_count(parser, "--seeds", 3, "how many training seeds")
    add_count(parser, "--checkpoints", 5, "points on each curve")
    add_count(parser, "--episodes", 20, "that score each checkpoint")
    parser.add_argument(
        "--gait",
        type=lambda text: flags.assignment(f"gait={text}")[1],
        default="synthetic",
        help="a gait file, or JSON of files by speed (synthetic)",
    )
    parser.add_argument("--asynchronous", action="store_true", help="as for `train`")
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"), help="a new folder")
    parser.add_argument("--resume", action="store_true", help="go on with the runs in --out")


def variants(base: dict[str, Any], gait: Any, gamma: float) -> dict[str, dict[str, Any]]:
    """The options of each variant's environment. Each adds to the one before."""
    baseline = base | {"observation": "relative", "features": False, "reward": "challenge"}
    features = baseline | {"features": True}
    # A perfect step earns 1 in place of 10; the scale keeps the values as large as they were.
    shaped = features | {"reward": "speed", "reward_scale": 10 * base["reward_scale"]}
    potential = shaped | {"gait": gait, "gamma": gamma}
    return {
        "baseline": baseline,
        "features": features,
        "reward-shaping": shaped,
        "gait-potential": potential,
    }


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    from jaxrl_algorithms.off_policy.ddpg import ddpg
    from jaxrl_assist.environments.registry import make
    from jaxrl_assist.presets import preset
    from jaxrl_assist.stats import standard_error
    from jaxrl_assist.training.snapshots import train_checkpoints
    from jaxrl_bridges.opensim.gait import GaitPotential

    if not args.resume:
        refuse_existing(args.out)
    GaitPotential(args.gait)  # a bad file fails now, and not after three variants
    use_compilation_cache()
    config, base, _ = preset("ddpg", NAME)
    config = config.replace(schedule_steps=float(args.steps))
    plan = {"seed": args.seed, "seeds": args.seeds, "resume": args.resume}
    plan["asynchronous"] = args.asynchronous
    curves: Curves = {}
    for name, options in variants(base, args.gait, config.gamma).items():
        log.info("training %s", name)
        with make(NAME, runs=args.seeds, **options) as env:
            agent = ddpg(env, config)
            files = train_checkpoints(agent, args.steps, args.checkpoints, args.out / name, **plan)
        curves[name] = _score(list(files.values()), 1, args.episodes)
    curves["ensemble"] = _score(list(files.values()), MEMBERS, args.episodes)

    steps = args.steps * np.arange(1, args.checkpoints + 1) // args.checkpoints
    table = [
        {
            "variant": name,
            "steps": args.steps,
            "seeds": args.seeds,
            "score": curve[-1, :, 0].mean(),
            "standard_error": float(standard_error(curve[-1, :, 0])),
            "fall_rate": curve[-1, :, 1].mean(),
        }
        for name, curve in curves.items()
    ]
    points = [
        {"variant": name, "steps": steps[at], "seed": args.seed + seed}
        | dict(zip(("score", "fall_rate"), curve[at, seed], strict=True))
        for name, curve in curves.items()
        for at, seed in np.ndindex(curve.shape[:2])
    ]
    write_table(args.out / "table.csv", table)
    write_table(args.out / "curves.csv", points)
    _plot(steps, curves, args.out / "curves.png")
    return table


def _score(files: list[list[Path]], members: int, episodes: int) -> np.ndarray:
    """A curve from each seed's checkpoints, each joined by those before it, `members` in all."""
    from jaxrl_assist.analysis.evaluation import evaluate
    from jaxrl_assist.cli.trained import environment_for
    from jaxrl_assist.environments.registry import make
    from jaxrl_assist.export.numpy_policy import load
    from jaxrl_assist.storage.ensembles import ensemble

    name, options = environment_for(load(files[0][0]).graph, None)
    curve = np.zeros((len(files[0]), len(files), 2))
    with make(name, min(episodes, EVALUATION_ENVS), **options) as env:
        for at, seed in np.ndindex(curve.shape[:2]):
            policy = ensemble(files[seed][: at + 1][-members:])
            summary = evaluate(policy, env, episodes).summary()
            curve[at, seed] = summary["mean_return"], summary["fall_rate"]
    return curve


def _plot(steps: np.ndarray, curves: Curves, out: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    panels: Any = figure.subplots(1, 2)
    for column, (axes, label) in enumerate(zip(panels, ("score", "fall rate"), strict=True)):
        for name, curve in curves.items():
            values = curve[..., column]
            (line,) = axes.plot(steps, values.mean(1), marker="o", label=name)
            band = values.min(1), values.max(1)
            axes.fill_between(steps, *band, alpha=0.12, color=line.get_color())
        axes.set(xlabel="actions in training", ylabel=label, xlim=(0, None))
        axes.grid(alpha=0.3)
    panels[1].set_ylim(-0.05, 1.05)
    panels[1].legend()
    figure.suptitle(f"{NAME} at reference fidelity: the mean and the range over training seeds")
    save_figure(figure, out)

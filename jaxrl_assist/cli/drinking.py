"""`jaxrl-assist drinking`."""

import argparse
import dataclasses
import logging
from pathlib import Path
from typing import Any

from jaxrl_assist import drinking
from jaxrl_assist.cli import flags
from jaxrl_assist.cli.cache import use_compilation_cache
from jaxrl_assist.drinking.controller import MAX_SAME_TIME
from jaxrl_assist.drinking.debounce import DWELL_SECONDS
from jaxrl_assist.drinking.playback import Playback
from jaxrl_assist.drinking.rules import REGIONS, SOLVERS
from jaxrl_assist.files import refuse_existing, save_figure, write_table

log = logging.getLogger(__name__)

MODEL_FLAGS: dict[str, tuple[Any, str]] = {
    "levels": (flags.count, "cup levels (10)"),
    "episode_length": (flags.count, "steps before an episode is cut off (200)"),
    "reward": (float, "for following the user's intent (1)"),
    "penalty": (float, "the reward for anything else (-1)"),
    "discount": (float, "of later rewards (0.1)"),
}
PROFILE_FLAGS = {
    "hold_from": "a force under this lowers the cup",
    "hold_to": "a force up to this holds it, and a greater one raises it",
    "limit": "a force over this makes the robot fall back",
    "drift": "how far below zero a reading is still no force",
}


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.epilog = "Research software, not a medical device."
    commands = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, summary, add_flags, action in (
        ("compare", "train the five solvers over many seeds", _compare_flags, _compare),
        ("solve", "write a policy for the controller", _solve_flags, _solve_model),
        ("profile", "write a user's force profile", _profile_flags, _profile),
        ("replay", "run a force log through a controller", _replay_flags, _replay),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(perform=action)
        add_flags(command)


def run(args: argparse.Namespace) -> Any:
    if getattr(args, "overwrite", False):
        if not args.out:
            raise ValueError("--overwrite needs --out")
    elif args.out:
        refuse_existing(args.out)
    return args.perform(args)


def _model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=flags.count, help="the first seed of a learner (0)")
    group = parser.add_argument_group("model")
    for name, (kind, text) in MODEL_FLAGS.items():
        group.add_argument(flags.flag_of(name), type=kind, metavar="X", help=text)
    group.add_argument(
        "--intent",
        type=float,
        nargs=REGIONS**2,
        metavar="P",
        help="the chance of each next force region after each region, row by row (uniform)",
    )


def _model(args: argparse.Namespace, solvers: list[str]) -> Any:
    if all(solver.endswith("-iteration") for solver in solvers):
        for name in flags.given(args, "seed", "seeds", "episode_length"):
            flag = flags.flag_of(name)
            raise ValueError(f"{flag} is for the learners: {solvers[0]} plays no episodes")
    given = flags.given(args, *MODEL_FLAGS)
    if args.intent:
        given["intent"] = [args.intent[i : i + REGIONS] for i in range(0, REGIONS**2, REGIONS)]
    use_compilation_cache()
    return drinking.DrinkingModel(**given)


def _compare_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=flags.count, help="runs of each learner (100)")
    parser.add_argument("--solvers", nargs="+", choices=SOLVERS, default=SOLVERS, help="(all)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder for table and plots")
    _model_flags(parser)


def _compare(args: argparse.Namespace) -> list[dict[str, Any]]:
    model = _model(args, args.solvers)
    result = drinking.compare(model, **flags.given(args, "seeds", "seed", "solvers"))
    if args.out:
        from jaxrl_assist.drinking.plots import training_figure

        write_table(args.out / "table.csv", result.rows)
        for settings in {key[2] for key, runs in result.runs.items() if runs.returns is not None}:
            save_figure(training_figure(result, settings), args.out / f"training-{settings}.png")
    return result.rows


def _solve_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--solver", choices=SOLVERS, default=SOLVERS[0], help=f"({SOLVERS[0]})")
    parser.add_argument("--terminating", action="store_true", help="end at the top level")
    flags.add_output_flags(parser, "none: only print it")
    _model_flags(parser)


def _solve_model(args: argparse.Namespace) -> dict[str, Any]:
    model = _model(args, [args.solver]).replace(terminating=args.terminating)
    policy = drinking.solve(model, args.solver, **flags.given(args, "seed"))
    if args.out:
        drinking.save_policy(args.out, policy, overwrite=args.overwrite)
    return {"solver": args.solver, "levels": model.levels, "policy": policy, "out": args.out}


def _profile_flags(parser: argparse.ArgumentParser) -> None:
    for name, text in PROFILE_FLAGS.items():
        default = getattr(drinking.ForceProfile, name)
        flag, text = flags.flag_of(name), f"{text} ({default:g})"
        parser.add_argument(flag, type=float, default=default, metavar="NEWTONS", help=text)
    flags.add_output_flags(parser, "none: only print it")


def _profile(args: argparse.Namespace) -> dict[str, Any]:
    profile = drinking.ForceProfile(**flags.given(args, *PROFILE_FLAGS))
    if args.out:
        profile.save(args.out, overwrite=args.overwrite)
    return dataclasses.asdict(profile) | {"out": args.out}


def _replay_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", type=Path, metavar="FORCES.csv", help="a table with columns of time and force")
    for name, unit in (("time", "seconds"), ("force", "newtons")):
        add(f"--{name}-column", metavar="TITLE", help="or its number from 1 (found by its title)")
        text = f"the {unit} that a 1 in the column stands for (the unit that the log states)"
        add(f"--{name}-scale", type=float, metavar="X", help=text)
    add("--decimal", choices=(".", ","), metavar="MARK", help="if the log leaves it open")
    add("--controller", choices=("policy", "if-else"), default="policy", help="(policy)")
    add("--policy", type=Path, metavar="FILE", help="from `drinking solve` (the user's intent)")
    add("--profile", type=Path, metavar="FILE", help="from `drinking profile` (the paper's)")
    add("--levels", type=flags.count, metavar="N", help="cup levels (the policy's, or 10)")
    add("--lower", type=float, metavar="DEGREES", help="the roll at level 0 (0)")
    add("--upper", type=float, metavar="DEGREES", help="the roll's limit (90)")
    add("--step-seconds", type=float, metavar="T", help="between moves (0.5)")
    dwell = f"that a force must last, so that a tremor moves nothing ({DWELL_SECONDS})"
    add("--dwell-seconds", type=float, metavar="T", help=dwell)
    add("--max-gap-seconds", type=float, metavar="T", help="between samples")
    same = f"samples in a row that may share a time ({MAX_SAME_TIME})"
    add("--max-same-time", type=flags.count, metavar="N", help=same)
    flags.add_output_flags(parser, "none: a plot of force and roll, such as replay.png")


def _replay(args: argparse.Namespace) -> Playback:
    names = ("decimal", "time_column", "force_column", "time_scale", "force_scale")
    controller = _controller(args)
    playback = Playback(drinking.read_force_log(args.log, **flags.given(args, *names)), controller)
    if fallback := playback.fallback():
        log.warning("fell back at %.14g s: %s", *fallback)
    if args.out:
        from jaxrl_assist.drinking.plots import replay_figure

        save_figure(replay_figure(playback, controller.profile), args.out)
    return playback


def _controller(args: argparse.Namespace) -> drinking.Controller:
    profile = drinking.ForceProfile.load(args.profile) if args.profile else None
    timing = ("step_seconds", "dwell_seconds", "max_gap_seconds", "max_same_time")
    options = flags.given(args, "lower", "upper", *timing)
    levels = 10 if args.levels is None else args.levels
    if args.controller == "if-else":
        if args.policy:
            raise ValueError("the if-else controller takes no --policy")
        return drinking.IfElseController(levels, profile, **options)
    # `drinking.solve` returns the user's intent or raises, so JAX need not be imported for it.
    policy = drinking.load_policy(args.policy) if args.policy else drinking.intent_policy(levels)
    controller = drinking.PolicyController(policy, profile, **options)
    if args.levels not in (None, controller.levels):
        raise ValueError(f"{args.policy} has {controller.levels} levels, not {args.levels}")
    return controller

"""Flags that several commands share."""

import argparse
import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl_assist.files import refuse_existing


def count(text: str) -> int:
    """A whole number, which may be written 1e6 or 1_000_000."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def widths(text: str) -> tuple[int, ...]:
    """Whole numbers with commas between them."""
    return tuple(int(part) for part in text.split(",") if part.strip())


def assignment(text: str) -> tuple[str, Any]:
    """NAME=VALUE, where VALUE is JSON, Python's True, False or None, or else text."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    try:
        spelt = {"True": "true", "False": "false", "None": "null"}.get(value, value)
        return name, json.loads(spelt)
    except (json.JSONDecodeError, RecursionError):
        return name, value


def flag_of(name: str) -> str:
    """The flag for the keyword `name`, such as --max-lag for `max_lag`."""
    return f"--{name.replace('_', '-')}"


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The values of those flags among `names` that were given."""
    return {name: x for name in names if (x := getattr(args, name, None)) is not None}


def add_assignments(parser: Any, flag: str, text: str) -> None:
    """A flag that gathers a list of (name, value)."""
    how = {"type": assignment, "action": "append", "default": [], "metavar": "NAME=VALUE"}
    parser.add_argument(flag, help=f"{text}; may be repeated", **how)


def add_config_flags(parser: argparse.ArgumentParser, config_class: Any) -> None:
    """A flag for each field of a config. Those not given are left out of the arguments."""
    group = parser.add_argument_group("config (the environment's preset overrides these defaults)")
    for field in dataclasses.fields(config_class):
        default: Any = field.default
        kinds: dict[type, Callable[[str], Any]] = {int: count, tuple: widths}
        how: dict[str, Any] = {"type": kinds.get(type(default), type(default)), "metavar": "X"}
        if isinstance(default, bool):
            how = {"action": argparse.BooleanOptionalAction}
        elif field.metadata["choices"]:
            how = {"choices": field.metadata["choices"]}
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
        group.add_argument(
            flag_of(field.name),
            dest=f"config.{field.name}",
            default=argparse.SUPPRESS,
            help=f"{field.metadata['doc']} ({shown})".replace("%", "%%"),
            **how,
        )


def config_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The config fields that were given."""
    parsed = vars(args).items()
    return {name.removeprefix("config."): x for name, x in parsed if name.startswith("config.")}


def add_env_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `env_flags` and `wrapper_flags` read."""
    group = parser.add_argument_group("environment")
    group.add_argument("--num-envs", type=count, metavar="N", help="environments of each seed")
    group.add_argument("--workers", type=count, metavar="N", help="processes; 0 uses this one")
    group.add_argument(
        "--fidelity", choices=("reference", "fast"), help="of Assistive Gym or OpenSim"
    )
    add_assignments(group, "--env-option", "any other option of `make`")
    add_wrapper_flag(group, "a wrapper to put around the environment")


def env_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The options of `make` that were given."""
    named = given(args, "num_envs", "workers", "fidelity")
    options = dict(args.env_option)
    if clash := [name for name in named if options.get(name, named[name]) != named[name]]:
        raise ValueError(f"{clash[0]} is given twice, with different values")
    return named | options


def add_wrapper_flag(parser: Any, text: str) -> None:
    """Add --wrapper, whose help begins with `text`."""
    parser.add_argument(
        "--wrapper",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "OPTION=VALUE"),
        help=f"{text}, such as `ActionDelay steps=2` or `MODULE:CLASS`; may be repeated",
    )


def wrapper_flags(args: argparse.Namespace) -> list[dict[str, Any]]:
    """The wrappers that were given, innermost first, as a run records them."""
    from jaxrl_assist.environments.records import wrapper_record

    try:
        return [wrapper_record(name, dict(map(assignment, rest))) for name, *rest in args.wrapper]
    except argparse.ArgumentTypeError as error:
        raise ValueError(f"--wrapper takes a name and then its options: {error}") from None


def add_output_flags(parser: argparse.ArgumentParser, default: str) -> None:
    """Add --out and --overwrite. `default` tells the user what is written without --out."""
    parser.add_argument("--out", type=Path, help=f"the file to write ({default})")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")


def output_file(args: argparse.Namespace, default: Path) -> Path:
    """Where to write. The default is the command's own file, which it may replace."""
    if args.out is None:
        return default
    return args.out if args.overwrite else refuse_existing(args.out)

"""`jaxrl-assist sweep`."""

import argparse
import time
import uuid
from pathlib import Path
from typing import Any

from jaxrl_assist.algorithms import CONFIGS, algorithm
from jaxrl_assist.cli import flags
from jaxrl_assist.cli.cache import use_compilation_cache

TABULAR = ("q-learning", "sarsa")


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.epilog = "`sweep ALGO --help` lists the flags that fix the fields which do not vary."
    add, names = parser.add_argument, (*CONFIGS, *TABULAR)
    add("algorithm", choices=names, metavar="ALGO", help=", ".join(names))
    add("env", metavar="ENV", help="a name from `jaxrl-assist envs`")
    add(
        "--vary",
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="a list (gamma=0.9,0.99 or hidden=64x64,256x256), or with --samples a range "
        "(gamma=0.9:0.99 or learning_rate=1e-4:1e-2:log); may be repeated",
    )
    add("--samples", type=flags.count, metavar="N", help="random settings, in place of the grid")
    add("--seeds", type=flags.count, default=4, metavar="K", help="runs of each setting (4)")
    add("--seed", type=flags.count, default=0, metavar="S", help="the first seed (0)")
    add("--steps", type=flags.count, metavar="N", help="of each deep run (the preset's)")
    add("--eval-episodes", type=flags.count, metavar="N", help="of each deep run (20)")
    add("--memory-gb", type=float, default=1.0, metavar="G", help="for the runs under way (1)")
    add("--out", type=Path, metavar="DIR", help="a new folder (one under runs/)")
    add("--resume", action="store_true", help="do what this same sweep left unfinished in --out")
    add("--ray", nargs="?", const=True, metavar="ADDRESS", help="run as Ray tasks (on a local Ray)")
    flags.add_assignments(parser, "--ray-option", "Ray's own for each task, such as num_cpus=4")
    flags.add_env_flags(parser)
    if name := next((word for word in argv if word in names), None):
        flags.add_config_flags(parser, _config_class(name))


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    from jaxrl_assist.sweeps.search import sweep

    if args.resume and args.out is None:
        raise ValueError("--resume needs --out, the folder of the sweep")
    name = f"sweep-{args.algorithm}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"
    out = args.out or Path("runs", name)
    defaults = vars(_config_class(args.algorithm)())
    space = dict(_dimension(text, defaults) for text in args.vary)
    if len(space) < len(args.vary):
        raise ValueError("--vary names a field twice: list all its values at once")
    use_compilation_cache()
    names = ("seeds", "seed", "samples", "steps", "eval_episodes", "memory_gb", "resume", "ray")
    return sweep(
        args.algorithm,
        args.env,
        space,
        config=flags.config_flags(args),
        env_options=flags.env_flags(args),
        wrappers=flags.wrapper_flags(args),
        out=out,
        ray_options=dict(args.ray_option),
        **flags.given(args, *names),
    ).summary()


def _config_class(name: str) -> Any:
    if name in TABULAR:
        from jaxrl_algorithms.tabular import TabularConfig

        return TabularConfig
    return algorithm(name)[1]


def _dimension(text: str, defaults: dict[str, Any]) -> tuple[str, Any]:
    """One --vary, with its values in the type of the field's default."""
    from jaxrl_assist.sweeps.space import Range

    name, _, values = text.partition("=")
    name = name.strip().replace("-", "_")
    readers: dict[type, Any] = {
        int: flags.count,
        bool: lambda word: bool(("false", "true").index(word.lower())),
        tuple: lambda word: flags.widths(word.replace("x", ",")),
    }
    kind = type(defaults.get(name, 0.0))
    try:
        if ":" not in values:
            return name, [readers.get(kind, kind)(word.strip()) for word in values.split(",")]
        low, high = map(float, values.removesuffix(":log").split(":"))
    except ValueError:
        raise ValueError(
            f"cannot read --vary {text}: give a config field as NAME=A,B,C or NAME=LOW:HIGH[:log]"
        ) from None
    return name, Range(low, high, values.endswith(":log"))

"""`jaxrl-assist render`."""

import argparse
from pathlib import Path
from typing import Any

from jaxrl_assist import pretrained
from jaxrl_assist.cli import flags, trained


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    trained.add_policy_flags(parser, "the first")
    parser.add_argument("--env", help="where to play (where it was trained)")
    parser.add_argument("--seed", type=flags.count, default=0, metavar="S", help="of the episode")
    parser.add_argument("--seconds", type=float, default=20.0, help="at most this long (20)")
    where = "episode.gif beside the policy, or ./TASK.gif for pretrained/TASK"
    flags.add_output_flags(parser, f"{where}; may also be a .webp or .png")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from jaxrl_assist.export.numpy_policy import load
    from jaxrl_assist.rendering.film import render
    from jaxrl_assist.storage.folder import find_policies

    path = find_policies(args.run, args.run_seed)[0]
    if pretrained.find(args.run):  # the package's folder is no place for a film
        args.out = args.out or Path(f"{path.stem}.gif")
    policy, out = load(path), flags.output_file(args, path.with_name("episode.gif"))
    name, options = trained.environment_for(policy.graph, args.env)
    options.pop("info_keys", None)  # the pool's, and a film is made without one
    if name.startswith("native/"):  # any other film is made without JAX
        flags.use_compilation_cache()
    return render(policy, name, out, seed=args.seed, seconds=args.seconds, **options)

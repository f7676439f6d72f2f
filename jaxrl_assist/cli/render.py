"""`jaxrl-assist render`."""

import argparse
from pathlib import Path
from typing import Any

from jaxrl_assist import pretrained
from jaxrl_assist.cli import flags, trained
from jaxrl_assist.cli.cache import use_compilation_cache


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    trained.add_policy_flags(parser, "the first that did not diverge")
    trained.add_playing_flags(parser)
    flags.add_assignments(parser, "--env-option", "an option of `make`")
    flags.add_wrapper_flag(parser, "one more wrapper")
    parser.add_argument("--seconds", type=float, default=20.0, help="at most this long (20)")
    where = "episode.gif beside the policy, or ./TASK.gif for pretrained/TASK"
    flags.add_output_flags(parser, f"{where}; may also be a .webp or .png")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from jaxrl_assist.export.numpy_policy import load
    from jaxrl_assist.rendering.film import film, open_for_drawing
    from jaxrl_assist.storage.folder import find_policies, healthy

    path = healthy(find_policies(args.run, args.run_seed))[0]
    if pretrained.shipped_file(args.run):  # the package's folder is no place for a film
        args.out = args.out or Path(f"{path.stem}.gif")
    policy, out = load(path), flags.output_file(args, path.with_name("episode.gif"))
    record = trained.environment_for(policy.graph, args)
    record["env_options"] |= dict(args.env_option)
    use_compilation_cache()
    return film(policy, open_for_drawing(record), out, args.seed, args.seconds)

"""`jaxrl-assist train`."""

import argparse
import dataclasses
import logging
import math
import shlex
import time
from pathlib import Path
from typing import Any

from jaxrl_assist.algorithms import CONFIGS, algorithm, config_from, refuse_idle_fields
from jaxrl_assist.cli import flags
from jaxrl_assist.cli.cache import use_compilation_cache
from jaxrl_assist.training import DEFAULT_LAG

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.epilog = "`train ALGO --help` lists the flags of that algorithm's config."
    parser.add_argument("algorithm", choices=CONFIGS, metavar="ALGO", help=", ".join(CONFIGS))
    parser.add_argument("env", metavar="ENV", help="a name from `jaxrl-assist envs`")
    parser.add_argument(
        "--steps", type=flags.count, metavar="N", help="of each seed (the preset's)"
    )
    parser.add_argument("--seed", type=flags.count, metavar="S", help="the first seed (0)")
    parser.add_argument("--seeds", type=flags.count, metavar="K", help="how many seeds (1)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new folder (one under runs/)")
    parser.add_argument("--resume", action="store_true", help="go on with the run in --out")
    parser.add_argument("--init", type=Path, metavar="RUN", help="fine-tune this run's networks")
    parser.add_argument(
        "--checkpoint-seconds", type=float, default=60.0, metavar="T", help="between saves (60)"
    )
    parser.add_argument(
        "--asynchronous",
        action="store_true",
        default=None,
        help="act for whichever simulators are ready, and learn while they step (off-policy)",
    )
    parser.add_argument(
        "--max-lag",
        type=flags.count,
        metavar="N",
        help=f"updates that acting may be behind ({DEFAULT_LAG})",
    )
    parser.add_argument("--no-wrappers", action="store_true", help="leave out those of --init")
    flags.add_env_flags(parser)
    if name := next((word for word in argv if word in CONFIGS), None):
        flags.add_config_flags(parser, algorithm(name)[1])


def run(args: argparse.Namespace) -> dict[str, Any]:
    from jaxrl_assist.environments.records import rebuilt
    from jaxrl_assist.environments.registry import find, same_name
    from jaxrl_assist.presets import preset
    from jaxrl_assist.storage import folder
    from jaxrl_assist.training.run import train

    if args.resume and args.out is None:
        raise ValueError("--resume needs --out, the folder of the run")
    family, _, name = find(args.env)
    task = name.rpartition("/")[2].rpartition(":")[2]
    out = args.out or Path("runs", f"{args.algorithm}-{task}-{time.strftime('%Y%m%d-%H%M%S')}")
    config, options, steps = preset(args.algorithm, name)
    plan: dict[str, Any] = {"steps": steps, "seed": 0, "seeds": 1}
    plan |= dict.fromkeys(("init", "max_lag")) | {"asynchronous": False}
    given, inherited_wrappers = flags.config_flags(args), []
    if folder.check_destination(out, args.resume):
        stored = folder.read_settings(out)
        if stored["algorithm"] != args.algorithm or not same_name(stored["env"], name):
            raise ValueError(f"{out} holds a run of {stored['algorithm']} on {stored['env']}")
        config = config_from(args.algorithm, stored["config"])
        options, inherited_wrappers = stored["env_options"], stored["wrappers"]
        plan |= {key: stored[key] for key in ("steps", "init", "max_lag", "asynchronous")}
        plan |= {"seed": stored["seeds"][0], "seeds": len(stored["seeds"])}
    elif args.init:
        source = folder.read_settings(args.init)
        fields = dataclasses.asdict(config) | folder.architecture_of(args.init, args.algorithm)
        # The stored critic's values are sums at this discount, and the action noise is learned.
        kept = {"gamma", "initial_log_std"} & source["config"].keys()
        config = config_from(args.algorithm, fields | {key: source["config"][key] for key in kept})
        inherited_wrappers = source["wrappers"]
    wrappers = flags.wrapper_flags(args) or ([] if args.no_wrappers else inherited_wrappers)
    config = config.replace(**given)
    config.check()
    plan |= flags.given(args, *plan)
    options |= flags.env_flags(args)
    if family.is_shaped(options):
        options.setdefault("gamma", config.gamma)
    use_compilation_cache()
    try:
        record = {"env": name, "env_options": options, "wrappers": wrappers}
        with rebuilt(record, max(plan["seeds"], 1)) as env:
            refuse_idle_fields(given, [config], env, bool(plan["init"]))
            agent = algorithm(args.algorithm)[0](env, config)
            every = args.checkpoint_seconds
            done = train(agent, out=out, resume=args.resume, checkpoint_seconds=every, **plan)
    except KeyboardInterrupt:
        if folder.settings_file(out).exists():
            log.info("saved: go on by adding --out %s --resume", shlex.quote(str(out)))
        raise
    returns = [
        next((x for row in rows[::-1] if not math.isnan(x := row["episode_return"])), None)
        for rows in done.metrics.values()
    ]
    shown = ("out", "steps", "steps_per_second", "compile_seconds", "worker_restarts", "diverged")
    return {name: getattr(done, name) for name in shown} | {"training_returns": returns}

"""`jaxrl-assist eval`."""

import argparse
from pathlib import Path
from typing import Any

from jaxrl_assist.cli import flags, trained

# Fixed, so that a seed names the same episodes on every machine.
BRIDGED_ENVS, JAX_ENVS = 10, 1000


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    trained.add_policy_flags(parser, "all of them")
    parser.add_argument("--env", help="where to evaluate (where it was trained)")
    parser.add_argument(
        "--episodes", type=flags.count, default=100, metavar="N", help="of each training seed (100)"
    )
    parser.add_argument("--seed", type=flags.count, default=0, metavar="S", help="of the episodes")
    parser.add_argument(
        "--ensemble",
        type=Path,
        nargs="*",
        metavar="DIR",
        help="play the seeds as one policy, together with these runs or policies",
    )
    flags.add_env_flags(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    import numpy as np

    from jaxrl_assist.analysis.evaluation import evaluate
    from jaxrl_assist.environments.registry import names_a_bridge, opened
    from jaxrl_assist.stats import standard_error
    from jaxrl_assist.storage.folder import DIVERGED, find_policies
    from jaxrl_assist.storage.policies import load_policy

    paths = find_policies(args.run, args.run_seed)
    policies = [load_policy(path) for path in paths]
    if args.ensemble is not None:
        from jaxrl_assist.storage.ensembles import ensemble

        policies = [ensemble([*policies, *args.ensemble])]
    header = policies[0].numpy.graph
    name, options = trained.environment_for(header, args.env)
    options["num_envs"] = min(max(args.episodes, 1), JAX_ENVS)
    if names_a_bridge(name):
        # Spares would prepare episodes that are never played.
        options |= {"num_envs": min(options["num_envs"], BRIDGED_ENVS), "spares": False}
    if name.startswith("opensim/") and flags.env_flags(args).get("fidelity") == "fast":
        raise ValueError("OpenSim's tasks are scored at reference fidelity: drop --fidelity")
    flags.use_compilation_cache()
    with opened(name, **options | flags.env_flags(args)) as env:
        try:
            scores = [evaluate(policy, env, args.episodes, args.seed) for policy in policies]
        except ValueError as error:
            if header.get("env") in (None, name):
                raise
            raise ValueError(f"{error}; it was trained on {header['env']}") from error
    summaries = [score.summary() for score in scores]
    means = [score.mean_return for score in scores]
    return {
        "env": name,
        "trained_on": header.get("env"),
        "episodes": args.episodes,
        **{key: np.mean([summary[key] for summary in summaries]) for key in summaries[0]},
        # With several training seeds, they are the samples: their episodes are not independent.
        "standard_error": standard_error(means if len(means) > 1 else scores[0].returns),
        "seed_returns": means,
        "seed_steps": [policy.numpy.graph.get("steps") for policy in policies],
        "diverged": [path.parent.name for path in paths if path.with_name(DIVERGED).exists()],
        "lost_episodes": sum(score.lost for score in scores),
        "returns": np.concatenate([score.returns for score in scores]),
    }

"""`jaxrl-assist eval`."""

import argparse
from pathlib import Path
from typing import Any

from jaxrl_assist.cli import flags, trained
from jaxrl_assist.cli.cache import use_compilation_cache

# Fixed, so that a seed names the same episodes on every machine.
BRIDGED_ENVS, JAX_ENVS = 10, 1000


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    trained.add_policy_flags(parser, "all of them")
    trained.add_playing_flags(parser)
    parser.add_argument(
        "--episodes", type=flags.count, default=100, metavar="N", help="of each training seed (100)"
    )
    parser.add_argument(
        "--ensemble",
        type=Path,
        nargs="*",
        metavar="DIR",
        help="play the seeds as one policy, together with these runs or policies",
    )
    flags.add_env_flags(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    import jax
    import numpy as np

    from jaxrl_assist.analysis.evaluation import evaluate
    from jaxrl_assist.environments.records import rebuilt
    from jaxrl_assist.environments.registry import find
    from jaxrl_assist.export.numpy_policy import load
    from jaxrl_assist.stats import standard_error
    from jaxrl_assist.storage.ensembles import ensemble
    from jaxrl_assist.storage.folder import find_policies, healthy, seed_diverged
    from jaxrl_assist.storage.policies import StoredPolicy

    paths = find_policies(args.run, args.run_seed)
    if args.ensemble is not None:
        paths = healthy(paths)
    policies: list[Any] = [StoredPolicy(load(path)) for path in paths]
    if args.ensemble is not None:
        policies = [ensemble([*policies, *args.ensemble])]
    header = policies[0].numpy.graph
    record, given = trained.environment_for(header, args), flags.env_flags(args)
    family, _, name = find(record["env"])
    options = {"num_envs": min(max(args.episodes, 1), JAX_ENVS)}
    if family.bridged:  # spares would prepare episodes that are never played
        options = {"num_envs": min(options["num_envs"], BRIDGED_ENVS), "spares": False}
    if fixed := [key for key in given if family.score_with.get(key, given[key]) != given[key]]:
        raise ValueError(f"{name} is scored as its benchmark defines it: drop {fixed[0]}")
    record["env_options"] |= options | given
    use_compilation_cache()
    with rebuilt(record) as env:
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
        "info": jax.tree.map(lambda *x: np.mean(x), *(score.info_means() for score in scores)),
        "seed_returns": means,
        "seed_steps": [policy.numpy.graph.get("steps") for policy in policies],
        "diverged": [path.parent.name for path in paths if seed_diverged(path)],
        "lost_episodes": sum(score.lost for score in scores),
        "returns": np.concatenate([score.returns for score in scores]),
    }

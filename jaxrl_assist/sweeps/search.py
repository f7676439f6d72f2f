"""`sweep`: one search for every algorithm."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxrl_algorithms.tabular import LEARNERS
from jaxrl_assist import algorithms, blocks
from jaxrl_assist.environments.records import WrapperRecord, describe
from jaxrl_assist.files import PathLike
from jaxrl_assist.interrupts import reliable_interrupts
from jaxrl_assist.presets import preset
from jaxrl_assist.sweeps import agents, tabular
from jaxrl_assist.sweeps.job import Job
from jaxrl_assist.sweeps.progress import FinishedRuns, claim_sweep
from jaxrl_assist.sweeps.ray_tasks import run_on_ray
from jaxrl_assist.sweeps.results import Sweep
from jaxrl_assist.sweeps.space import Columns, Space, settings_of


@reliable_interrupts()
def sweep(
    algorithm: str | Callable[..., Any],
    env: Any,
    space: Space,
    *,
    seeds: int = 4,
    seed: int = 0,
    samples: int | None = None,
    config: Any = None,
    env_options: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperRecord] = (),
    steps: int | None = None,
    eval_episodes: int | None = None,
    memory_gb: float = 1.0,
    out: PathLike | None = None,
    resume: bool = False,
    ray: bool | str | None = None,
    ray_options: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Sweep:
    """Train every setting in `space` on the seeds `seed` to `seed + seeds - 1`, and score each run.

    All values of float fields share one compiled program. Sizes and switches may vary too, and
    each combination of them compiles once.

    Args:
        algorithm: a name, "q-learning" and "sarsa" included, or a function of (env, config).
        env: a name or an `Env`; for the tabular learners, a name or a `FiniteMDP`.
        space: config fields, each with a list of values or a `Range`. The tabular learners can
            also vary `discount`.
        samples: draw this many settings at random, in place of the whole grid.
        config: the fields that do not vary: a config, or a dictionary of changes to the preset.
        env_options: for `make`, if `env` is a name.
        wrappers: to put around `env`, as a run's `run.json` lists them. Runs are scored without
            those that only change the reward.
        steps, eval_episodes: of each run of a deep algorithm; by default the preset's, and 20.
        memory_gb: how much the runs under way may hold together. One run is always let through.
        out: a new folder for the scores as they come, and at the end the tables and the heat map.
        resume: do only the runs that the same sweep has not yet finished in `out`.
        ray: do the runs as Ray tasks: True for a Ray on this machine, or a cluster's address.
        ray_options: Ray's own for each task, such as `num_cpus` or `num_gpus`.
        progress: show a bar on standard error.

    Returns:
        A `Sweep`, whose table has a row for each run.
    """
    numbers, options = blocks.seed_numbers(seed, seeds), dict(env_options or {})
    if not 0 < memory_gb < np.inf:
        raise ValueError(f"memory_gb must be positive and finite, got {memory_gb}")
    if options and not isinstance(env, str):
        raise ValueError("env_options are for an environment that is given by name")
    if ray_options and not ray:
        raise ValueError("ray_options need `ray`")
    memory = int(memory_gb * 1e9)

    def plan(base: Any, *others: str) -> tuple[Any, Columns]:
        chosen = _configured(base, config, [name for name in space if name not in others])
        settings = settings_of(space, chosen, samples, seeds, seed)
        runs = {name: np.repeat(column, seeds) for name, column in settings.items()}
        count = max(map(len, settings.values()), default=1)
        return chosen, runs | {"seed": np.tile(numbers, count)}

    if isinstance(algorithm, str) and algorithm in LEARNERS:
        if steps is not None:
            raise ValueError(f"{algorithm} counts episodes, not steps: set the config's `episodes`")
        if eval_episodes is not None or wrappers:
            raise ValueError(f"{algorithm} works on tables: it takes no eval_episodes or wrappers")
        _, base, initial_value = tabular.problem(env, options)
        chosen, runs = plan(base, "discount")
        # A whole config sets every field.
        given = {*space, *(vars(config) if isinstance(config, type(base)) else config or ())}
        whole = dict(runs)
        if initial_value and "discount" in space and "initial_value" not in given:
            whole["initial_value"] = initial_value(runs["discount"].astype(float))
        metric, job = "value", Job(algorithm, env, options, chosen, None, memory)
    else:
        base, options, steps = _deep_defaults(algorithm, env, config, options, steps)
        chosen, runs = plan(base)
        if "hidden" in runs:  # the widest networks decide the arithmetic that is stored
            widest = max(runs["hidden"], key=lambda widths: max(widths, default=0))
            chosen = chosen.replace(hidden=widest).resolved().replace(hidden=chosen.hidden)
        chosen = chosen.resolved()
        named = [*space, *(config if isinstance(config, Mapping) else ())]
        whole, budget = runs, agents.Budget(steps, 20 if eval_episodes is None else eval_episodes)
        metric = "mean_return"
        job = Job(algorithm, env, options, chosen, budget, memory, wrappers, named)
    with claim_sweep(len(runs["seed"]), out, resume, lambda: job.settings(whole)) as finished:
        if len(finished.unfinished):
            _finish(job, whole, finished, ray, ray_options or {}, progress)
        scores = finished.scores()
        table = {name: _typed(column) for name, column in runs.items()} | {metric: scores[metric]}
        result = Sweep(tuple(space), seeds, metric, table | scores, job.title())
        finished.publish(result)
    return result


def _finish(
    job: Job,
    runs: Columns,
    finished: FinishedRuns,
    ray: bool | str | None,
    ray_options: Mapping[str, Any],
    progress: bool,
) -> None:
    """Do those of `runs` that `finished` lacks."""
    total, left = len(runs["seed"]), finished.unfinished
    runs = {name: column[left] for name, column in runs.items()}
    with tqdm(
        total=total, initial=total - len(left), unit=" runs", disable=not progress, delay=2
    ) as bar:

        def record(indices: np.ndarray, scores: Columns) -> None:
            finished.add(left[indices], scores)
            bar.update(len(indices))

        if ray:
            run_on_ray(job, runs, record, ray, ray_options)
        else:
            job.run(runs, record)


def _deep_defaults(
    algorithm: Any, env: Any, config: Any, options: dict[str, Any], steps: int | None
) -> tuple[Any, dict[str, Any], int]:
    """The config, options and steps with the preset filling what is not given."""
    if callable(algorithm):
        if steps is None or config is None or isinstance(config, Mapping):
            raise ValueError("a function has no preset: give `steps` and a whole `config`")
        return config, {"num_envs": 1} | options, steps
    if algorithm not in algorithms.CONFIGS:
        names = ", ".join([*algorithms.CONFIGS, *LEARNERS])
        raise ValueError(f"no algorithm is named {algorithm!r}: choose from {names}")
    tuned = preset(algorithm, env if isinstance(env, str) else describe(env)["env"] or "")
    return tuned.config, tuned.env_options | options, tuned.steps if steps is None else steps


def _configured(base: Any, given: Any, varied: list[str]) -> Any:
    """Apply the user's `given` config or changes to `base`, and refuse unknown field names."""
    changes = given if isinstance(given, Mapping) else {}
    kind, fields = type(base).__name__, base.__dataclass_fields__
    if unknown := [name for name in (*varied, *changes) if name not in fields]:
        raise ValueError(f"{kind} has no {unknown[0]!r}: it has {', '.join(fields)}")
    if twice := [name for name in varied if name in changes]:
        raise ValueError(f"{twice[0]} is both fixed and varied")
    config = base.replace(**changes) if given is None or changes is given else given
    if not isinstance(config, type(base)):
        raise ValueError(f"config must be a {kind} or a dictionary, got {type(given).__name__}")
    config.check()
    return config


def _typed(column: np.ndarray) -> np.ndarray:
    """Numbers as a numeric array; names and tuples stay objects."""
    return np.array(column.tolist()) if isinstance(column[0], Real) else column

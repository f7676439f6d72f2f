"""`sweep`: one search for every algorithm."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxrl_algorithms.tabular import LEARNERS
from jaxrl_assist import registry
from jaxrl_assist.environments import origin
from jaxrl_assist.presets import preset
from jaxrl_assist.sweeps import agents, blocks, tabular
from jaxrl_assist.sweeps.results import Sweep
from jaxrl_assist.sweeps.space import Columns, Space, settings_of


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
    steps: int | None = None,
    eval_episodes: int = 20,
    memory_gb: float = 1.0,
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
        steps, eval_episodes: of each run of a deep algorithm; `steps` defaults to the preset's.
        memory_gb: how much the runs under way may hold together. One run is always let through.
    """
    numbers, options = blocks.seed_numbers(seed, seeds), dict(env_options or {})
    if not 0 < memory_gb < np.inf:
        raise ValueError(f"memory_gb must be positive and finite, got {memory_gb}")
    memory = int(memory_gb * 1e9)

    def plan(base: Any, *others: str) -> tuple[Any, Columns]:
        chosen = _configured(base, config, [name for name in space if name not in others])
        settings = settings_of(space, chosen, samples, seeds, seed)
        runs = {name: np.repeat(column, seeds) for name, column in settings.items()}
        count = max(map(len, settings.values()), default=1)
        return chosen, runs | {"seed": np.tile(numbers, count)}

    def counter(runs: Columns) -> tqdm:
        return tqdm(total=len(runs["seed"]), unit=" runs", disable=not progress, delay=2)

    if isinstance(algorithm, str) and algorithm in LEARNERS:
        if steps is not None:
            raise ValueError(f"{algorithm} counts episodes, not steps: set the config's `episodes`")
        mdp, base, initial_value = tabular.problem(env, options)
        chosen, runs = plan(base, "discount")
        # A whole config sets every field.
        given = {*space, *(vars(config) if isinstance(config, type(base)) else config or ())}
        whole = dict(runs)
        if initial_value and "discount" in space and "initial_value" not in given:
            whole["initial_value"] = initial_value(runs["discount"].astype(float))
        with counter(runs) as bar:
            metric, scores = "value", tabular.run_all(algorithm, mdp, chosen, whole, memory, bar)
    else:
        factory, base, options, steps = _deep_defaults(algorithm, env, config, options, steps)
        chosen, runs = plan(base)
        budget = agents.Budget(steps, eval_episodes, memory)
        with agents.environment(env, options, len(runs["seed"])) as made, counter(runs) as bar:
            metric, scores = "mean_return", agents.run_all(factory, made, chosen, runs, budget, bar)
    table = {name: _typed(column) for name, column in runs.items()} | {metric: scores[metric]}
    return Sweep(tuple(space), seeds, metric, table | scores)


def _deep_defaults(
    algorithm: Any, env: Any, config: Any, options: dict[str, Any], steps: int | None
) -> tuple[Callable[..., Any], Any, dict[str, Any], int]:
    """The factory, and the config, options and steps with the preset filling what is not given."""
    if options and not isinstance(env, str):
        raise ValueError("env_options are for an environment that is given by name")
    if callable(algorithm):
        if steps is None or config is None or isinstance(config, Mapping):
            raise ValueError("a function has no preset: give `steps` and a whole `config`")
        return algorithm, config, {"num_envs": 1} | options, steps
    if algorithm not in registry.CONFIGS:
        names = ", ".join([*registry.CONFIGS, *LEARNERS])
        raise ValueError(f"no algorithm is named {algorithm!r}: choose from {names}")
    tuned = preset(algorithm, env if isinstance(env, str) else origin(env)[0] or "")
    factory, steps = registry.algorithm(algorithm)[0], tuned.steps if steps is None else steps
    return factory, tuned.config, tuned.env_options | options, steps


def _configured(base: Any, given: Any, varied: list[str]) -> Any:
    """`base` under the user's `given`, once it is known to have every field that is named."""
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

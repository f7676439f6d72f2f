"""Tuned settings: a TOML file for each algorithm, with a table for each pattern of names.

Every table whose pattern matches applies, in the file's order. `steps` is the length of a run,
`env` holds options of `make`, `like` starts afresh from another algorithm's preset, and the other
keys are config fields.
"""

import tomllib
from fnmatch import fnmatchcase
from importlib import resources
from typing import Any, NamedTuple

from jaxrl_assist.algorithms import algorithm, config_from


class Preset(NamedTuple):
    """The tuned settings of one algorithm on one environment."""

    config: Any
    env_options: dict[str, Any]  # for `make`; always holds `num_envs`
    steps: int


def preset(algorithm_name: str, env_name: str) -> Preset:
    """Look up the settings that `jaxrl-assist train` starts from.

    Args:
        algorithm_name: such as "ppo".
        env_name: as `make` takes it. A name with no preset of its own gets the general one.

    Returns:
        The config, the options of `make`, and the steps of a run.
    """
    algorithm(algorithm_name)  # refuses a bad name
    fields, env_options = _matching(algorithm_name, env_name)
    steps = fields.pop("steps")
    return Preset(config_from(algorithm_name, fields), env_options, steps)


def _matching(algorithm_name: str, env_name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    tables = tomllib.loads((resources.files(__name__) / f"{algorithm_name}.toml").read_text())
    fields: dict[str, Any] = {}
    env_options: dict[str, Any] = {}
    for pattern, table in tables.items():
        if fnmatchcase(env_name, pattern):
            if "like" in table:
                fields, env_options = _matching(table.pop("like"), env_name)
            env_options |= table.pop("env", {})
            fields |= table
    return fields, env_options

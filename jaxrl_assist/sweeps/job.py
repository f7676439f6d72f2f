"""What all the runs of a sweep share, and how to run some of them in this process."""

import contextlib
import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms.tabular import FiniteMDP, TabularConfig
from jaxrl_assist import algorithms
from jaxrl_assist.environments.records import WrapperRecord, describe
from jaxrl_assist.environments.registry import find
from jaxrl_assist.files import json_text
from jaxrl_assist.sweeps import agents, tabular
from jaxrl_assist.sweeps.progress import RecordScores
from jaxrl_assist.sweeps.space import Columns, by_shape


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything about a sweep but its seeds and varied values. Ray's tasks get it as JSON."""

    algorithm: str | Callable[..., Any]
    env: Any
    options: dict[str, Any]
    config: Any  # with the fields that do not vary
    budget: agents.Budget | None  # None for the tabular learners
    memory: int  # bytes, for all the runs under way
    wrappers: Sequence[WrapperRecord] = ()
    chosen: Sequence[str] = ()  # the config fields that the user set or varied

    def run(self, runs: Columns, record: RecordScores) -> None:
        """Train and score `runs`, and hand each finished block's scores to `record`.

        `runs` holds a column `seed` and one for each varied name.
        """
        if self.budget is None:
            assert isinstance(self.algorithm, str)
            mdp = tabular.problem(self.env, self.options).mdp
            tabular.run_all(self.algorithm, mdp, self.config, runs, self.memory, record)
            return
        factory, count = self._factory, len(runs["seed"])
        bridged = isinstance(self.env, str) and find(self.env).family.bridged
        with self._open(count) if bridged else contextlib.nullcontext(self._kept_envs) as envs:
            algorithms.refuse_idle_fields(
                self.chosen, [x for x, *_ in by_shape(self.config, runs)], envs[0]
            )
            agents.run_all(factory, envs, self.config, runs, self.budget, self.memory, record)

    def _open(self, runs: int) -> Any:
        return agents.environments(self.env, self.options, self.wrappers, runs)

    # Calls of `run` share a JAX environment and its agents, and so their compiled programs.
    @functools.cached_property
    def _kept_envs(self) -> Any:
        with self._open(1) as envs:
            return envs

    @functools.cached_property
    def _factory(self) -> Any:
        if not isinstance(self.algorithm, str):
            return self.algorithm
        factory, built = algorithms.algorithm(self.algorithm)[0], dict[Any, Any]()

        def cached(env: Any, config: Any) -> Any:
            if built.get(config, (None,))[0] is not env:
                built[config] = env, factory(env, config)
            return built[config][1]

        return cached

    def title(self) -> str:
        """A title such as "ppo on drinking". A part that has no name is left out."""
        env = None if isinstance(self.env, FiniteMDP) else self.env
        if env is not None and not isinstance(env, str):
            env = describe(env)["env"]
        names = (getattr(self.algorithm, "__name__", self.algorithm), env)
        return " on ".join(name for name in names if isinstance(name, str) and name != "<lambda>")

    def settings(self, runs: Columns) -> dict[str, Any]:
        """What a resumed sweep must share with the stored one, under the keys of a run's."""
        env, options, wrappers = self.env, self.options, []
        if isinstance(env, FiniteMDP):
            env = _digest(*(np.asarray(table).tobytes() for table in jax.tree.leaves(env)))
        elif not isinstance(env, str):
            env, options, wrappers = describe(env).values()
        varied = {
            f"list of {name}": _digest(json_text(column).encode())
            for name, column in runs.items()
            if name != "seed"
        }
        budget = dataclasses.asdict(self.budget) if self.budget else {}
        return {
            "algorithm": getattr(self.algorithm, "__qualname__", self.algorithm),
            "env": env,
            "env_options": {name: x for name, x in options.items() if name != "runs"},
            "wrappers": [*wrappers, *self.wrappers],
            "seeds": f"{runs['seed'].min()} to {runs['seed'].max()}",
            "steps": budget.get("steps"),
            "init": None,
            "config": dataclasses.asdict(self.config) | budget | varied,
        }

    def to_json(self) -> str:
        if not (isinstance(self.algorithm, str) and isinstance(self.env, str)):
            raise ValueError("Ray needs the algorithm and the environment by name, not as objects")
        text = json_text(dataclasses.asdict(self) | {"env": find(self.env).name})
        if '"<' in text:  # how `json_text` marks what it cannot write
            raise ValueError("Ray needs options that are plain JSON: nothing is sent as a pickle")
        return text

    @classmethod
    def from_json(cls, text: str) -> "Job":
        fields = json.loads(text)
        if fields["budget"] is None:
            return cls(**fields | {"config": TabularConfig(**fields["config"])})
        config = algorithms.config_from(fields["algorithm"], fields["config"])
        return cls(**fields | {"config": config, "budget": agents.Budget(**fields["budget"])})


def _digest(*parts: bytes) -> str:
    return "sha256:" + hashlib.sha256(b"".join(parts)).hexdigest()[:16]

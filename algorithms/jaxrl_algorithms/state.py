"""The state of a training run: one pytree that holds everything."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self, dataclass_transform

import jax
from jax import Array

from jaxrl_algorithms.collect import Collector
from jaxrl_algorithms.config import Config


def per_run() -> Any:
    """Mark a field of a `Struct` that fine-tuning starts afresh. All the others are learned."""
    return dataclasses.field(metadata={"per_run": True})


@dataclass_transform(frozen_default=True, field_specifiers=(per_run,))
class Struct:
    """Subclasses are frozen dataclasses and pytrees. Unlike a NamedTuple, one can be extended."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_dataclass(dataclasses.dataclass(cls, frozen=True))

    def _replace(self, **fields: Any) -> Self:
        """A copy with these fields changed, as for a NamedTuple."""
        return dataclasses.replace(self, **fields)  # type: ignore[type-var]


class AgentState(Struct):
    """What the state of every algorithm has.

    Attributes:
        key: the source of the run's random numbers.
        config: the agent's config, with this run's floats as arrays.
        iteration: how many iterations have been done, as a uint32 scalar.
        collector: the episodes in progress.
    """

    key: Array = per_run()
    config: Config = per_run()
    iteration: Array = per_run()
    collector: Collector = per_run()


def per_run_paths(state: Any) -> set[str]:
    """The parts of `state` that fine-tuning starts afresh, as paths such as "critic/carry"."""
    return {field.name for field in dataclasses.fields(AgentState)} | set(_marked(state, ""))


def _marked(tree: Any, prefix: str) -> Iterator[str]:
    for path, node in jax.tree.leaves_with_path(tree, lambda x: isinstance(x, Struct)):
        inside = prefix + "".join(jax.tree_util.keystr((key,), simple=True) + "/" for key in path)
        for field in dataclasses.fields(node) if isinstance(node, Struct) else ():  # type: ignore[arg-type]
            if field.metadata.get("per_run"):
                yield inside + field.name
            else:
                yield from _marked(getattr(node, field.name), f"{inside}{field.name}/")

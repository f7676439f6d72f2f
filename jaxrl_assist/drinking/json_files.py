"""Force profiles and policies, and the small JSON files that keep them. Imports no JAX."""

import dataclasses
import json
import math
from collections.abc import Callable
from numbers import Real
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxrl_assist.drinking.rules import as_policy
from jaxrl_assist.files import PathLike, atomic, read_at_most, refuse_existing

FORMAT_VERSION = 1
MAX_BYTES = 2**25

Loaded = TypeVar("Loaded")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ForceProfile:
    """One user's force regions, in newtons.

    Attributes:
        hold_from: a force under this lowers the cup.
        hold_to: a force up to this holds it, and a greater one raises it.
        limit: a force over this makes the robot fall back.
        drift: a reading this far below zero is still no force. A lower one is a broken sensor.
    """

    hold_from: float = 0.1
    hold_to: float = 0.5
    limit: float = 5.0
    drift: float = 0.5

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if isinstance(value, bool) or not (
                isinstance(value, Real) and 0 <= float(value) < math.inf
            ):
                raise ValueError(f"{name} must be a number of newtons, 0 or more, got {value!r}")
            object.__setattr__(self, name, float(value))
        if not 0 < self.hold_from < self.hold_to < self.limit:
            raise ValueError(
                "a profile needs 0 < hold_from < hold_to < limit, "
                f"got {self.hold_from}, {self.hold_to} and {self.limit}"
            )

    def region(self, force: float) -> int:
        """0, 1 or 2 for a force that asks for down, stay or up."""
        return int(force >= self.hold_from) + int(force > self.hold_to)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the profile as JSON. An existing file is an error, unless `overwrite` is true."""
        _write_json(path, "force profile", dataclasses.asdict(self), overwrite)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the profile that `save` wrote to `path`."""
        return _read_json(
            path, "force profile", [field.name for field in dataclasses.fields(cls)], cls
        )


def save_policy(path: PathLike, policy: ArrayLike, *, overwrite: bool = False) -> None:
    """Write a controller's policy as JSON.

    Args:
        path: the file.
        policy: (3 x levels,), an action for each state.
        overwrite: whether to replace an existing file, which is otherwise an error.
    """
    _write_json(path, "drinking policy", {"policy": as_policy(policy).tolist()}, overwrite)


def load_policy(path: PathLike) -> np.ndarray:
    """Read the policy that `save_policy` wrote to `path`, as (3 x levels,) integers."""
    return _read_json(path, "drinking policy", ["policy"], as_policy)


def _write_json(path: PathLike, kind: str, content: dict[str, Any], overwrite: bool) -> None:
    document = {"kind": kind, "format_version": FORMAT_VERSION, **content}
    with atomic(path if overwrite else refuse_existing(path)) as file:
        file.write(f"{json.dumps(document, indent=2)}\n".encode())


def _read_json(path: PathLike, kind: str, names: list[str], build: Callable[..., Loaded]) -> Loaded:
    """Call `build` with the fields of a file. A missing, unknown or repeated field is an error."""
    try:
        content = json.loads(read_at_most(path, MAX_BYTES), object_pairs_hook=_without_repeats)
        if not isinstance(content, dict) or content.pop("kind", None) != kind:
            raise ValueError(f'it is not a {kind}: it lacks "kind": "{kind}"')
        if (version := content.pop("format_version", None)) != FORMAT_VERSION:
            raise ValueError(f"format_version is {version!r}; this release reads {FORMAT_VERSION}")
        if unknown := [name for name in content if name not in names]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(names)}")
        if missing := [name for name in names if name not in content]:
            raise ValueError(f"{missing[0]} is missing")
        return build(**content)
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path}: {error}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for name, value in pairs:
        if name in content:
            raise ValueError(f"{name} is given twice")
        content[name] = value
    return content

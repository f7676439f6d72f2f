"""How a run records its environment and wrappers, and how they are built again from the record."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl_algorithms import wrappers
from jaxrl_algorithms.env import Box, Discrete, Env, layers, own_attributes
from jaxrl_algorithms.wrappers.sharded import Sharded
from jaxrl_assist.environments.families import PLACEMENT, Family, Options
from jaxrl_assist.environments.registry import Origin, find, import_users_module, opened, same_name
from jaxrl_assist.files import json_value

SPACES = {"Box": Box, "Discrete": Discrete}

# A wrapper's `name`, its `options`, and whether it is `training_only`, in JSON's types.
WrapperRecord = dict[str, Any]


def describe(env: Env) -> dict[str, Any]:
    """Record `env` as `env`, `env_options` and `wrappers`, innermost first.

    The name is None unless `make` built the environment from one.
    """
    records: list[WrapperRecord] = []
    while not isinstance(origin := own_attributes(env).get("origin"), Origin) and layers(env)[1:]:
        given = (
            own_attributes(env).get("arguments", {}) if isinstance(env, wrappers.Wrapper) else {}
        )
        # A wrapper may build others inside itself, which its own record then stands for.
        inner, *others = given.items() or [("env", layers(env)[1])]
        if not isinstance(env, Sharded):
            records.insert(0, _record(env, dict(others)))
        env = inner[1] if any(inner[1] is x for x in layers(env)) else layers(env)[1]
    name, options = origin if isinstance(origin, Origin) else (None, {"num_envs": env.num_envs})
    return {"env": name, "env_options": options, "wrappers": json_value(records)}


def wrap(env: Env, records: Sequence[WrapperRecord]) -> Env:
    """Put the wrappers that `records` describe around `env`, the first innermost."""
    for record in records:
        name = record["name"]
        kind = _wrapper_class(name)
        try:
            env = kind(env, **{key: _revived(x) for key, x in record["options"].items()})
        except TypeError as error:
            raise ValueError(f"the wrapper {name} cannot take its options: {error}") from error
    return env


def wrapper_record(name: str, options: Options) -> WrapperRecord:
    """Record a wrapper that is given as text. Its option `function` is a `MODULE:NAME`."""
    stored = {key: {"function": str(x)} if key == "function" else x for key, x in options.items()}
    return {"name": name, "options": stored, "training_only": _wrapper_class(name).training_only}


@contextlib.contextmanager
def rebuilt(record: Mapping[str, Any], runs: int = 1) -> Iterator[Env]:
    """Open the environment that `record` describes, with simulators for `runs` runs."""
    if "runs" in record["env_options"]:
        raise ValueError("runs is no option here: it follows from the number of seeds")
    with opened(record["env"], runs=runs, **record["env_options"]) as env:
        yield wrap(env, record["wrappers"])


def for_scoring(trained: Mapping[str, Any], name: str | None = None) -> dict[str, Any]:
    """Describe where a stored policy is scored and filmed.

    Args:
        trained: the record of the environment that it was trained in.
        name: another environment to play in, with the same wrappers.

    Returns:
        A record without the options and wrappers that only serve training.
    """
    own = trained.get("env")
    if (name := name or own) is None:
        raise ValueError("this policy's environment has no name: give --env")
    family, _, name = find(name)
    same = same_name(name, own)
    options = task_options({**trained, "env": name} if same else trained)
    if (path := trained.get("env_options", {}).get("path")) and os.path.exists(path):
        options["path"] = path  # it may lie elsewhere on this machine
    if not same:
        origin = _family(own)
        shared = family.shared_options if origin and origin.is_related_to(family) else ()
        options = {key: x for key, x in options.items() if shared is True or key in (shared or ())}
    return {"env": name, "env_options": options, "wrappers": task_wrappers(trained)}


def task_options(record: Mapping[str, Any]) -> Options:
    """The options in `record` that make the task what it is."""
    family = _family(record.get("env"))
    dropped = {*PLACEMENT, "num_envs", "render_mode", *(family.training_options if family else ())}
    return {key: x for key, x in record.get("env_options", {}).items() if key not in dropped}


def task_wrappers(record: Mapping[str, Any]) -> list[WrapperRecord]:
    """The wrappers in `record` that change more than the reward."""
    return [x for x in record.get("wrappers", []) if not x.get("training_only")]


def differences(trained: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """Say how the task that a policy was `trained` on differs from the `given` one."""
    if not (trained.get("env") and given.get("env")):
        return []
    if not same_name(trained["env"], given["env"]):
        return [f"it was trained on {trained['env']}, and this is {given['env']}"]
    old, new = (
        json_value(task_options({**x, "env": given["env"]})) | {"wrappers": task_wrappers(x)}
        for x in (trained, given)
    )
    return [
        f"its {key} was {old.get(key, 'the default')}, not {new.get(key, 'the default')}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]


def check_shaping(env: Env, gamma: float, episodic: bool) -> None:
    """Refuse a learner for which `env`'s potential-based shaping would change the best policy."""
    record = describe(env)
    family, options = _family(record["env"]), record["env_options"]
    if not (family and family.is_shaped(options)):
        return
    if abs(options["gamma"] - gamma) > 1e-6:
        cause = (
            f"the gait has gamma={options['gamma']} and the learner {gamma:.6g}: make them equal"
        )
    elif episodic:
        cause = "`episodic` does not bootstrap at time limits: turn it off"
    elif any(isinstance(layer, wrappers.ActionRepeat) for layer in layers(env)):
        cause = "ActionRepeat adds up shaped rewards: use the option action_repeat"
    else:
        return
    raise ValueError(f"{cause}, or shaping changes the best policy")


def _family(name: str | None) -> Family | None:
    with contextlib.suppress(ValueError, ImportError):  # its library may not be installed here
        return find(name).family if name else None
    return None


def _wrapper_class(name: str) -> type[wrappers.Wrapper]:
    if ":" not in name and name not in wrappers.__all__:
        ours = ", ".join(x for x in wrappers.__all__ if x != "Wrapper")
        raise ValueError(f"no wrapper is named {name!r}: give MODULE:CLASS, or one of {ours}")
    kind = _imported(name) if ":" in name else getattr(wrappers, name)
    if not (isinstance(kind, type) and issubclass(kind, wrappers.Wrapper)):
        raise ValueError(
            f"cannot build the wrapper {name}: it is no subclass of ja.wrappers.Wrapper. "
            "--no-wrappers leaves out a run's wrappers"
        )
    return kind


def _record(wrapper: Any, arguments: Options) -> WrapperRecord:
    kind = type(wrapper)
    ours = getattr(wrappers, kind.__name__, None) is kind
    return {
        "name": kind.__name__ if ours else _path(kind),
        "options": {key: _stored(x) for key, x in arguments.items()},
        "training_only": isinstance(wrapper, wrappers.Wrapper) and wrapper.training_only,
    }


def _path(item: Any) -> str:
    item = item if hasattr(item, "__qualname__") else type(item)
    return f"{item.__module__}:{item.__qualname__}"


def _stored(value: Any) -> Any:
    """An argument in a form that JSON can hold. A function is stored by its name."""
    if isinstance(value, functools.partial):
        keywords = {key: _stored(x) for key, x in value.keywords.items()}
        return _stored(value.func) | {"args": _stored(value.args), "keywords": keywords}
    if isinstance(value, Box | Discrete):
        return {"space": type(value).__name__, "fields": vars(value)}
    if isinstance(value, dict):
        return {key: _stored(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        items = [_stored(x) for x in value]
        return items if isinstance(value, list) else {"tuple": items}
    if getattr(value, "shape", ()):
        return {"array": value, "dtype": value.dtype.name}
    if callable(value):
        unbound = hasattr(value, "__qualname__") and not inspect.ismethod(value)
        return {"function": _path(value) if unbound else f"<{_path(value)} of an object>"}
    unstorable = f"<{type(value).__name__}>"
    return {"function": unstorable} if json_value(value) == unstorable else value


def _revived(value: Any) -> Any:
    if isinstance(value, list):
        return [_revived(x) for x in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"function"}:
        return _imported(value["function"])
    if value.keys() == {"function", "args", "keywords"}:
        args, keywords = _revived(value["args"]), _revived(value["keywords"])
        # With text as arguments, a stored file could make any function run any code.
        if any(isinstance(x, str) or callable(x) for x in jax.tree.leaves((args, keywords))):
            raise ValueError(f"a stored partial of {value['function']} may hold only numbers")
        return functools.partial(_imported(value["function"]), *args, **keywords)
    if value.keys() == {"tuple"}:
        return tuple(_revived(value["tuple"]))
    if value.keys() == {"array", "dtype"}:
        return np.array(value["array"], value["dtype"])
    if value.keys() == {"space", "fields"}:
        return SPACES[value["space"]](**value["fields"])
    return {key: _revived(x) for key, x in value.items()}


def _imported(path: str) -> Any:
    module, _, name = path.partition(":")
    if "<" in path or (module == "__main__" and not hasattr(sys.modules[module], name)):
        raise ValueError(
            f"cannot build a wrapper that needs {path}: only what stands at the top level of a "
            "module can be imported. Wrap the environment in Python, or give --no-wrappers"
        )
    try:
        return functools.reduce(getattr, name.split("."), import_users_module(module))
    except AttributeError:
        raise ValueError(f"{path} is not the MODULE:NAME of anything") from None

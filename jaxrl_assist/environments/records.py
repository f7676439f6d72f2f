"""How a run records its environment and wrappers, and how they are built again from the record."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxrl_algorithms import wrappers
from jaxrl_algorithms.env import Box, Discrete, Env, layers
from jaxrl_algorithms.wrappers.sharded import Sharded
from jaxrl_assist.environments.families import PLACEMENT, Options
from jaxrl_assist.environments.registry import Origin, find, import_users_module, opened
from jaxrl_assist.files import json_text

SPACES = {"Box": Box, "Discrete": Discrete}

# A wrapper's `name`, its `options`, and whether it is `training_only`, in JSON's types.
WrapperRecord = dict[str, Any]


def describe(env: Env) -> dict[str, Any]:
    """Record `env` as `env`, `env_options` and `wrappers`, innermost first.

    The name is None unless `make` built the environment from one.
    """
    stack = layers(env)
    depth = next((i for i, x in enumerate(stack) if "origin" in _own(x)), len(stack) - 1)
    origin = _own(stack[depth]).get("origin")
    name, options = origin if isinstance(origin, Origin) else (None, {"num_envs": env.num_envs})
    records = [_record(x) for x in reversed(stack[:depth]) if not isinstance(x, Sharded)]
    return {"env": name, "env_options": options, "wrappers": json.loads(json_text(records))}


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
    options = task_options(trained)
    if (path := trained.get("env_options", {}).get("path")) and os.path.exists(path):
        options["path"] = path  # it may lie elsewhere on this machine
    if name != own:
        shared = family.shared_options if own and own.startswith(family.prefix) else ()
        options = {key: x for key, x in options.items() if shared is True or key in (shared or ())}
    return {"env": name, "env_options": options, "wrappers": task_wrappers(trained)}


def task_options(record: Mapping[str, Any]) -> Options:
    """The options in `record` that make the task what it is."""
    dropped = PLACEMENT | {"num_envs"}
    with contextlib.suppress(ValueError, ImportError):  # its library may not be installed here
        dropped |= find(record.get("env") or "").family.training_options
    return {key: x for key, x in record.get("env_options", {}).items() if key not in dropped}


def task_wrappers(record: Mapping[str, Any]) -> list[WrapperRecord]:
    """The wrappers in `record` that change more than the reward."""
    return [x for x in record.get("wrappers", []) if not x.get("training_only")]


def differences(trained: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """Say how the task that a policy was `trained` on differs from the `given` one."""
    if None not in (trained.get("env"), given["env"]) and trained["env"] != given["env"]:
        return [f"it was trained on {trained['env']}, and this is {given['env']}"]
    old, new = (
        json.loads(json_text(task_options(x))) | {"wrappers": task_wrappers(x)}
        for x in (trained, given)
    )
    return [
        f"its {key} was {old.get(key, 'the default')}, not {new.get(key, 'the default')}"
        for key in old | new
        if trained.get("env") and given["env"] and old.get(key) != new.get(key)
    ]


def check_shaping(env: Env, gamma: float, episodic: bool) -> None:
    """Refuse a learner for which `env`'s potential-based shaping would change the best policy."""
    record = describe(env)
    if not (
        record["env"] and find(record["env"]).family.is_shaped(options := record["env_options"])
    ):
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


def _wrapper_class(name: str) -> type[wrappers.Wrapper]:
    if ":" not in name and name not in wrappers.__all__:
        ours = ", ".join(x for x in wrappers.__all__ if x != "Wrapper")
        raise ValueError(f"no wrapper is named {name!r}: give MODULE:CLASS, or one of {ours}")
    kind = _imported(name) if ":" in name else getattr(wrappers, name)
    if not (isinstance(kind, type) and issubclass(kind, wrappers.Wrapper)):
        raise ValueError(
            f"cannot build the wrapper {name}: it is no subclass of ja.wrappers.Wrapper"
        )
    return kind


def _own(layer: Any) -> dict[str, Any]:
    """The attributes of `layer` itself, and not those that it forwards."""
    return getattr(layer, "__dict__", {})


def _record(wrapper: Any) -> WrapperRecord:
    kind = type(wrapper)
    ours = getattr(wrappers, kind.__name__, None) is kind
    return {
        "name": kind.__name__ if ours else _path(kind),
        "options": {key: _stored(x) for key, x in _own(wrapper).get("arguments", {}).items()},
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
        return [_stored(x) for x in value]
    if callable(value):
        unbound = hasattr(value, "__qualname__") and not hasattr(value, "__self__")
        return {"function": _path(value) if unbound else f"<{_path(value)} of an object>"}
    text = json_text(value)
    return {"function": json.loads(text)} if text == f'"<{type(value).__name__}>"' else value


def _revived(value: Any) -> Any:
    if isinstance(value, list):
        return [_revived(x) for x in value]
    if not isinstance(value, dict):
        return value
    if "function" in value:
        function = _imported(value["function"])
        if "args" not in value:
            return function
        return functools.partial(function, *_revived(value["args"]), **_revived(value["keywords"]))
    if value.keys() == {"space", "fields"}:
        return SPACES[value["space"]](**value["fields"])
    return {key: _revived(x) for key, x in value.items()}


def _imported(path: str) -> Any:
    module, _, name = path.partition(":")
    if "<" in path or (module == "__main__" and not hasattr(sys.modules[module], name)):
        raise ValueError(
            f"cannot build a wrapper that needs {path}: only what stands at the top level of a "
            "module can be imported. From Python, wrap the environment yourself"
        )
    try:
        return functools.reduce(getattr, name.split("."), import_users_module(module))
    except AttributeError:
        raise ValueError(f"{path} is not the MODULE:NAME of anything") from None

"""Environments by name: `register` adds one, and `make` builds one."""

import contextlib
import difflib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from numbers import Integral
from types import ModuleType
from typing import Any, NamedTuple

import gymnasium

from jaxrl_assist.environments.families import BUILT_IN, Family, Options

MAX_ENVS = 2**20

_registered: dict[str, "Entry"] = {}


class Entry(NamedTuple):
    """What a name stands for."""

    family: Family
    member: str  # the name without its family's prefix
    name: str  # as a run records it


class Origin(NamedTuple):
    """What `make` was asked for. The environment that it returns has this as `origin`."""

    name: str | None
    options: Options


def register(
    name: str,
    factory: Callable[..., Any],
    *,
    bridge: bool = False,
    training_options: Iterable[str] = (),
) -> None:
    """Give an environment of your own a name, for `make`, `render`, `sweep` and the commands.

    Another process knows it as `MODULE:name`, which imports the module that called this. Runs
    record that form, so the commands find their environment again.

    Args:
        name: letters, digits and `-_./`. Registering it again replaces the factory.
        factory: maps `(num_envs, **options)` to an `Env`; or a Gymnasium class, which `make`
            puts behind a bridge.
        bridge: whether `factory` returns a bridge, wrapped or not. It must then hand its options,
            `runs` among them, on to `make`.
        training_options: names of options that a run is scored and filmed without.
    """
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w./-]*", name)):
        raise ValueError(f"a name holds only letters, digits and -_./, got {name!r}")
    if _built_in(name):
        raise ValueError(f"{name} would hide a built-in environment: choose another name")
    if not callable(factory):
        raise ValueError(f"give a function of num_envs that builds the {type(factory).__name__}")
    family = Family("", lambda: [name], training_options=frozenset(training_options))
    if isinstance(factory, type) and issubclass(factory, gymnasium.Env):
        family = replace(family, simulator=lambda _, options: (factory, options))
    else:
        build: Any = factory
        family = replace(family, build=lambda _, n, **x: build(n, **x), builds_a_bridge=bridge)
    module = sys._getframe(1).f_globals.get("__name__", "__main__")
    entry = Entry(family, name, name if module == "__main__" else f"{module}:{name}")
    _registered[name] = _registered[entry.name] = entry


def families() -> list[Family]:
    """The built-in families, and one for each registered name."""
    return [*BUILT_IN, *(entry.family for name, entry in _registered.items() if ":" not in name)]


def find(name: str) -> Entry:
    """Look `name` up, or raise a ValueError that suggests the nearest."""
    if family := _built_in(name):
        member = name.removeprefix(family.prefix)
        if not family.listed_in_full or member in family.names() or name in gymnasium.registry:
            return Entry(family, member, name)
        raise _unknown(name, [x for x in BUILT_IN if x.prefix == family.prefix])
    module, _, short = name.rpartition(":")
    if module:
        import_users_module(module)
    if short not in _registered:
        raise _unknown(name, [family for family in families() if not family.slow_to_list])
    return _registered.get(name) or _registered[short]


def same_name(first: str | None, second: str | None) -> bool:
    """Whether two recorded names are one. A name from a script is recorded without its module."""
    short, long = sorted((first or "", second or ""), key=len)
    return short in (long, long.rpartition(":")[2])


def make(name: str | Callable[..., Any], num_envs: int = 1, runs: int = 1, **options: Any) -> Any:
    """Build a batch of environments. Use a bridge as a context manager.

    Args:
        name: as `jaxrl-assist envs` lists them, or a function that builds a Gymnasium environment.
        num_envs: how many environments step together.
        runs: how many runs share a bridge, each with `num_envs` simulators of its own. A JAX
            environment serves any number.
        options: for the environment, and on a bridge for `jaxrl_bridges.Pool`.

    Returns:
        An `Env`, whose observations and actions have the leading axis `num_envs`.
    """
    if not (callable(name) or isinstance(name, str)):
        raise ValueError(
            f"give a name, or the class or function that builds the {type(name).__name__}: "
            "each worker builds its own"
        )
    for what, count in (("num_envs", num_envs), ("runs", runs)):
        if not (isinstance(count, Integral) and 1 <= count <= MAX_ENVS):
            raise ValueError(f"{what} must be a whole number from 1 to {MAX_ENVS}, got {count!r}")
    from jaxrl_algorithms.env import check_env
    from jaxrl_bridges.callback import Bridge

    if callable(name):
        return Bridge(name, num_envs, runs, **options)
    family, member, name = find(name)
    if family.simulator:
        source, pool_options = family.simulator(member, options)
        env: Any = Bridge(source, num_envs, runs, **pool_options)
        options = env.pool.options | options  # a server may fix options of its own
    else:
        assert family.build
        try:
            env = family.build(
                member, num_envs, **{"runs": runs} if family.bridged else {}, **options
            )
        except TypeError as error:
            if not options:
                raise
            raise ValueError(f"{name} cannot take the options {options}: {error}") from error
        check_env(env)
        if (bridge := bridge_of(env)) and not family.bridged:
            bridge.close()
            raise ValueError(f"{name} builds a bridge: register it with bridge=True")
        if env.num_envs != num_envs:
            raise ValueError(f"{name} built {env.num_envs} environments when asked for {num_envs}")
    object.__setattr__(env, "origin", Origin(name, {"num_envs": num_envs} | options))
    return env


@contextlib.contextmanager
def opened(name: str | Callable[..., Any], **options: Any) -> Iterator[Any]:
    """`make`, as a context manager whether or not the environment needs one."""
    env = make(name, **options)
    with bridge_of(env) or contextlib.nullcontext():
        yield env


def bridge_of(env: Any) -> Any:
    """The bridge that `env` is or wraps, or None. Runs on a bridge must step together."""
    from jaxrl_algorithms.env import layers
    from jaxrl_bridges.callback import Bridge

    return next((layer for layer in layers(env) if isinstance(layer, Bridge)), None)


def own_errors(env: Any) -> contextlib.AbstractContextManager[None]:
    """A context that raises a bridged simulator's own error, in place of JAX's report of it."""
    return bridge.own_errors() if (bridge := bridge_of(env)) else contextlib.nullcontext()


def import_users_module(name: str) -> ModuleType:
    """Import a module that is installed, on PYTHONPATH, or a file in the working directory."""
    if not all(map(str.isidentifier, name.split("."))) or name.endswith(".__main__"):
        raise ValueError(f"{name!r} is no module's name: give it as `import` takes it, with no .py")
    here = os.getcwd()
    if os.path.isfile(f"{name}.py") and name.isidentifier() and here not in sys.path:
        sys.path.append(here)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}: work in the folder of your file, or put that folder on PYTHONPATH"
        ) from error


def _built_in(name: str) -> Family | None:
    """The family of a name. Where several have its prefix, the one that lists it."""
    found = [x for x in BUILT_IN if name.startswith(x.prefix) and (x.prefix or name in x.names())]
    listing = (x for x in found[1:] if name.removeprefix(x.prefix) in x.names())
    return next(listing, found[0]) if found else None


def _unknown(name: str, among: list[Family]) -> ValueError:
    known = [family.prefix + member for family in among for member in family.names()]
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.6)
    hint = f"did you mean {close[0]}? " if close else ""
    return ValueError(
        f"no environment is named {name!r}: {hint}`jaxrl-assist envs` lists ours, "
        "and one that your module registers is MODULE:NAME"
    )

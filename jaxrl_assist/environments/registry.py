"""Environments by name."""

import contextlib
import difflib
import importlib
import inspect
import os
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from jaxrl_algorithms.resources import cores
from jaxrl_bridges import assistive_gym, opensim
from jaxrl_bridges.extras import require
from jaxrl_bridges.opensim.library import package_folder

MAX_ENVS = 2**20
DRINKING = {"drinking": False, "drinking-terminating": True}  # whether each terminates
JAX_FAMILIES = ("gymnax", "brax")
BRIDGED_FAMILIES = ("assistive-gym", "opensim", "gymnasium")

# What `make` was asked for, so that a stored run can name its environment.
_origins: weakref.WeakKeyDictionary[Any, tuple[str, dict[str, Any]]] = weakref.WeakKeyDictionary()


def make(name: str | Callable[..., Any], num_envs: int = 1, runs: int = 1, **options: Any) -> Any:
    """A batch of `num_envs` environments. Use a bridge as a context manager.

    Args:
        name: as `jaxrl-assist envs` lists them, or a function that builds a Gymnasium environment.
        runs: how many runs share a bridge, each with `num_envs` simulators of its own. A JAX
            environment serves any number.
        options: for the environment, and on a bridge for `jaxrl_bridges.Pool`.
    """
    if not (callable(name) or isinstance(name, str)):
        raise ValueError(
            f"give a name, or the class or function that builds the {type(name).__name__}: "
            "each worker builds its own"
        )
    if not 1 <= num_envs <= MAX_ENVS:
        raise ValueError(f"num_envs must be from 1 to {MAX_ENVS}, got {num_envs}")
    if callable(name) or names_a_bridge(name):
        from jaxrl_bridges.callback import Bridge

        elsewhere = bool(options.get("server")) or isinstance(options.get("ray"), str)
        path = options.get("path")
        source, defaults = (name, {}) if callable(name) else simulator(name, path, not elsewhere)
        if options.get("server") and str(name).startswith("assistive-gym/"):
            options.pop("path", None)  # a server has its own checkout
        env: Any = Bridge(source, num_envs, runs, **defaults | options)
    else:
        build = _jax_factory(name)
        try:
            inspect.signature(build).bind(num_envs, **options)
        except TypeError as error:
            raise ValueError(f"{name} {error}") from None
        env = build(num_envs, **options)
    if isinstance(name, str):
        _origins[env] = name, {"num_envs": num_envs} | options
    return env


@contextlib.contextmanager
def opened(name: str, **options: Any) -> Iterator[Any]:
    """`make`, as a context manager whether or not the environment needs one."""
    env = make(name, **options)
    with env if is_bridge(env) else contextlib.nullcontext():
        yield env


def origin(env: Any) -> tuple[str | None, dict[str, Any]]:
    """The name and options that `make` built `env` from; no name if it did not."""
    known = (made for other, made in _origins.items() if other is env)
    return next(known, (None, {"num_envs": env.num_envs}))


def check_discount(env: Any, gamma: float) -> None:
    """Refuse a learner whose discount is not the one that `env` shapes its rewards with."""
    name, options = origin(env)
    if opensim.needs_discount(name, options) and abs(options["gamma"] - gamma) > 1e-6:
        raise ValueError(
            f"the gait has gamma={options['gamma']} and the learner {gamma:.6g}: "
            "unless they are equal, shaping changes the best policy"
        )


def names_a_bridge(name: str) -> bool:
    return name.partition("/")[0] in BRIDGED_FAMILIES


def is_bridge(env: Any) -> bool:
    """Whether `env` has effects, so that its runs must step together."""
    from jaxrl_bridges.callback import Bridge

    return isinstance(env, Bridge)


def simulator(
    name: str, path: str | os.PathLike[str] | None = None, here: bool = True
) -> tuple[str, dict[str, Any]]:
    """The Gymnasium id of a bridged name, and the pool options that suit it.

    If it is to run `here`, it must be installed.
    """
    family, _, rest = name.partition("/")
    if family == "assistive-gym":
        if name not in assistive_gym.names.ALL_NAMES:
            raise _unknown(name)
        if not here:
            return name, {"spares": True}
        assistive_gym.find_checkout(path)
        # Its episodes all end on the same step, so one process a core is enough for the spares.
        return name, {"workers": cores(), "spares": True}
    if family == "opensim":
        if name not in opensim.NAMES:
            raise _unknown(name)
        if here:
            package_folder("opensim")
        # A reset is quick, and one step at `reference` has been seen to take 15 s.
        return name, {"spares": False, "timeout": 600.0}
    if "BulletEnv" in rest and ":" not in rest:
        with contextlib.suppress(*() if here else [ModuleNotFoundError]):
            require("pybullet_envs_gymnasium", "pybullet")
    return rest, {}


def _jax_factory(name: str) -> Callable[..., Any]:
    family, _, rest = name.partition("/")
    if family in JAX_FAMILIES:
        return partial(
            importlib.import_module(f"jaxrl_assist.environments.adapters.{family}").make, rest
        )
    if family == "native":
        from jaxrl_assist import native

        return partial(native.make, rest)
    if name in DRINKING:
        from jaxrl_assist import drinking

        return partial(drinking.make, terminating=DRINKING[name])
    raise _unknown(name)


def _unknown(name: str) -> ValueError:
    close = difflib.get_close_matches(
        name, [*DRINKING, *assistive_gym.NAMES, *opensim.NAMES], n=1, cutoff=0.5
    )
    families = ", ".join(f"{family}/" for family in ("native", *BRIDGED_FAMILIES, *JAX_FAMILIES))
    hint = f"did you mean {close[0]}?" if close else f"most names start with one of {families}"
    return ValueError(f"no environment is named {name!r}: {hint} (`jaxrl-assist envs` lists them)")

"""The families of environment names, and all that is particular to each. This imports no JAX."""

import contextlib
import importlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium

from jaxrl_algorithms.resources import cores
from jaxrl_bridges import assistive_gym, opensim
from jaxrl_bridges.extras import require
from jaxrl_bridges.opensim.library import package_folder
from jaxrl_bridges.recipe import Source

Options = dict[str, Any]

# Options of an environment that change where and how it runs, and not what it is.
PLACEMENT = frozenset(
    {"workers", "spares", "timeout", "max_failures", "path"} | {"ray", "ray_options", "server"}
)


@dataclass(frozen=True)
class Family:
    """Environments whose names share a prefix. A family has either `build` or `simulator`.

    Attributes:
        names: lists the names, without the prefix. The functions below take them so too.
        build: makes a JAX environment from `(name, num_envs, **options)`.
        simulator: for a bridge, maps `(name, options)` to a Gymnasium id or class, and to the
            options that its pool is to have.
        tables: maps `(name, options)` to a `TabularProblem`, if the names are finite MDPs.
        builds_a_bridge: whether `build` returns a bridge, and takes `runs` and a pool's options.
        listed_in_full: whether `names` holds every name, so that any other is a mistake.
        slow_to_list: whether `names` imports a large library.
        training_options: options that a stored run is scored without.
        shared_options: options of a stored run that also hold when it plays a sibling task, or
            True for all.
        twin_of: the prefix of a family whose tasks count as siblings of these.
        score_with: options, with their values, that `eval` does not let users change.
        is_shaped: whether, with these options, the reward is shaped by a potential. The option
            `gamma` must then be the learner's discount.
    """

    prefix: str
    names: Callable[[], Iterable[str]]
    build: Callable[..., Any] | None = None
    simulator: Callable[[str, Options], tuple[Source, Options]] | None = None
    tables: Callable[[str, Options], Any] | None = None
    builds_a_bridge: bool = False
    listed_in_full: bool = True
    slow_to_list: bool = False
    training_options: frozenset[str] = frozenset()
    shared_options: frozenset[str] | bool = frozenset()
    twin_of: str | None = None
    score_with: Mapping[str, Any] = field(default_factory=dict)
    is_shaped: Callable[[Options], bool] = lambda options: False

    @property
    def bridged(self) -> bool:
        """Whether its environments run in a pool of workers."""
        return self.builds_a_bridge or self.simulator is not None

    def is_related_to(self, other: "Family") -> bool:
        """Whether the tasks of the two are siblings."""
        return self is other or self.twin_of == other.prefix or other.twin_of == self.prefix


def _lazy(module: str, function: str) -> Callable[..., Any]:
    """A function of one of our modules, which is imported at the first call."""
    return lambda *args, **options: getattr(
        importlib.import_module(f"jaxrl_assist.{module}"), function
    )(*args, **options)


def _runs_here(options: Options) -> bool:
    return not (options.get("server") or isinstance(options.get("ray"), str))


def _assistive_gym(name: str, options: Options) -> tuple[Source, Options]:
    defaults: Options = {"spares": True}
    if _runs_here(options):
        assistive_gym.find_checkout(options.get("path"))
        # Its episodes all end on the same step, so one process a core is enough for the spares.
        defaults["workers"] = cores()
    elif options.get("server"):  # which has its own checkout
        options = {key: x for key, x in options.items() if key != "path"}
    return f"assistive-gym/{name}", defaults | options


def _opensim(name: str, options: Options) -> tuple[Source, Options]:
    if _runs_here(options):
        package_folder("opensim")
    # A reset is quick, and one step at `reference` has been seen to take 15 s.
    return f"opensim/{name}", {"spares": False, "timeout": 600.0} | options


def _gymnasium(name: str, options: Options) -> tuple[Source, Options]:
    if "BulletEnv" in name and ":" not in name:
        with contextlib.suppress(*() if _runs_here(options) else [ModuleNotFoundError]):
            require("pybullet_envs_gymnasium", "pybullet")
    return name, options


def _gymnasium_names() -> list[str]:
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("pybullet_envs_gymnasium")
    ours = {*assistive_gym.names.ALL_NAMES, *opensim.NAMES}
    return [name for name in gymnasium.registry if name not in ours]


def _unprefixed(names: Iterable[str]) -> Callable[[], list[str]]:
    return lambda: [name.partition("/")[2] for name in names]


def _drinking(name: str, num_envs: int, **options: Any) -> Any:
    return _lazy("drinking", "make")(num_envs, **{"terminating": name != "drinking"} | options)


def _adapter(library: str) -> Family:
    module = f"environments.adapters.{library}"
    return Family(f"{library}/", _lazy(module, "names"), _lazy(module, "make"), slow_to_list=True)


_OPENSIM = Family(
    "opensim/",
    _unprefixed(opensim.NAMES),
    simulator=_opensim,
    training_options=opensim.REWARD_OPTIONS | {"fidelity"},
    shared_options=True,
    score_with=dict.fromkeys(opensim.REWARD_OPTIONS) | {"fidelity": "reference"},
    is_shaped=lambda options: options.get("gait") is not None,
)

BUILT_IN = (
    Family(
        "",
        lambda: ("drinking", "drinking-terminating"),
        _drinking,
        tables=_lazy("environments.tables", "drinking_problem"),
    ),
    Family(
        "native/",
        _lazy("native", "names"),
        _lazy("native", "make"),
        training_options=frozenset({"randomise"}),
    ),
    replace(
        _OPENSIM,
        prefix="native/",
        build=_lazy("native.musculoskeletal", "make"),
        simulator=None,
        training_options=_OPENSIM.training_options | {"varied_starts", "randomise", "substeps"},
        twin_of=_OPENSIM.prefix,
    ),
    Family(
        "assistive-gym/",
        _unprefixed(assistive_gym.NAMES),
        simulator=_assistive_gym,
        training_options=frozenset({"fidelity"}),
        shared_options=frozenset({"path"}),
    ),
    _OPENSIM,
    Family(
        "gymnasium/",
        _gymnasium_names,
        simulator=_gymnasium,
        tables=_lazy("environments.tables", "toy_text_problem"),
        listed_in_full=False,
    ),
    _adapter("gymnax"),
    _adapter("brax"),
)

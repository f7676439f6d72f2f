"""The contract that every algorithm's factory returns, and the base class that builds one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import Any, ClassVar, ParamSpec, Protocol, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.config import Config
from jaxrl_algorithms.env import Env, check_env
from jaxrl_algorithms.policy import Policy
from jaxrl_algorithms.tuning.control import inlined

State: TypeAlias = Any  # an algorithm's own subclass of `AgentState`
Metrics: TypeAlias = dict[str, Array]
Args = ParamSpec("Args")
Built = TypeVar("Built", covariant=True)


class Init(Protocol):
    def __call__(self, key: Array, run: ArrayLike = 0, config: Any = None) -> State:
        """A fresh state. `config` may differ from the agent's own in its floats."""


@dataclass(frozen=True, eq=False)
class Agent:
    """An algorithm bound to an environment, as pure functions of one state pytree.

    Attributes:
        init: `init(key, run=0, config=None)` makes a state. `run` says which of a bridge's
            simulators it owns.
        step: `step(state)` gives (state, metrics) after one iteration of collecting and learning.
            The metrics are scalars; those named `episode_*` are NaN when no episode ended, and
            the rest are finite unless the run has diverged.
        policy: `policy(state)` gives the deterministic `Policy`.
        restart: `restart(state, run)` abandons the episodes in progress and keeps all that was
            learned. A state needs it to go on with other simulators than it left.
    """

    name: str
    env: Env
    config: Config
    steps_per_iteration: int
    init: Init
    step: Callable[[State], tuple[State, Metrics]]
    policy: Callable[[State], Policy]
    restart: Callable[[State, ArrayLike], State]
    _as_built: dict[str, Any] = field(default_factory=dict, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not self._as_built:
            self._as_built.update({x.name: getattr(self, x.name) for x in fields(self) if x.repr})
        if self.was_replaced("env") and not self.was_replaced("step"):
            raise ValueError("this agent's step runs its first env: build a new agent for another")

    def was_replaced(self, name: str) -> bool:
        """Whether `dataclasses.replace` has changed the field `name` since the agent was built."""
        return getattr(self, name, None) is not self._as_built.get(name)

    def iterate(self, state: State, iterations: int) -> tuple[State, Metrics]:
        """`step`, `iterations` times. Metrics have shape (iterations,)."""
        return jax.lax.scan(lambda state, _: self.step(state), state, length=iterations)


class Algorithm(ABC):
    """The methods of an `Agent`, in a class that a variant can extend.

    An instance holds only what is fixed: the environment, the sizes and the networks' structure.
    Read sizes and switches from `self.config`, and floats from `state.config`, where `vmap` can
    sweep them.
    """

    config_class: ClassVar[type[Config]]
    steps_per_iteration: int

    def __init__(self, env: Env, config: Config | None) -> None:
        check_env(env)
        kind = self.config_class
        config = kind() if config is None else config
        if not isinstance(config, kind):
            got = type(config).__name__
            raise ValueError(f"this algorithm needs a {kind.__name__}, got a {got}")
        config.check()
        self.env = env
        self.config: Any = config.resolved()

    @abstractmethod
    def init(self, key: Array, run: ArrayLike = 0, config: Any = None) -> State:
        """A fresh state, with the floats of `config` if it is given."""

    @abstractmethod
    def step(self, state: State) -> tuple[State, Metrics]:
        """One iteration."""

    @abstractmethod
    def policy(self, state: State) -> Policy:
        """The deterministic policy of `state`."""

    @abstractmethod
    def restart(self, state: State, run: ArrayLike = 0) -> State:
        """`state` with new episodes in place of those in progress."""

    def agent(self, name: str) -> Agent:
        """The `Agent` that runs these methods. Its runs record `name` as their algorithm."""
        about = (name, self.env, self.config, self.steps_per_iteration)
        return Agent(*about, self.init, inlined(self.step), self.policy, self.restart)

    def steps_taken(self, iterations: Array) -> Array:
        """The environment steps in so many iterations. A float, as the count may pass 2^32."""
        return iterations.astype(jnp.float32) * float(self.steps_per_iteration)


class _BuildsAgent(Protocol[Built]):
    def agent(self, name: str) -> Built: ...


def factory(kind: Callable[Args, _BuildsAgent[Built]], name: str) -> Callable[Args, Built]:
    """A function with the arguments and docstring of the class `kind`, which gives its agent."""

    @wraps(kind, assigned=("__module__", "__doc__"), updated=())
    def build(*args: Args.args, **kwargs: Args.kwargs) -> Built:
        return kind(*args, **kwargs).agent(name)

    build.__name__ = build.__qualname__ = name.replace("-", "_")
    return build

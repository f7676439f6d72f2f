"""One run's environments, spread over several devices. `parallel` spreads whole runs."""

from collections.abc import Sequence
from typing import Any

import jax
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxrl_algorithms.config import check_divides
from jaxrl_algorithms.env import Env, EnvState, Obs, Step, declared
from jaxrl_algorithms.wrappers.base import Wrapper


class Sharded(Wrapper):
    """A JAX environment of which each device simulates an equal share, with the same results.

    Every device sees all the observations and takes the same gradient steps, so this pays where
    simulating costs more than learning. Runs that are already spread over the devices keep their
    environments to themselves.

    Args:
        devices: all the local ones by default.
    """

    def __init__(self, env: Env, devices: Sequence[Any] | None = None) -> None:
        super().__init__(env)
        devices = jax.local_devices() if devices is None else devices
        if not devices:
            raise ValueError("sharding needs at least one device")
        check_divides(("the number of devices", len(devices)), ("num_envs", env.num_envs))
        if declared(env, "has_effects"):
            raise ValueError("a bridge cannot be sharded: its workers already fill the cores")
        self.mesh = Mesh(devices, ("envs",))

    def reset(self, key: Array, run: ArrayLike = 0, **options: Any) -> tuple[EnvState, Obs]:
        state, obs = self.env.reset(key, run, **options)
        return self._place(state, "envs"), self._place(obs, None)

    def step(self, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        state, step = self.env.step(self._place(state, "envs"), action)
        return self._place(state, "envs"), self._place(step, None)

    def _place(self, tree: Any, axis: str | None) -> Any:
        """Split along `axis` the leaves that have a row for each environment, and copy the rest."""
        if jax.sharding.get_abstract_mesh().manual_axes:
            return tree

        def place(x: Array) -> Array:
            split = axis and x.shape[:1] == (self.num_envs,)
            spec = PartitionSpec(axis) if split else PartitionSpec()
            return jax.lax.with_sharding_constraint(x, NamedSharding(self.mesh, spec))

        return jax.tree.map(place, tree)

"""Action repeat, also known as frame skipping."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.collect import logged_statistics
from jaxrl_algorithms.env import Env, EnvState, Step, declared
from jaxrl_algorithms.task import where_rows
from jaxrl_algorithms.wrappers.base import Wrapper, checked_steps

# How the repeats' values of a key of `info` combine, by the first statistic that is logged of it.
COMBINE: dict[tuple[str, ...], Any] = {("peak",): jnp.maximum, ("total",): jnp.add}


class ActionRepeat(Wrapper):
    """Apply each action for `steps` steps, or until its episode ends, and add up the rewards.

    An environment whose episode has ended waits for the others, so no action reaches the next
    episode. A key of `info` keeps its last value; or its maximum or its sum, if "peak" or "total"
    is the first of its logged statistics.
    """

    def __init__(self, env: Env, steps: int) -> None:
        super().__init__(env)
        self.repeats = checked_steps("steps", steps, least=1)
        if rate := declared(env, "frame_rate"):
            self.frame_rate = rate / steps

    def step(self, state: EnvState, action: Array) -> tuple[EnvState, Step]:
        def again(_: int, carry: tuple[EnvState, Step]) -> tuple[EnvState, Step]:
            state, so_far = carry
            active = ~so_far.restarted
            # The state of an environment with effects cannot be put back, so it is told to wait.
            told = jax.tree.map(lambda x: x.only(active) if _waits(x) else x, state, is_leaf=_waits)
            stepped, step = self.env.step(told, action)
            info = {key: self._combined(key, so_far.info[key], x) for key, x in step.info.items()}
            step = step._replace(reward=so_far.reward + step.reward, info=info)
            return _where_active(active, (stepped, step), carry)

        return jax.lax.fori_loop(1, self.repeats, again, self.env.step(state, action))

    def _combined(self, key: str, so_far: Any, new: Any) -> Any:
        combine = COMBINE.get(logged_statistics(self.env, key)[:1])
        return combine(so_far, new) if combine else new


def _waits(part: Any) -> bool:
    return hasattr(part, "only")


def _where_active(active: Array, new: Any, old: Any) -> Any:
    """Choose by environment, along a leaf's first axis or else its last. Others are shared."""

    def choose(new: Any, old: Any) -> Any:
        if _waits(new):
            return new
        if new.shape[:1] == active.shape:
            return where_rows(active, new, old)
        return jnp.where(active if new.shape[-1:] == active.shape else active.any(), new, old)

    return jax.tree.map(choose, new, old, is_leaf=_waits)

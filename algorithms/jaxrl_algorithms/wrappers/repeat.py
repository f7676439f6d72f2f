"""Action repeat, also known as frame skipping."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl_algorithms.collect import REPEATS, InfoTotals, info_keys
from jaxrl_algorithms.env import Env, EnvState, Step, declared
from jaxrl_algorithms.task import where_rows
from jaxrl_algorithms.wrappers.base import Wrapper, checked_steps


class ActionRepeat(Wrapper):
    """Apply each action for `steps` steps, or until its episode ends, and add up the rewards.

    An environment whose episode has ended waits for the others, so no action reaches the next
    episode. `info` is that of the last step, while an episode's metrics count every step.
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
            earlier: Any = so_far.info[REPEATS]
            totals = {key: x.then(InfoTotals.of(step, key)) for key, x in earlier.items()}
            step = _with_totals(step._replace(reward=so_far.reward + step.reward), totals)
            return _where_active(active, (stepped, step), carry)

        state, step = self.env.step(state, action)
        first = _with_totals(step, {key: InfoTotals.of(step, key) for key in info_keys(step)})
        return jax.lax.fori_loop(1, self.repeats, again, (state, first))


def _with_totals(step: Step, totals: Any) -> Step:
    return step._replace(info={**step.info, REPEATS: totals})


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

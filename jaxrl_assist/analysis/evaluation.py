"""Scoring a policy on whole episodes that training never saw."""

import contextlib
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms import collect
from jaxrl_algorithms.env import Env, check_env
from jaxrl_algorithms.policy import Policy
from jaxrl_algorithms.task import where_rows
from jaxrl_assist.environments.registry import is_bridge
from jaxrl_assist.stats import standard_error
from jaxrl_assist.storage.policies import StoredPolicy

MAX_EPISODES = 1_000_000
MAX_EPISODE_STEPS = 1_000_000
EVALUATION_STREAM = 0xE7A1  # folded into the key, which parts it from training's on the same seed


@dataclass(frozen=True)
class Evaluation:
    """Each array has one entry an episode. `last`, `mean` and `peak` are of the keys of `info`."""

    returns: np.ndarray
    lengths: np.ndarray
    last: dict[str, np.ndarray]
    mean: dict[str, np.ndarray]
    peak: dict[str, np.ndarray]
    lost: int  # episodes that a failed simulator cut short, and that others replaced

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean(dtype=float))

    @property
    def standard_error(self) -> float:
        return float(standard_error(self.returns))

    def summary(self) -> dict[str, float]:
        """Means over the episodes, with success, falls, failures and force where reported."""
        columns = {
            "mean_return": self.returns,
            "mean_length": self.lengths,
            "success_rate": self.last.get("success", self.last.get("is_success")),
            "fall_rate": self.last.get("fall"),
            "failure_rate": self.last.get("failed"),  # of the simulator's integrator
            "mean_force": self.mean.get("force_on_human"),
            "peak_force": self.peak.get("force_on_human"),
        }
        return {name: float(x.mean(dtype=float)) for name, x in columns.items() if x is not None}


class _Tally(NamedTuple):
    collector: collect.Collector
    played: Array  # (num_envs,) whole episodes so far
    running: Any  # (sums, maxima) of `info` over each episode in progress
    scores: Any  # an Evaluation's arrays, each (episodes,)
    lost: Array


def evaluate(policy: Any, env: Env, episodes: int = 100, seed: int = 0) -> Evaluation:
    """Play exactly `episodes` whole episodes with deterministic actions and a fresh carry.

    Each environment plays a fixed share, so short episodes are not favoured. On a bridge this
    takes over the simulators of run 0. Policies of one shape share one compilation. Returns are
    sums of `info["unshaped_reward"]` where the environment reports it.
    """
    check_env(env)
    if not callable(policy):
        raise ValueError(f"{policy!r:.80} is no policy: use `run.policy()` or `load_policy(path)`")
    if not 1 <= episodes <= MAX_EPISODES:
        raise ValueError(f"episodes must be from 1 to {MAX_EPISODES}, got {episodes}")
    bridge: Any = env if is_bridge(env) else None
    game, fresh = _Game(env, episodes), getattr(policy, "initial_carry", None)
    is_pytree = isinstance(policy, Policy | StoredPolicy)
    player = (policy if is_pytree else jax.tree_util.Partial(policy), fresh)
    waited, steps = 0, 10 if bridge else 1000  # short calls let Ctrl-C through
    with bridge.own_errors() if bridge else contextlib.nullcontext():
        tally = _begin(game, player, np.uint32(seed % 2**32))
        while ((before := np.asarray(tally.played)) < game.share).any():
            tally = _play(game, player, tally, steps)
            moved = (np.asarray(tally.played) > before) & (before < game.share)
            waited = 0 if moved.any() else waited + steps
            if waited > MAX_EPISODE_STEPS:
                raise ValueError(f"no episode ended in {MAX_EPISODE_STEPS} steps: set a time limit")
        returns, lengths, last, mean, peak = jax.tree.map(np.asarray, tally.scores)
        return Evaluation(returns, lengths, last, mean, peak, int(tally.lost))


class _Game:
    """What compiled evaluation is specialised to. Environments count as equal only if identical."""

    def __init__(self, env: Env, episodes: int) -> None:
        self._original, self.episodes = env, episodes
        self.env: Env = getattr(env, "for_evaluation", lambda: env)()
        self.share = (episodes + env.num_envs - 1 - np.arange(env.num_envs)) // env.num_envs

    def __hash__(self) -> int:
        return hash((id(self._original), self.episodes))

    def __eq__(self, other: Any) -> bool:
        return self._original is other._original and self.episodes == other.episodes

    @partial(jax.jit, static_argnums=0, inline=True)  # so that `_begin` and `_play` share a trace
    def advance(self, player: Any, collector: collect.Collector) -> Any:
        (policy, fresh), shape = player, self.env.action_space.shape

        def actor(obs: Any, carry: Any, _: None) -> tuple[Array, Any, None]:
            action, carry = policy(obs, carry)
            if action.shape[1:] != shape:
                raise ValueError(
                    f"this policy gives actions of shape {action.shape[1:]}, "
                    f"but the environment takes {shape}"
                )
            return action, carry, None

        return collect.advance(self.env, actor, collector, None, fresh)


@partial(jax.jit, static_argnums=0)
def _begin(game: _Game, player: Any, seed: Array) -> _Tally:
    n, key = game.env.num_envs, jax.random.fold_in(jax.random.key(seed), EVALUATION_STREAM)
    collector = collect.start(game.env, key, 0, player[1])
    _, seen = jax.eval_shape(game.advance, player, collector)
    keys = [name for name, value in seen.step.info.items() if value.shape == (n,)]
    each_episode, each_env = jnp.zeros(game.episodes), dict.fromkeys(keys, jnp.zeros(n))
    scores = (each_episode, each_episode, *[dict.fromkeys(keys, each_episode)] * 3)
    return _Tally(collector, jnp.zeros(n, jnp.int32), (each_env, each_env), scores, jnp.int32(0))


@partial(jax.jit, static_argnums=0)
def _play(game: _Game, player: Any, tally: _Tally, steps: int) -> _Tally:
    """Go on for `steps` steps, or until every environment has played its share."""
    n = game.env.num_envs

    def once(tally: _Tally) -> _Tally:
        collector, seen = game.advance(player, tally.collector)
        info = {key: seen.step.info[key].astype(jnp.float32) for key in tally.running[0]}
        sums = jax.tree.map(jnp.add, tally.running[0], info)
        maxima = jax.tree.map(jnp.maximum, tally.running[1], info)
        sums, maxima = where_rows(seen.episode_length == 1, (info, info), (sums, maxima))
        length = seen.episode_length.astype(jnp.float32)
        total = sums.get("unshaped_reward", seen.episode_return)
        row = (total, length, info, {k: x / length for k, x in sums.items()}, maxima)
        slot = jnp.where(seen.finished, tally.played * n + jnp.arange(n), game.episodes)
        scores = jax.tree.map(lambda to, x: to.at[slot].set(x, mode="drop"), tally.scores, row)
        lost = tally.lost + (~seen.step.valid & (tally.played < game.share)).sum(dtype=jnp.int32)
        return _Tally(collector, tally.played + seen.finished, (sums, maxima), scores, lost)

    return jax.lax.while_loop(
        lambda carry: (carry[0] < steps) & (carry[1].played < game.share).any(),
        lambda carry: (carry[0] + 1, once(carry[1])),
        (0, tally),
    )[1]

"""Scoring a policy on whole episodes that training never saw."""

import logging
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from tqdm import tqdm

from jaxrl_algorithms import collect
from jaxrl_algorithms.env import (
    Env,
    check_env,
    declared,
    evaluation_key,
    evaluation_mode,
    layers,
    own_attributes,
)
from jaxrl_assist.environments.registry import bridge_of, own_errors
from jaxrl_assist.stats import standard_error
from jaxrl_assist.storage.matching import matched

log = logging.getLogger(__name__)

MAX_EPISODES = 1_000_000
# Steps with no episode's end after which evaluation gives up, unless the time limit is longer.
MAX_EPISODE_STEPS, MAX_BRIDGED_EPISODE_STEPS = 1_000_000, 120_000
LONG_EPISODE = 10_000  # steps after which it says that a time limit may be missing


class EndlessEpisodeError(ValueError):
    """The policy does not end its episodes, and nothing else ends them."""


@dataclass(frozen=True)
class Evaluation:
    """The scores of `evaluate`. Each array has one entry an episode.

    Attributes:
        last, mean, peak, total: that statistic of each number of `info`, by its key.
        lost: episodes that a failed simulator cut short, and that others replaced.
    """

    returns: np.ndarray
    lengths: np.ndarray
    last: dict[str, np.ndarray]
    mean: dict[str, np.ndarray]
    peak: dict[str, np.ndarray]
    total: dict[str, np.ndarray]
    lost: int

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

    def info_means(self) -> dict[str, dict[str, float]]:
        """For each number of `info`, the mean over the episodes of each of its statistics."""
        return {
            key: {
                name: float(getattr(self, name)[key].mean(dtype=float))
                for name in collect.STATISTICS
            }
            for key in self.last
        }


class _Tally(NamedTuple):
    """The carry of evaluation: the environments' state, and the scores so far."""

    collector: collect.Collector
    played: Array  # (num_envs,) whole episodes so far
    scores: dict[str, Any]  # an Evaluation's arrays, each (episodes,)
    lost: Array
    finite: Array  # whether every action so far was finite


def evaluate(
    policy: Any, env: Env, episodes: int = 100, seed: int = 0, *, progress: bool = True
) -> Evaluation:
    """Play whole episodes with deterministic actions and a fresh carry, on held-out starts.

    Each environment plays a fixed share, so short episodes are not favoured. Policies of one shape
    share one compilation.

    Args:
        policy: maps `(obs, carry)` to `(action, carry)`, for a batch and under `jit`.
        env: stepped as it is, wrappers included. On a bridge this takes over the simulators of
            run 0. Where the innermost reports `info["unshaped_reward"]`, that is its reward.
        episodes: exactly how many to play.
        seed: chooses the episodes.
        progress: show a bar on standard error, once two seconds have passed.

    Returns:
        An `Evaluation`, with arrays of shape (episodes,).
    """
    check_env(env)
    if not (isinstance(episodes, Integral) and 1 <= episodes <= MAX_EPISODES):
        raise ValueError(f"episodes must be from 1 to {MAX_EPISODES}, got {episodes}")
    policy, bridge, plan = matched(policy, env), bridge_of(env), _Plan(env, episodes)
    time_limit = declared(env, "time_limit") or 0
    limit = max(time_limit, MAX_BRIDGED_EPISODE_STEPS if bridge else MAX_EPISODE_STEPS)
    waited, steps = 0, 10 if bridge else 1000  # short calls let Ctrl-C through
    with (
        evaluation_mode(),
        own_errors(env),
        tqdm(total=episodes, unit=" episodes", delay=2, leave=False, disable=not progress) as bar,
    ):
        tally = _begin(plan, policy, np.uint32(seed % 2**32))
        while ((before := np.asarray(tally.played)) < plan.share).any():
            tally = _play(plan, policy, tally, steps)
            if not tally.finite:
                raise FloatingPointError("the policy gave an action that is NaN or infinite")
            ended = (np.minimum(np.asarray(tally.played), plan.share) - before).clip(0).sum()
            waited = 0 if ended else waited + steps
            bar.update(int(ended))
            if waited == LONG_EPISODE and not time_limit:
                log.warning("no episode has ended in %d steps, and there is no time limit", waited)
            if waited > limit:
                how = "the option max_episode_steps" if bridge else "`Batched`"
                raise EndlessEpisodeError(
                    f"no episode ended in {limit:,} steps: set a time limit with {how}"
                )
    scores = jax.tree.map(np.asarray, tally.scores)
    if len(layers(env)) == 1:  # an `Env` of the user's may not know of `Step.as_scored`
        scores["returns"] = scores["total"].get("unshaped_reward", scores["returns"])
    return Evaluation(**scores, lost=int(tally.lost))


class _Plan:
    """The static argument of compiled evaluation: an environment and a number of episodes.

    Two plans are equal, and share what is compiled, only for the same environment object.
    Changing a public attribute of an environment, a wrapper or a task makes another plan.
    """

    def __init__(self, env: Env, episodes: int) -> None:
        self.env, self.episodes = env, episodes
        self.share = (episodes + env.num_envs - 1 - np.arange(env.num_envs)) // env.num_envs
        holders = (*layers(env), declared(env, "task"))
        self.parts = [env] + [
            x for holder in holders for name, x in own_attributes(holder).items() if name[0] != "_"
        ]

    def __hash__(self) -> int:
        return hash((id(self.env), self.episodes))

    def __eq__(self, other: Any) -> bool:
        return self.episodes == other.episodes and [*map(id, self.parts)] == [*map(id, other.parts)]


@partial(jax.jit, static_argnums=0)
def _begin(plan: _Plan, policy: Any, seed: Array) -> _Tally:
    collector = collect.start(plan.env, evaluation_key(seed), 0, policy.initial_carry)
    blank = jnp.zeros(plan.episodes)
    scores = dict.fromkeys(collect.STATISTICS, dict.fromkeys(collector.info_totals, blank))
    played = jnp.zeros(plan.env.num_envs, jnp.int32)
    totals = {"returns": blank, "lengths": blank}
    return _Tally(collector, played, {**scores, **totals}, jnp.int32(0), jnp.bool(True))


@partial(jax.jit, static_argnums=0)
def _play(plan: _Plan, policy: Any, tally: _Tally, steps: int) -> _Tally:
    """Go on for `steps` steps, or until every environment has played its share."""
    env, n = plan.env, plan.env.num_envs

    def actor(obs: Any, carry: Any, _: None) -> Any:
        return *policy(obs, carry), None

    def once(tally: _Tally) -> _Tally:
        collector, seen = collect.advance(env, actor, tally.collector, None, policy.initial_carry)
        row: dict[str, Any] = {name: seen.statistic(name) for name in collect.STATISTICS}
        row |= {"returns": seen.episode_return, "lengths": seen.episode_length}
        slot = jnp.where(seen.finished, tally.played * n + jnp.arange(n), plan.episodes)
        scores = jax.tree.map(lambda to, x: to.at[slot].set(x, mode="drop"), tally.scores, row)
        lost = tally.lost + (~seen.step.valid & (tally.played < plan.share)).sum(dtype=jnp.int32)
        finite = tally.finite & jnp.isfinite(seen.action).all()
        return _Tally(collector, tally.played + seen.finished, scores, lost, finite)

    return jax.lax.while_loop(
        lambda carry: (carry[0] < steps) & (carry[1].played < plan.share).any(),
        lambda carry: (carry[0] + 1, once(carry[1])),
        (0, tally),
    )[1]

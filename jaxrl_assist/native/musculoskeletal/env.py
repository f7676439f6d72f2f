"""A musculoskeletal task as an `Env`."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxrl_algorithms.env import Box, Obs, Step, in_evaluation
from jaxrl_algorithms.task import where_rows
from jaxrl_assist.native.musculoskeletal import starts
from jaxrl_assist.native.musculoskeletal.subject import Parameters, Subject
from jaxrl_assist.native.musculoskeletal.view import DataView
from jaxrl_assist.physics.forward import substep
from jaxrl_assist.physics.lowering import over_blocks, run_rows
from jaxrl_assist.physics.model import Data
from jaxrl_assist.physics.simulate import blank_data, has_diverged, make_data
from jaxrl_assist.physics.symbolic import Computation
from jaxrl_bridges.opensim.rules import Rules
from jaxrl_bridges.opensim.simulation import STEP_SECONDS

# A prime, so that an environment that strides through the episodes meets them all.
EPISODES = 4099


class MusculoskeletalState(NamedTuple):
    """Every leaf has the leading axis `num_envs`."""

    data: Data
    parameters: Parameters  # before randomisation; a change takes effect at once
    episode: Array  # which of the drawn episodes this is
    time: Array  # steps of 0.01 s into it


class DrawnEpisodes(NamedTuple):
    """How each of `EPISODES` begins. A leading axis of 1 serves them all."""

    schedules: starts.TargetSchedules
    factors: np.ndarray  # (episodes, numbers of `Parameters`)
    data: Data
    obs: Obs


class MusculoskeletalEnv:
    """Build one with `jaxrl_assist.make("native/Prosthetics-v2")` or the like.

    Attributes:
        subject: its `model` is the physics' `Model`, which names the entries of `Data`.
        parameters: what `reset` starts with.
    """

    info_statistics = {"distance": ("last",), "speed": ("mean",)}  # noqa: RUF012

    def __init__(
        self,
        rules: Rules,
        subject: Subject,
        num_envs: int,
        substeps: int,
        parameters: Parameters,
        varied_starts: float,
        randomise: float,
    ) -> None:
        self.rules, self.subject, self.num_envs = rules, subject, num_envs
        self.substeps, self.parameters = substeps, parameters
        self.varied_starts, self.randomise = varied_starts, randomise
        self.time_limit = math.ceil(rules.task.steps / rules.repeat)
        self.frame_rate = 1 / (STEP_SECONDS * rules.repeat)
        self._drawn: dict[bool, DrawnEpisodes] = {}

        model, task, data = subject.model, rules.task, blank_data(subject.model)
        target = task.targets(np.random.default_rng(0))[0]

        def advancing(seconds: float) -> Computation:
            def advance(data: Data, parameters: Parameters, controls: np.ndarray) -> Data:
                return substep(subject.varied(parameters), data, controls, seconds)

            return Computation(advance, data, parameters, data.activation)

        def reading(function: Callable[..., Any], *examples: Any) -> Computation:
            def read(data: Data, parameters: Parameters, *rest: Any) -> Any:
                return function(DataView(subject, data, parameters), *rest)

            return Computation(read, data, parameters, *examples)

        def judge(view: DataView, target: np.ndarray, last: Data) -> Any:
            score, own = rules.earnings(view, target)
            progress = task.progress(view) - task.progress(DataView(subject, last, parameters))
            return score + progress, own, task.fallen(view), has_diverged(view.data)

        self._advance, self._settle = advancing(STEP_SECONDS / substeps), advancing(0.0)
        self._judge, self._pose = reading(judge, target, data), reading(rules.shaped_pose)
        self._observe, self._describe = reading(rules.observe, target), reading(task.info, target)
        self._step = jax.jit(self._transition, inline=True)  # so that it is traced once

        shapes = self._observe.result.unpack(np.zeros(self._observe.result.size))
        self.observation_space = jax.tree.map(lambda x: Box(-np.inf, np.inf, x.shape), shapes)
        bounds = [(0, 1)] * len(model.muscles) + [(x.low, x.high) for x in model.motors]
        self.action_space = Box(*rules.action_bounds(subject.skeleton, *np.array(bounds).T))

    def reset(
        self, key: Array, run: ArrayLike = 0, parameters: Parameters | None = None
    ) -> tuple[MusculoskeletalState, Obs]:
        """Start every episode afresh.

        Args:
            parameters: to use in place of those of `make`. A leaf may be traced, and may have one
                entry for each environment. `muscle_strength` may also be (num_envs, muscles).
        """
        count, muscles = self.num_envs, len(self.subject.model.muscles)
        first = jax.random.randint(key, (), 0, EPISODES, jnp.int32)
        episode = (first + jnp.arange(count, dtype=jnp.int32)) % EPISODES
        *rest, strength = parameters or self.parameters._replace(
            muscle_strength=self.parameters.muscle_strength[None]
        )
        strength = jnp.asarray(strength, jnp.float32)
        parameters = Parameters._make(
            [jnp.full(count, x, jnp.float32) for x in rest]
            + [jnp.full((count, muscles), strength[:, None] if strength.ndim == 1 else strength)]
        )
        data, obs = _rows((self._episodes().data, self._episodes().obs), episode)
        return MusculoskeletalState(data, parameters, episode, jnp.zeros_like(episode)), obs

    def step(self, state: MusculoskeletalState, action: Array) -> tuple[MusculoskeletalState, Step]:
        """Hold `action` (num_envs, controls) for `action_repeat` steps, or to the episode's end."""
        if np.shape(action) != (wanted := (self.num_envs, *self.action_space.shape)):
            raise ValueError(f"actions have shape {wanted}, not {np.shape(action)}")
        state, step = self._step(state, jnp.asarray(action, jnp.float32))
        return state, step.as_scored()

    def render(self, state: MusculoskeletalState) -> np.ndarray:
        """A picture (480, 640, 3) of the first environment."""
        from jaxrl_bridges.opensim.drawing import draw

        data, parameters, episode, time = jax.tree.map(lambda x: np.asarray(x)[0], state)
        times, targets, _ = (x[episode % len(x)] for x in self._episodes().schedules)
        target = targets[(times[1:] <= time).sum()]
        return draw(DataView(self.subject, data, parameters), target, time * STEP_SECONDS)

    def _transition(
        self, state: MusculoskeletalState, action: Array
    ) -> tuple[MusculoskeletalState, Step]:
        rules, drawn, (packed, packed_parameters, _) = (
            self.rules,
            self._episodes(),
            self._advance.arguments,
        )
        changes, factors = _rows((drawn.schedules.times[:, 1:], drawn.factors), state.episode)
        times = state.time[:, None] + jnp.arange(rules.repeat + 1, dtype=jnp.int32)
        aims = np.concatenate(np.broadcast_arrays(*drawn.schedules[1:]), axis=2)
        episodes, stretches, size = aims.shape
        first = state.episode[:, None] % episodes * stretches
        stretch = first + sum((change[:, None] <= times for change in changes.T), 0 * times)
        aims = _rows(_shared(aims.reshape(episodes * stretches, size)), stretch)
        data, obs, info, totals, poses = over_blocks(self._act)(
            packed.pack(state.data, jnp),
            packed_parameters.pack(state.parameters, jnp) * factors,
            action,
            lax.collapse(aims, 1, 3),
            (rules.task.steps - state.time[:, None]).astype(jnp.float32),
        )
        score, own, steps, fell, failed = totals.T
        time, terminated = state.time + steps.astype(jnp.int32), fell > 0
        truncated = ~terminated & ((failed > 0) | (time >= rules.task.steps))
        pose_before, pose_after, target_after = poses
        before = rules.potential(pose_before, aims[:, 0, : size // 2])
        reward = rules.reward(score, own, before, rules.potential(pose_after, target_after), fell)
        info = self._describe.result.unpack(info) | {"unshaped_reward": score, "failed": failed}

        ended, final_obs = terminated | truncated, self._observe.result.unpack(obs)
        stride = self.num_envs % EPISODES or 1
        episode = jnp.where(ended, (state.episode + stride) % EPISODES, state.episode)
        fresh = _rows((drawn.data, drawn.obs), episode)
        data, obs = where_rows(ended, fresh, (packed.unpack(data), final_obs))
        state = MusculoskeletalState(data, state.parameters, episode, jnp.where(ended, 0, time))
        return state, Step(
            obs, final_obs, reward, terminated, truncated, jnp.ones_like(ended), info
        )

    def _act(self, start: Array, parameters: Array, action: Array, aims: Array, left: Array) -> Any:
        """One action in a block of environments. Every array is (numbers, environments).

        Args:
            aims: the target and the goal, now and after each step that the action may last.
            left: the steps until the time limit.
        """
        size = self._observe.arguments[2].size
        aims = aims.reshape(self.rules.repeat + 1, 2, size, start.shape[1])

        def once(carry: tuple[Array, Array, Array], aim: Array) -> Any:
            data, last_aim, totals = carry
            _, _, steps, fell, failed = totals
            playing = (steps < left[0]) & (fell + failed == 0)
            moved = run_rows(self._advance, data, parameters, action, repeat=self.substeps)
            score, own, falls, fails = run_rows(self._judge, moved, parameters, aim[0], data)
            # A step that fails leaves the episode at its last good state.
            counts = playing & (fails == 0)
            gains = jnp.where(counts, jnp.stack([score, own, jnp.ones_like(own), falls]), 0)
            totals += jnp.concatenate([gains, jnp.where(playing, fails, 0)[None]])
            return (jnp.where(counts, moved, data), jnp.where(counts, aim, last_aim), totals), None

        zeros = jnp.zeros((5, start.shape[1]), jnp.float32)
        (data, (target, goal), totals), _ = lax.scan(once, (start, aims[0], zeros), aims[1:])
        obs = run_rows(self._observe, data, parameters, target)
        info = run_rows(self._describe, data, parameters, goal)
        poses = (run_rows(self._pose, x, parameters) for x in (start, data))
        return data, obs, info, totals, (*poses, target)

    def _episodes(self) -> DrawnEpisodes:
        """The episodes, which are drawn when first needed. Evaluation has its own."""
        if (evaluating := in_evaluation()) not in self._drawn:
            self._drawn[evaluating] = self._draw(evaluating)
        return self._drawn[evaluating]

    def _draw(self, evaluating: bool) -> DrawnEpisodes:
        task, rng = self.rules.task, np.random.default_rng(int(evaluating))
        striding = rng.random(EPISODES) < (0 if evaluating else self.varied_starts)
        schedules = starts.draw_targets(task, rng, striding)
        target = schedules.targets[:, 0]
        poses = starts.draw_poses(task, self.subject, rng, target, striding)
        data = make_data(self.subject.model, *map(_shared, poses))
        packing = self._advance.arguments[1]
        factors = _shared(1 + self.randomise * rng.uniform(-1, 1, (EPISODES, packing.size)))
        nominal = packing.pack(jax.tree.map(lambda x: np.asarray(x)[None], self.parameters), np)
        parameters = packing.unpack(nominal * factors)
        data = self._settle(data, parameters, data.activation)
        if not all(np.isfinite(x).all() for x in data):
            raise ValueError("the model cannot start: a coordinate may move nothing that has mass")
        obs = self._observe(data, parameters, _shared(target))
        single = functools.partial(jax.tree.map, lambda x: np.array(x, np.float32, order="C"))
        schedules = jax.tree.map(_shared, schedules)
        return DrawnEpisodes(schedules, *single((factors, data, obs)))


def _shared(table: np.ndarray) -> np.ndarray:
    """Only the first row of a table, if all are the same."""
    return table[:1] if (table == table[:1]).all() else table


def _rows(tables: Any, index: Array) -> Any:
    """The rows at `index` of each table, which may be `_shared`."""

    def rows(table: np.ndarray) -> Array:
        if len(table) == 1 or not table.size:
            return lax.broadcast(table[0], index.shape)
        return jnp.take(table, index, axis=0, mode="clip")

    return jax.tree.map(rows, tables)

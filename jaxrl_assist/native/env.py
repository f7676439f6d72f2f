"""A task, a robot and a bank of start states as an `Env`."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxrl_algorithms.env import Box, Step, in_evaluation
from jaxrl_algorithms.tuning.keys import fast_key
from jaxrl_assist.native import draw, starts, world
from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import materialise, on_one_thread
from jaxrl_assist.native.tables import TaskModel
from jaxrl_assist.native.tasks import TaskDefinition
from jaxrl_assist.native.world import Physics, StartState, World, WorldView

EPISODE_STEPS = 200
ACTION_COST = 0.01
TRAINING_STARTS, EVALUATION_STARTS = 4096, 1024


class NativeState(NamedTuple):
    key: Array
    time: Array  # one number: all episodes begin and end together
    physics: Physics  # before randomisation; it takes effect when an episode begins
    world: World
    progress: Any


@dataclasses.dataclass(frozen=True, eq=False)
class NativeEnv:
    """Build one with `jaxrl_assist.make("native/...")`."""

    model: TaskModel
    task: TaskDefinition
    num_envs: int
    physics: Physics
    randomise: float
    starts: int | None
    seed: int

    time_limit = EPISODE_STEPS
    frame_rate = 1 / (world.DT * world.SUBSTEPS)

    @property
    def observation_space(self) -> Box:
        return Box(-1e9, 1e9, (self.task.observations + self.model.joints,))

    @property
    def action_space(self) -> Box:
        return Box(-1, 1, (self.model.joints,))

    @property
    def bank(self) -> StartState:
        """The start states, which are drawn when first needed. Evaluation has its own."""
        usual = max(EVALUATION_STARTS, self.num_envs) if in_evaluation() else TRAINING_STARTS
        return starts.bank(self.model, self.task, self.starts or usual, self.seed, in_evaluation())

    def reset(
        self, key: Array, run: ArrayLike = 0, physics: Physics | None = None
    ) -> tuple[NativeState, Array]:
        """The leaves of `physics` may be traced, and may have shape (num_envs,)."""
        bank = self.bank
        key, pick_key, begin_key = jax.random.split(fast_key(key), 3)
        # Evaluation repeats no start if it can help it, so that its episodes are independent.
        repeats = not in_evaluation() or self.num_envs > len(bank.female)
        if repeats:  # `choice` would draw other numbers in 64-bit mode
            index = jax.random.randint(pick_key, (self.num_envs,), 0, len(bank.female), jnp.int32)
        else:
            index = jax.random.permutation(pick_key, len(bank.female))[: self.num_envs]
        start = jax.tree.map(lambda x: jnp.asarray(x)[..., index], bank)
        state, obs = self.begin(begin_key, start, physics or self.physics)
        return state._replace(key=key), obs

    def begin(self, key: Array, start: StartState, physics: Physics) -> tuple[NativeState, Array]:
        """Begin episodes from `start`, whose leaves end in an axis of `num_envs`."""
        key, physics_key, task_key = jax.random.split(fast_key(key), 3)
        physics = Physics(*(jnp.full(self.num_envs, x, jnp.float32) for x in physics))
        noise = jax.random.uniform(
            physics_key, (len(physics), self.num_envs), jnp.float32, minval=-1
        )
        drawn = Physics(*jnp.stack(physics) * (1 + self.randomise * noise))
        now = World(start, drawn, start.angles, jnp.zeros_like(start.angles))
        view = world.initial_view(self.model, start)
        progress = self.task.begin(task_key, view)
        state = NativeState(key, jnp.int32(0), physics, now, progress)
        return state, self.observe(now, view, progress)

    def observe(self, now: World, view: WorldView, progress: Any) -> Array:
        return jnp.concatenate(self.task.observe(self.model, now, view, progress)).T

    def play(self, state: NativeState, action: Array) -> tuple[NativeState, Step, WorldView]:
        """A step with no reset at the end of an episode, and with the view that it leads to."""
        if action.shape != (self.num_envs, self.model.joints):
            raise ValueError(
                f"actions have shape {(self.num_envs, self.model.joints)}, not {action.shape}"
            )
        return on_one_thread(state.time >= 0, self._play, state, jnp.asarray(action, jnp.float32))

    def _play(self, state: NativeState, action: Array) -> tuple[NativeState, Step, WorldView]:
        action = materialise(jnp.clip(action.T, -1e9, 1e9))
        load = self.task.load(state.progress)
        now, view = world.step_world(
            self.model, self.task.rules, state.world, jnp.clip(action, -1, 1), state.time, load
        )
        progress, reward, success = self.task.score(self.model, now, view, state.progress)
        reward -= ACTION_COST * g.norm(action)
        obs, yes = self.observe(now, view, progress), np.ones(self.num_envs, bool)
        info = {"success": success.astype(jnp.float32), "force_on_human": view.force_on_person}
        state = state._replace(time=state.time + 1, world=now, progress=progress)
        ended = jnp.asarray(yes) & (state.time >= EPISODE_STEPS)
        return state, Step(obs, obs, reward, jnp.asarray(~yes), ended, jnp.asarray(yes), info), view

    @functools.partial(jax.jit, static_argnums=0, inline=True)  # so that it is traced once
    def step(self, state: NativeState, action: Array) -> tuple[NativeState, Step]:
        state, step, _ = self.play(state, action)
        state, obs = jax.lax.cond(
            state.time >= EPISODE_STEPS,
            lambda: self.reset(state.key, physics=state.physics),
            lambda: (state, step.obs),
        )
        return state, step._replace(obs=obs)

    def render(self, state: NativeState) -> np.ndarray:
        """A picture (height, width, 3) of the first environment."""
        return draw.picture(self.model, self.task, state)

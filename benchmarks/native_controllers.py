"""Fixed controllers for the JAX tasks. `scripted` is the one that `fidelity` runs on PyBullet."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.tuning import parallel
from jaxrl_assist.native import NativeEnv, chain, contacts, world
from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.env import EPISODE_STEPS, NativeState
from jaxrl_assist.native.tables import column
from jaxrl_assist.native.tasks import TASKS, shared
from jaxrl_assist.native.world import WorldView

CONTROLLERS = ("zero", "random", "scripted", "extreme", "ramming")
HOLD = 25  # steps for which an extreme action stays the same


def player(env: NativeEnv) -> Callable[[int, int], Array]:
    """A function of a seed and an index in CONTROLLERS that plays one episode in each environment.

    It returns (4, num_envs): the return, whether all was finite, and the worst of `intrusion`.
    """

    def play(seed: int, controller: int) -> Array:
        reset_key, noise_key = jax.random.split(jax.random.key(seed))
        state, _ = env.reset(reset_key)
        shape = (EPISODE_STEPS, env.model.joints, env.num_envs)
        noise = jax.random.uniform(noise_key, shape, minval=-1)

        def step(
            carry: tuple[NativeState, WorldView], rows: Any
        ) -> tuple[tuple[NativeState, WorldView], Array]:
            (state, view), (fresh, held) = carry, rows
            servo = scripted(env, state, view)
            if env.task is not TASKS["Feeding"]:
                servo = jnp.clip(servo + 0.15 * fresh, -1, 1)
            actions = jnp.stack([0 * fresh, fresh, servo, 1e30 * held, 100 * servo + fresh])
            state, result, after = env.play(state, actions[controller].T)
            finite = jnp.isfinite(result.obs).all(1) & jnp.isfinite(result.reward)
            return (state, after), jnp.stack([result.reward, finite, *intrusion(env, view, after)])

        rows = (noise, jnp.repeat(noise[::HOLD], HOLD, 0))
        _, seen = jax.lax.scan(
            step, (state, world.initial_view(env.model, state.world.start)), rows
        )
        reward, finite, overlap, clearance = seen.swapaxes(0, 1)
        return jnp.stack([reward.sum(0), finite.min(0), overlap.max(0), clearance.min(0)])

    return parallel.jit(play)


def scripted(env: NativeEnv, state: NativeState, view: WorldView) -> Array:
    """(joints, batch): towards the target through the damped inverse of the tool's Jacobian."""
    feeding, tool = env.task is TASKS["Feeding"], shared.tool_point(env.model, view)
    target, *others = env.task.landmarks(view.person, view.limb)
    if env.task is TASKS["BedBathing"]:
        along = 0.5 + 0.5 * jnp.sin(state.time / 15)
        target += along * (others[-1] - target) + column([0, 0, 0.02])
    elif not feeding:
        target = env.task.markers(view, state.progress)[0][0]
    error = (target - tool) * 0.1 / jnp.maximum(g.norm(target - tool), 0.1)
    linear, angular = chain.jacobian(env.model.arm, view.arm[:-1], tool)
    rows = jnp.concatenate([linear, angular], 1) if feeding else linear  # feeding holds the spoon
    gram = (rows[:, :, None] * rows[:, None]).sum(0) + 1e-3 * column(np.eye(rows.shape[1]))
    action = (3 if feeding else 6) * g.matvec(rows, g.matvec(g.invert(gram)[0][:, :3], error))
    return action / jnp.maximum(jnp.abs(action).max(0), 1)


def intrusion(env: NativeEnv, before: WorldView, view: WorldView) -> tuple[Array, Array]:
    """The tool's deepest overlap with any of the person's capsules, and its least clearance.

    Both are in metres. The clearance is from a capsule's axis, which the tool would have to cross
    to pass through. Unlike the physics, this tries every pair. So that a crossing cannot hide
    between two steps, the clearance also follows the tool's point on its way from `before`.
    """
    _, centre, half, radius = (x[: env.model.tool_parts, None] for x in env.model.boxes)
    body, tool = contacts.body_capsules(env.model, view.person, view.limb), view.arm[-1]
    start = g.to_local(tool, body[:, :3]) - centre
    span = jnp.broadcast_to(g.unrotate(tool, body[:, 3:6] - body[:, :3]), start.shape)
    point = g.nearest_to_box(start, span, jnp.asarray(half))
    clearance = g.norm(point - jnp.clip(point, -half, half)) - radius
    here, there = (shared.tool_point(env.model, each) for each in (before, view))
    way = here + np.linspace(0, 1, world.SUBSTEPS + 1)[1:-1, None, None, None] * (there - here)
    passing = g.norm(way - g.nearest_on_segment(body[:, :3], body[:, 3:6] - body[:, :3], way))
    return (body[:, 6] - clearance).max((0, 1)), jnp.concatenate([clearance, passing]).min((0, 1))

"""Start states: a person, a place for the robot's base, and the arm's angles.

Assistive Gym's start states are whatever its search finds, so the search here is the
same: damped least squares from the same first guess, and the same score for a base.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.tuning import parallel
from jaxrl_algorithms.tuning.keys import fast_key
from jaxrl_assist.native import chain, contacts, world
from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import contract, materialise, on_one_thread
from jaxrl_assist.native.tables import TaskModel, column, frame, select_sex
from jaxrl_assist.native.tasks import TaskDefinition
from jaxrl_assist.native.world import StartState

BLOCK = 128  # starts drawn by one call
BASES = 50  # tried for a robot that stands free
RESTARTS, PLAIN_RESTARTS = 24, 4  # for a mounted one; the later ones shrink the limits at random
OVERLAP = 0.005  # m: a start with more is dropped

# Bullet's inverse kinematics: its damping, its pull to a rest pose, and its largest step in rad.
DAMPING, PULL, MAX_STEP = 0.36, 0.001, np.pi / 4
# It takes 100 small steps, or 1,000 for a mounted arm. Each of ours stands for this many.
FREE_PACE, MOUNTED_PACE = (1,) * 8 + (4,) * 4 + (9.5,) * 8, (1,) * 15 + (5,) * 9 + (47,) * 20


class _Candidate(NamedTuple):
    """A base and the arm's angles, with a score that the search maximises."""

    score: Array  # (batch,); -inf if there is no solution
    base: Array
    angles: Array


@functools.lru_cache(maxsize=8)
def bank(
    model: TaskModel, task: TaskDefinition, size: int, seed: int, evaluation: bool
) -> StartState:
    """Those of `size` starts in which the robot clears the person and the furniture, in NumPy."""
    draw = _compiled(model, task)
    # Threads also take this out of any `jit` that is tracing the caller.
    blocks = parallel.run_blocks(
        lambda block: jax.device_get(draw(np.array([seed, 2 * block + evaluation], "u4"))),
        range(-(-size // BLOCK)),
    )
    starts, usable = jax.tree.map(lambda *x: np.concatenate(x, -1)[..., :size], *blocks)
    if not usable.any():
        raise ValueError(f"none of {size} starts lets the robot reach its first pose unhindered")
    return jax.tree.map(lambda x: x[..., usable], starts)


@functools.lru_cache(maxsize=8)
def _compiled(model: TaskModel, task: TaskDefinition) -> Any:
    draw = functools.partial(draw_block, model, task)
    return parallel.jit(lambda words: on_one_thread(words[1] < 2**30, draw, fast_key(words)))


def draw_block(model: TaskModel, task: TaskDefinition, key: Array) -> tuple[StartState, Array]:
    """`BLOCK` start states, and which of them are usable, (BLOCK,)."""
    keys = jax.random.split(key, 5)
    sex, kind, degree, *jitter = jax.random.uniform(keys[0], (6, BLOCK), np.float32)
    female, impairment = sex < 0.5, (4 * kind).astype(jnp.int32)  # none, limits, weakness, tremor
    person = select_sex(model.person, female)
    mobility = jnp.where(impairment == 1, 0.5 + 0.5 * degree, 1)
    strength = jnp.where(impairment == 2, 0.25 + 0.75 * degree, 1)
    joints, modes, _ = person.spread.shape
    shake, turn = jax.random.uniform(keys[1], (2, joints, BLOCK), np.float32, minval=-1)
    tremor = (impairment == 3) * np.float32(task.rules.tremor) * shake
    noise = jax.random.normal(keys[2], (modes, BLOCK), np.float32)
    posture = person.angles + g.matvec(person.spread, noise)
    posture += column(model.scene.get("turn", 0)) * turn
    posture = jnp.clip(posture, person.limb.lower * mobility, person.limb.upper * mobility)

    first = column(model.scene["hand_start"]) + 0.1 * (jnp.stack(jitter) - 0.5)
    if "fixed_yaw" in model.placement:
        found = _pose_mounted(model, first, keys[3])
    else:
        goals = task.landmarks(person, chain.frames(person.limb, person.chest, posture))
        found = _place(model, task, first, goals, keys[4])
    angles = jnp.concatenate([found.angles, posture])
    start = StartState(found.base, angles, female, mobility, strength, tremor)
    view = world.initial_view(model, start)
    hindered = (view.touch.gap < -OVERLAP) & (view.pairs.on_person | view.pairs.on_furniture)
    hindered &= (
        contacts.pair_boxes(model).link[:, None] >= 2
    )  # no other pose would free the first two
    return start, ~hindered.any(0) & jnp.isfinite(found.score)


def _place(
    model: TaskModel, task: TaskDefinition, first: Array, landmarks: Array, key: Array
) -> _Candidate:
    """The base that reaches the most goals, and among those with the greatest isotropy."""
    index, oriented, needed = np.transpose([(0, True, True), *task.goals])
    goals = jnp.concatenate([first[None], landmarks])[index]
    limits = (model.arm.lower, model.arm.upper)

    def attempt(best: _Candidate, noise: Array) -> tuple[_Candidate, None]:
        x, y, yaw = noise[0, :3]
        shift = jnp.stack([-0.5 * x, y - 0.5, 0 * x])
        base = g.upright(column(model.placement["base"]) + shift, np.pi / 3 * (yaw - 0.5))

        def reach(angles: Array, goal: Any) -> tuple[Array, Any]:
            point, turned, rest = goal
            angles, error, isotropy = _inverse_kinematics(
                model, base, angles, point, turned, rest, limits, FREE_PACE
            )
            return angles, (angles, error.max(0) < 0.03, isotropy)

        rows = (goals, oriented, noise[1:])
        _, (poses, reached, isotropy) = jax.lax.scan(reach, _first_guess(model), rows)
        score = jnp.where(reached, len(index) + isotropy, 0).sum(0)
        score = jnp.where((reached >= needed[:, None]).all(0), score, -jnp.inf)
        return _better(best, _Candidate(score, base, poses[0])), None

    noise = jax.random.uniform(key, (BASES, 1 + len(index), model.joints, BLOCK), np.float32)
    return jax.lax.scan(attempt, _no_candidate(model), noise)[0]


def _pose_mounted(model: TaskModel, first: Array, key: Array) -> _Candidate:
    """The first try that reaches the goal, or else the one that ends nearest."""
    place = column(frame([*model.placement["base"], 0, 0, model.placement["fixed_yaw"]]))
    base = jnp.broadcast_to(place, (3, 4, BLOCK))

    def attempt(carry: tuple[_Candidate, Array], row: Any) -> tuple[tuple[_Candidate, Array], None]:
        (best, angles), (count, (rest, *shares)) = carry, row
        low, high = (jnp.where(count < PLAIN_RESTARTS, 1, share) for share in shares)
        limits = (model.arm.lower * low, model.arm.upper * high)
        angles, error, _ = _inverse_kinematics(
            model, base, angles, first, 1, rest, limits, MOUNTED_PACE
        )
        score = jnp.where(error.max(0) < 0.01, RESTARTS - count, -error[0])
        return (_better(best, _Candidate(score, base, angles)), angles), None

    noise = jax.random.uniform(key, (RESTARTS, 3, model.joints, BLOCK), np.float32)
    rows = (jnp.arange(RESTARTS), noise)
    return jax.lax.scan(attempt, (_no_candidate(model), _first_guess(model)), rows)[0][0]


def _inverse_kinematics(
    model: TaskModel,
    base: Array,
    angles: Array,
    point: Array,
    oriented: Any,
    rest: Array,
    limits: tuple[Any, Any],
    paces: tuple[float, ...],
) -> tuple[Array, Array, Array]:
    """Move the hand to `point` and, if `oriented`, to its first orientation.

    `rest` is in [0, 1] between the limits. Returns the angles, the errors (2, batch) of position
    and of orientation, and the kinematic isotropy there.
    """
    root, (low, high) = g.compose(base, model.shoulder), limits
    wanted = column(frame([0, 0, 0, *model.placement["hand_angles"]]))
    weight = jnp.where(np.arange(6)[:, None] < 3, 1, oriented).astype(np.float32)

    def linearise(angles: Array) -> tuple[Array, Array]:
        links = chain.frames(model.arm, root, angles)
        hand = g.compose(links[-1], model.hand)
        turn = g.quaternion(hand, wanted)
        sine = g.norm(turn[:3]) + 1e-9
        angle = 2 * jnp.arcsin(jnp.minimum(sine, 1)) * jnp.where(turn[3] < 0, -1, 1)
        error = jnp.concatenate(
            [point - g.translation(hand), g.rotate(hand, turn[:3]) * angle / sine]
        )
        return jnp.concatenate(
            chain.jacobian(model.arm, links, g.translation(hand)), 1
        ), materialise(error * weight)

    def iterate(carry: Any, pace: Array) -> tuple[Any, None]:
        # A last pace of 0 ends the search: it only measures, within the true limits.
        angles = jnp.where(pace > 0, carry[0], jnp.clip(carry[0], model.arm.lower, model.arm.upper))
        jacobian, error = linearise(angles)
        rows = materialise(jacobian * weight)
        push = model.robot["limit_push"] / (high - low) * (jnp.clip(angles, low, high) - angles)
        null_space = PULL * pace * (low + rest * (high - low) - angles) + push
        damping = DAMPING / jnp.maximum(pace, 1) * column(np.eye(6))
        inverse, _ = g.invert(contract(rows[:, :, None], rows[:, None]) + damping)
        remaining = error - contract(rows, null_space[:, None])
        move = null_space + g.matvec(rows, g.matvec(inverse, remaining))
        move *= (pace > 0) * MAX_STEP / jnp.maximum(jnp.abs(move).max(0), MAX_STEP)
        return (angles + move, jacobian, error), None

    carry = (
        angles,
        jnp.zeros((model.joints, 6, BLOCK), np.float32),
        jnp.zeros((6, BLOCK), np.float32),
    )
    (angles, jacobian, error), _ = jax.lax.scan(
        iterate, carry, jnp.array([*paces, 0.0], np.float32)
    )
    errors = jnp.stack([g.norm(error[:3]), g.norm(error[3:]) / 2])  # the second as quaternions
    return angles, errors, _isotropy(model, angles, jacobian)


def _isotropy(model: TaskModel, angles: Array, jacobian: Array) -> Array:
    """Kinematic isotropy in [0, 1], with joints discounted near their limits (Kapusta and Kemp)."""
    half, middle = (model.arm.upper - model.arm.lower) / 2, (model.arm.upper + model.arm.lower) / 2
    weight = 1 - 0.5 ** (20 * (1 - jnp.abs(angles - middle) / half) + 1)
    gram = contract(g.scale(jacobian, weight)[:, :, None], jacobian[:, None])
    volume = jnp.fmax(g.invert(gram)[1], 0)
    return volume ** (1 / 6) / (jnp.trace(gram) / 6)


def _first_guess(model: TaskModel) -> Array:
    rest = np.clip(column(model.placement["rest"]), model.arm.lower, model.arm.upper)
    return jnp.broadcast_to(rest, (model.joints, BLOCK))


def _no_candidate(model: TaskModel) -> _Candidate:
    score, base = jnp.full(BLOCK, -jnp.inf, np.float32), jnp.zeros((3, 4, BLOCK), np.float32)
    return _Candidate(score, base, _first_guess(model))


def _better(best: _Candidate, other: _Candidate) -> _Candidate:
    return jax.tree.map(functools.partial(jnp.where, other.score > best.score), other, best)

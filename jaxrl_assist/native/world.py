"""The physics that the tasks share: a robot's arm and a person's limb, under capped motors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_assist.native import chain, contacts, solver
from jaxrl_assist.native import geometry as g
from jaxrl_assist.native.kernels import contract, materialise, reduce_unrolled
from jaxrl_assist.native.tables import Person, TaskModel, column, select_sex

DT = 0.02  # s
SUBSTEPS = 5
ACTION_SCALE = 0.25  # rad: how far from the present angle a full action sets the motor's target
CONTACT_RECOVERY, LIMIT_RECOVERY = 0.08, 0.2  # of an overlap, in a substep
MAX_NEW_OVERLAP = 0.01  # m: the most that a new contact may overlap, however fast it came
MAX_OVERLAP = 0.012  # m: all motion is cut short rather than take the tool further into the person
MAX_SPEED = 100.0  # rad/s
_UNBOUNDED = 1e4


class Physics(NamedTuple):
    """What may be randomised or swept. In a state, each leaf has shape (num_envs,)."""

    mass: Any = 1.0  # a factor on the arm's masses and inertias
    damping: Any = 1.0  # a factor on its joints' damping
    motor_torque: Any = 1.0  # N m
    motor_gain: Any = 1.0  # a factor on the task's gain
    person_torque: Any = 1.0  # N m, before any weakness
    friction: Any = 0.25  # against the person
    furniture_friction: Any = 1.0  # a factor on the task's coefficient
    food_hold: Any = 1.0  # a factor on the tilts at which food rolls off the spoon
    bite: Any = 1.0  # a factor on the distance from the mouth at which food is eaten


class StepSettings(NamedTuple):
    """A task's motors and contacts. A gain is the share of its error that a substep removes."""

    gain: float  # of the robot, and of a trembling limb
    tremor: float  # rad: the greatest amplitude
    steady_gain: float | None  # of a limb with no tremor; None if such a limb is rigid
    yields: bool  # whether a contact moves a limb that is not rigid
    contacts: int  # how many of the deepest pairs the solver sees
    furniture_friction: float


class StartState(NamedTuple):
    """What is drawn for an episode and then stays as it is."""

    base: Array  # the robot's frame
    angles: Array  # (joints, batch): the arm's, then the limb's
    female: Array  # (batch,)
    mobility: Array  # (batch,): a factor on the limb's joint limits
    strength: Array  # (batch,): a factor on its torque
    tremor: Array  # (limb joints, batch): amplitudes, or zeros


class World(NamedTuple):
    """The simulator's state for a batch of episodes."""

    start: StartState
    physics: Physics
    angles: Array  # (joints, batch): the arm's, then the limb's
    speeds: Array


class WorldView(NamedTuple):
    """The world as a task reads it. As in Bullet, contacts are those of the last substep."""

    person: Person
    arm: Array  # the frames of the links, then the tool's
    limb: Array
    pairs: contacts.Pairs
    touch: contacts.Proximity
    touching: Array  # (pairs, batch)
    force: Array  # (pairs, batch), in N along the normal

    @property
    def force_on_person(self) -> Array:
        return contract(self.force, self.pairs.on_person)


def pose(model: TaskModel, person: Person, base: Array, angles: Array) -> tuple[Array, Array]:
    """The frames of the arm, with the tool's last, and of the limb."""
    links = chain.frames(model.arm, g.compose(base, model.shoulder), angles[: model.joints])
    arm = jnp.concatenate([links, g.compose(links[-1], model.grip)[None]])
    return arm, chain.frames(person.limb, person.chest, angles[model.joints :])


def initial_view(model: TaskModel, start: StartState) -> WorldView:
    """The view at an episode's start, with no contact forces yet."""
    person = select_sex(model.person, start.female)
    frames = pose(model, person, start.base, start.angles)
    pairs = contacts.choose_pairs(model, person, start.base, *frames)
    touch = contacts.measure(model, person, pairs, *frames)
    force = jnp.zeros_like(touch.gap)
    return WorldView(person, *frames, pairs, touch, force > 0, force)


def velocity(model: TaskModel, world: World, view: WorldView, point: Array) -> Array:
    """The velocity (3, batch) of a `point` (3, batch) that moves with the tool."""
    linear, _ = chain.jacobian(model.arm, view.arm[:-1], point)
    return contract(linear, world.speeds[: model.joints, None])


def step_world(
    model: TaskModel,
    settings: StepSettings,
    world: World,
    action: Array,
    time: Array,
    load: Array | None,
) -> tuple[World, WorldView]:
    """Simulate one control step, which is `SUBSTEPS` substeps of `DT`.

    Args:
        model: the robot, the person and the scene.
        settings: the task's motor and contact settings.
        world: the state before the step.
        action: (arm joints, batch) in [-1, 1].
        time: the step's number, from 0. A tremor changes direction at every step.
        load: (3, batch), a force on the tool, or None. Nothing else has weight.

    Returns:
        The state after the step, and the frames and contacts that a task reads.
    """
    start, physics, n = world.start, world.physics, model.joints
    person, boxes = select_sex(model.person, start.female), contacts.pair_boxes(model)
    batch = action.shape[-1]

    def join(arm: Any, limb: Any) -> Array:
        sizes = (n, len(start.tremor))
        return jnp.concatenate(
            [jnp.broadcast_to(x, (k, batch)) for x, k in zip((arm, limb), sizes, strict=True)]
        )

    lower = join(model.arm.lower, person.limb.lower * start.mobility)
    upper = join(model.arm.upper, person.limb.upper * start.mobility)
    trembles = (start.tremor != 0).any(0)
    shaken = start.angles[n:] + jnp.where(time % 2, 1, -1) * start.tremor
    target = jnp.clip(join(world.angles[:n] + ACTION_SCALE * action, shaken), lower, upper)
    steady = settings.steady_gain or settings.gain
    gain = join(settings.gain * physics.motor_gain, jnp.where(trembles, settings.gain, steady))
    cap = DT * join(physics.motor_torque, physics.person_torque * start.strength)

    # The pairs and the slow limb's inertia are taken once, from the pose expected halfway.
    halfway = pose(model, person, start.base, world.angles + (SUBSTEPS // 2) * DT * world.speeds)
    limb_inverse, limb_torque = chain.dynamics(person.limb, halfway[1], world.speeds[n:])
    limb_drift = DT * g.matvec(limb_inverse, limb_torque)
    pairs = contacts.choose_pairs(model, person, start.base, *halfway)
    link = boxes.link[:, None]
    # (pairs, joints, batch): 1 if a joint moves the pair's box, and -1 if it moves its capsule.
    sides = column((np.arange(n) <= link) & (link <= n))
    if settings.yields:
        carries = column(model.limb_links[:, None] >= np.arange(len(start.tremor)))
        limb_side = contract(pairs.on_limb[:, :, None], carries, 1)
        if settings.steady_gain is None:
            limb_side *= trembles
        sides = jnp.concatenate([sides * jnp.ones(batch, np.float32), -limb_side], 1)
    furniture_friction = settings.furniture_friction * physics.furniture_friction
    friction = jnp.where(pairs.on_furniture, furniture_friction, physics.friction)
    margins, tool = contacts.margins(boxes), slice(contacts.TOOL_PAIRS * model.tool_parts)

    def substep(_: int, carry: Any) -> Any:
        angles, speeds, at_joints, at_contacts, _ = carry
        arm, limb = pose(model, person, start.base, angles)
        touch = contacts.measure(model, person, pairs, arm, limb)
        slots = _deepest(touch.gap - margins, settings.contacts)

        def picked(values: Any) -> Array:
            return contract(jnp.expand_dims(slots, range(2, values.ndim)), values, 1)

        def relative(points: Array, sides: Any) -> Array:
            """The Jacobian of the robot's velocity relative to the person, at `points`."""
            chains = [(model.arm, arm[:-1]), (person.limb, limb)][: 1 + settings.yields]
            shares = [chain.jacobian(*each, points[:, None])[0] for each in chains]
            return g.scale(jnp.concatenate(shares, 1), sides)

        motion = materialise(relative(picked(touch.point), picked(sides)))
        jacobian = g.matvec(motion[:, None], materialise(contacts.directions(picked(touch.normal))))
        gap = picked(touch.gap)
        separation = -gap * jnp.where(gap > 0, 1, CONTACT_RECOVERY) / DT
        separation = jnp.where(gap < picked(margins), separation, -(gap + MAX_NEW_OVERLAP) / DT)

        motors = solver.Motors(
            gain * (target - angles) / DT,
            cap,
            jnp.where(angles <= lower, LIMIT_RECOVERY * (lower - angles) / DT, -_UNBOUNDED),
            jnp.where(angles >= upper, LIMIT_RECOVERY * (upper - angles) / DT, _UNBOUNDED),
        )
        inverse, torque = chain.dynamics(model.arm, arm[:-1], speeds[:n])
        torque = torque * physics.mass - model.arm.damping * physics.damping * speeds[:n]
        if load is not None:
            torque += g.dot(chain.jacobian(model.arm, arm[:-1], g.translation(arm[-1]))[0], load)
        inverses = (inverse / physics.mass, limb_inverse)
        free = speeds + join(DT * g.matvec(inverses[0], torque), limb_drift)
        rows = solver.Contacts(jacobian, separation, picked(friction))
        speeds, (at_joints, solved) = solver.solve_impulses(
            inverses, free, motors, rows, (at_joints, picked(at_contacts))
        )
        speeds = jnp.clip(speeds, -MAX_SPEED, MAX_SPEED)

        # The solver sees few pairs and does not converge, so it alone cannot bound an overlap.
        rates = g.dot(relative(touch.point[tool], sides[tool]), touch.normal[tool, None])
        inwards = -DT * g.matvec(rates, speeds[: rates.shape[1]]) * pairs.on_person[tool]
        room = jnp.maximum(touch.gap[tool] + MAX_OVERLAP, 0)
        share = jnp.where(inwards > room, room / inwards, 1)
        speeds *= materialise(reduce_unrolled(jnp.minimum, share, 0))
        at_contacts = contract(slots[:, :, None], solved[:, None])
        return angles + DT * speeds, speeds, at_joints, at_contacts, touch

    zeros = jnp.zeros((len(margins), 3, batch), np.float32)
    untouched = contacts.Proximity(zeros[:, 0], zeros, zeros)
    carry = (world.angles, world.speeds, jnp.zeros_like(cap), zeros, untouched)
    angles, speeds, _, at_contacts, touch = jax.lax.fori_loop(0, SUBSTEPS, substep, carry)
    frames = pose(model, person, start.base, angles)
    view = WorldView(person, *frames, pairs, touch, touch.gap < margins, at_contacts[:, 0] / DT)
    return world._replace(angles=angles, speeds=speeds), view


def _deepest(gaps: Array, count: int) -> Array:
    """(count, pairs, batch): one-hot masks of the least of `gaps`.

    The very least comes last, as Gauss-Seidel meets its last constraint best.
    """
    slots = []
    for _ in range(count):
        slots.append(g.argmin_mask(gaps))
        gaps = jnp.where(slots[-1], jnp.inf, gaps)
    return materialise(jnp.stack(slots[::-1]).astype(jnp.float32))

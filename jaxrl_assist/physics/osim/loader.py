"""Turns a .osim file into a `Model`, or names the part that cannot be simulated."""

import math
import os

import numpy as np

from jaxrl_assist.physics.contacts import FloorContact, Material
from jaxrl_assist.physics.forces import Force, Motor, SoftLimit, Spring
from jaxrl_assist.physics.model import GROUND, Model, Site
from jaxrl_assist.physics.osim.document import MAX_BYTES, Part, parse_document
from jaxrl_assist.physics.osim.muscles import MUSCLES, SMALL, read_muscle
from jaxrl_assist.physics.osim.tree import TreeReader, check_distinct, read_transform

MAX_COORDINATES, MAX_FORCES, MAX_SPHERES = 100, 1000, 32
MOTORS = ("CoordinateActuator", "ActivationCoordinateActuator")
# Components that are read elsewhere, or that have no effect on the motion.
NOT_FORCES = (
    "Body",
    "PhysicalOffsetFrame",
    "Marker",
    "Station",
    "ContactSphere",
    "ContactHalfSpace",
)
NOT_FORCE_ENDINGS = ("Joint", "Controller", "Probe", "Reporter")


def read_osim(path: str | os.PathLike[str]) -> Model:
    """Read an OpenSim model of version 3 or 4.

    Args:
        path: a .osim file of up to 64 MB.

    Returns:
        The model, without the controllers that were saved with it. A part that would change the
        motion and is not supported raises a ValueError that names it.
    """
    with open(path, "rb") as file:
        content = file.read(MAX_BYTES + 1)
    try:
        return parse_osim(content)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def parse_osim(content: bytes) -> Model:
    """`read_osim` for the bytes of a file."""
    root, version = parse_document(content)
    if version != 30000 and version < 40000:
        raise ValueError(f"its version, {version}, is not read: save it again from OpenSim 4")
    unsupported = ("ConstraintSet", ".//WrapObjectSet", ".//PathWrapSet", "ComponentSet")
    for part in root.parts(*(f"{place}/objects/*" for place in unsupported)):
        part.refuse()
    tree = TreeReader(root)
    parts = [
        part
        for part in root.parts(".//components/*", "ForceSet/objects/*")
        if not (part.kind in NOT_FORCES or part.kind.endswith(NOT_FORCE_ENDINGS))
    ]
    if len(parts) > MAX_FORCES or len(tree.coordinates) > MAX_COORDINATES:
        raise ValueError(f"it has over {MAX_FORCES} forces or over {MAX_COORDINATES} coordinates")
    check_distinct("forces", (part.name for part in parts))
    muscles, motors, forces = [], [], []
    for part in parts:
        if part.flag("isDisabled") or not part.flag("appliesForce", True):
            if part.kind.endswith(("Muscle", "Actuator")):
                part.refuse("is disabled but would still have a control: remove it")
        elif part.kind in MUSCLES:
            muscles.append(read_muscle(part, tree))
        elif part.kind in MOTORS:
            motors.append(_motor(part, tree))
        else:
            forces.append(_force(part, root, tree))
    return Model(
        tree.bodies,
        tree.joints,
        root.numbers("gravity", [0, -9.80665, 0]),
        tuple(muscles),
        tuple(motors),
        tuple(forces),
        markers=tuple(_site(part, tree) for part in root.every("Marker")),
        spheres=tuple(_site(part, tree) for part in root.every("ContactSphere")),
    )


def _site(part: Part, tree: TreeReader) -> Site:
    body, frame = tree.frame(part, "socket_parent_frame", "socket_frame", "body", "body_name")
    location = frame.point(part.numbers("location", np.zeros(3)))
    return Site(part.name, body, location, part.number("radius", 0.0, 0))


def _motor(part: Part, tree: TreeReader) -> Motor:
    low = part.number("min_control", -math.inf)
    high = part.number("max_control", math.inf, low)
    strength = part.number("optimal_force", 1.0)
    motor = Motor(part.name, tree.coordinate(part, "coordinate"), strength, low, high)
    if part.kind == "CoordinateActuator":
        return motor
    return motor._replace(
        time_constant=part.number("activation_time_constant", 0.01, SMALL),
        default_activation=part.number("default_activation", 0.5),
    )


def _force(part: Part, root: Part, tree: TreeReader) -> Force:
    if part.kind == "HuntCrossleyForce":
        return _contact(part, root, tree)
    if part.kind not in ("SpringGeneralizedForce", "CoordinateLimitForce"):
        part.refuse()
    coordinate = tree.coordinate(part, "coordinate")
    if part.kind == "SpringGeneralizedForce":
        values = (part.number(name, 0.0) for name in ("stiffness", "viscosity", "rest_length"))
        return Spring(part.name, coordinate, *values)
    unit = math.radians(1) if tree.is_angle(coordinate) else 1.0
    lower = part.number("lower_limit", 0.0)
    return SoftLimit(
        part.name,
        coordinate,
        lower=lower * unit,
        upper=part.number("upper_limit", 0.0, lower) * unit,
        lower_stiffness=part.number("lower_stiffness", 1.0, SMALL) / unit,
        upper_stiffness=part.number("upper_stiffness", 1.0, SMALL) / unit,
        damping=part.number("damping", 0.001, 0) / unit,
        transition=part.number("transition", 0.1, SMALL) * unit,
    )


def _contact(part: Part, root: Part, tree: TreeReader) -> FloorContact:
    shapes = {x.name: x for x in root.parts("ContactGeometrySet/objects/*", ".//components/*")}
    floors, spheres, materials, bodies = [], [], [], []
    for group in part.every("ContactParameters"):
        rest = (group.number(name, 0.0, 0) for name in Material._fields[1:])
        material = Material(group.number("stiffness", 0.0, SMALL), *rest)
        for name in group.text("geometry").split():
            if (shape := shapes.get(name.rpartition("/")[2])) is None:
                part.refuse(f"refers to {name!r}, which is no contact geometry of the model")
            body, frame = tree.frame(shape, "socket_frame", "body_name")
            bodies.append(body)
            if shape.kind == "ContactSphere":
                spheres.append(_site(shape, tree))
                materials.append(material)
            elif shape.kind == "ContactHalfSpace" and body == GROUND:
                pose = frame.then(read_transform(shape, "location", "orientation"))
                floors.append((pose.position, -pose.rotation[:, 0], material))
            else:
                shape.refuse("is not supported: only spheres, and a half space of the ground, are")
    if len(floors) != 1 or not 1 <= len(spheres) <= MAX_SPHERES:
        part.refuse(f"needs one ContactHalfSpace, and 1 to {MAX_SPHERES} spheres")
    if len({_welded_to(sphere.body, tree) for sphere in spheres}) > 1:
        part.refuse(
            "lets spheres on separate bodies collide, which is not supported: "
            "give each moving body a force of its own"
        )
    slip = part.number("transition_velocity", 0.01, SMALL)
    return FloorContact(
        part.name, *floors[0], tuple(spheres), tuple(materials), slip, tuple(bodies)
    )


def _welded_to(body: str, tree: TreeReader) -> str:
    """The nearest body toward the ground that a free coordinate moves, or else the ground."""
    fixed = {j.child: j.parent for j in tree.joints if all(c.locked for c in j.coordinates)}
    while body in fixed:
        body = fixed[body]
    return body

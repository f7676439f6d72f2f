"""Robots, people and scenes, read from the TOML files in tables/.

Every array ends in an axis that broadcasts over the batch. In a `Person` it may instead hold the
man's value and the woman's: see `select_sex`.
"""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.transform import Rotation

from jaxrl_assist.files import read_at_most

FOLDER = Path(__file__).with_name("tables")
MAX_JOINTS = 16
MAX_SHAPES = 32  # of one kind, on a robot
MAX_BYTES = 2**20


Table = dict[str, Any]
Tree = TypeVar("Tree")

_MASSLESS: Table = {"damping": 0, "mass": 0, "centre": [0] * 3, "inertia": [0] * 6}


class Chain(NamedTuple):
    """n hinges in a chain, each with the link that it moves. Vectors are in the link's frame."""

    hinge: Any  # (3, n, 3, 4, 1): a link's frame in its parent's is [0] + [1] cos q + [2] sin q
    axis: Any  # (n, 3, 1)
    lower: Any  # (n, 1)
    upper: Any
    damping: Any
    mass: Any
    centre: Any  # (n, 3, 1)
    inertia: Any  # (n, 3, 3, 1), about the centre of mass


class Boxes(NamedTuple):
    """Boxes along their link's axes, grown by a radius. Capsules and spheres are special cases."""

    link: np.ndarray  # (n,); the tool counts as the link after the last
    centre: Any  # (n, 3, 1)
    half: Any
    radius: Any  # (n, 1)


class Person(NamedTuple):
    """A capsule is a row of 7: its two ends and its radius."""

    limb: Chain  # what can move: the right arm, or the neck and head
    limb_capsules: Any  # (n, 7, 2), in their links' frames
    capsules: Any  # (n, 7, 2): the rest of the body, in the world
    chest: Any  # (3, 4, 2): the frame that the limb hangs from
    angles: Any  # (joints, 2) of the limb, on average
    spread: Any  # (joints, modes, 2): times standard normal noise, how the angles vary
    landmark: Any  # (3, 2): the mouth or the wrist, on the limb's last link


@dataclass(frozen=True, eq=False)
class TaskModel:
    """One robot, holding one task's tool, in that task's scene."""

    arm: Chain  # its last link includes the tool's mass
    shoulder: Any  # the first joint's frame on the base
    hand: Any  # the end effector's frame on the last link
    grip: Any  # the tool's
    boxes: Boxes  # the tool's come first
    person: Person
    limb_links: np.ndarray  # the link of each of `person.limb_capsules`
    furniture: Any  # (n, 7, 1) capsules
    props: Any  # (n, 3, 4, 1): frames for the first of those, which also stop the person's limb
    trunk: Any  # (n, 7, 1) capsules on the robot's base, which its arm cannot enter
    robot: Table
    placement: Table  # the robot's entry for this task
    scene: Table

    @property
    def joints(self) -> int:
        return len(self.arm.mass)

    @property
    def tool_parts(self) -> int:
        return len(self.scene["tool"]["boxes"])


def load_model(task: str, robot_file: Path) -> TaskModel:
    """The robot of `robot_file` in the scene of `task`. A bad table raises a ValueError."""
    scene, people = _read(FOLDER / "scenes" / f"{task}.toml"), _read(FOLDER / "people.toml")
    limbs = {sex: people[sex][scene["limb"]] for sex in ("male", "female")}
    both = [_person(scene[sex], limb) for sex, limb in limbs.items()]
    person = jax.tree.map(lambda a, b: a if np.array_equal(a, b) else np.r_["-1", a, b], *both)
    limb_links = np.array([i for i, j in enumerate(limbs["male"]) for _ in j.get("capsules", ())])
    props = np.array(scene["furniture"])[: scene.get("props", 0)]
    try:
        robot = _read(robot_file)
        joints, placement, tool = robot["joints"], robot["tasks"][task], scene["tool"]
        _check(robot, placement)
        grip = frame(placement["grip"])
        rows = [[len(joints), *box] for box in tool["boxes"]]
        rows += [[i, *box] for i, joint in enumerate(joints) for box in joint["boxes"]]
        return TaskModel(
            _chain([*joints[:-1], joints[-1] | _with_tool(joints[-1], tool, grip)]),
            column(frame(placement["shoulder"])),
            column(frame(robot["hand"])),
            column(grip),
            _boxes(np.array(rows)),
            person,
            limb_links,
            column(scene["furniture"]),
            column(np.reshape([along(row) for row in props], (-1, 3, 4))),
            column(np.reshape(robot.get("trunk", []), (-1, 7))),
            robot,
            placement,
            scene,
        )
    except (KeyError, TypeError, IndexError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{robot_file} does not describe a robot for {task}: {cause}") from None


def select_sex(tree: Tree, female: Array) -> Tree:
    """A `Person`, or a part of one, with the values that `female` (batch,) selects."""
    return jax.tree.map(
        lambda x: x if x.shape[-1] == 1 else jnp.where(female, x[..., 1:], x[..., :1]), tree
    )


def column(values: Any) -> Any:
    """`values` with a last axis that broadcasts over the batch."""
    return np.asarray(values, np.float32)[..., None]


def frame(pose: list[float]) -> np.ndarray:
    """(3, 4), from x, y, z, roll, pitch and yaw."""
    return np.c_[Rotation.from_euler("xyz", pose[3:]).as_matrix(), pose[:3]]


def along(capsule: np.ndarray) -> np.ndarray:
    """(3, 4): a frame at the middle of `capsule`, with its x axis along it."""
    span = capsule[3:6] - capsule[:3]
    return np.c_[np.linalg.qr(np.c_[span, np.eye(3)])[0], capsule[:3] + span / 2]


def inertia_matrix(link: Table) -> np.ndarray:
    xx, yy, zz, xy, xz, yz = (_MASSLESS | link)["inertia"]
    return np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])


def _read(path: Path) -> Table:
    return tomllib.loads(read_at_most(path, MAX_BYTES).decode("utf-8-sig"))


def _check(robot: Table, placement: Table) -> None:
    """Refuse a robot that would fail later, or move wrongly with no error."""

    def numbers(table: Table, name: str, size: int) -> np.ndarray:
        values = np.asarray(table[name], float)
        if values.shape != ((size,) if size > 1 else ()) or not np.isfinite(values).all():
            raise ValueError(f"{name} takes {size} finite number{'s' * (size > 1)}: {table[name]}")
        return values

    def only(table: Table, *names: str) -> None:  # a misspelt optional field would be ignored
        if unknown := sorted(table.keys() - set(names)):
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(names)}")

    joints = robot["joints"]
    if not 6 <= len(joints) <= MAX_JOINTS:
        raise ValueError(f"an arm has 6 to {MAX_JOINTS} joints, not {len(joints)}")
    if robot["first_solid_link"] not in range(len(joints) + 1):
        raise ValueError(f"first_solid_link is a whole number from 0 to {len(joints)}")
    numbers(robot, "hand", 6)
    numbers(robot, "limit_push", 1)
    sizes = {"shoulder": 6, "grip": 6, "hand_angles": 3, "base": 3, "rest": len(joints)}
    for name, size in sizes.items():
        numbers(placement, name, size)
    numbers({"fixed_yaw": 0} | placement, "fixed_yaw", 1)
    only(robot, "hand", "first_solid_link", "stand", "trunk", "limit_push", "joints", "tasks")
    only(placement, *sizes, "fixed_yaw")
    for joint in (_MASSLESS | joint for joint in joints):
        only(joint, "origin", "axis", "limits", *_MASSLESS, "boxes")
        for name, size in {"origin": 6, "centre": 3, "inertia": 6}.items():
            numbers(joint, name, size)
        if abs(np.linalg.norm(numbers(joint, "axis", 3)) - 1) > 1e-3:
            raise ValueError(f"an axis has length 1: {joint['axis']}")
        if np.diff(numbers(joint, "limits", 2)) <= 0:
            raise ValueError(f"limits are the lower, then the upper: {joint['limits']}")
        moments = np.linalg.eigvalsh(inertia_matrix(joint))
        if np.min([numbers(joint, "mass", 1), numbers(joint, "damping", 1), *moments]) < -1e-6:
            raise ValueError("mass, damping and inertia cannot be negative")
    boxes = [box for joint in joints for box in joint["boxes"]]
    shapes = {"boxes": boxes, "stand": robot["stand"], "trunk": robot.get("trunk", [])}
    for name, rows in shapes.items():
        if len(rows) > MAX_SHAPES:
            raise ValueError(f"{name} has at most {MAX_SHAPES} rows in all, not {len(rows)}")
        for row in rows:
            if numbers({name: row}, name, 7)[6 if name == "trunk" else 3 :].min() < 0:
                raise ValueError(f"a size in {name} is negative: {row}")


def _boxes(rows: np.ndarray) -> Boxes:
    link, centre, half, radius = rows[:, 0], rows[:, 1:4], rows[:, 4:7], rows[:, 7]
    return Boxes(link.astype(int), column(centre), column(half), column(radius))


def _person(entry: Table, limb: list[Table]) -> Person:
    return Person(
        _chain(limb),
        column([capsule for joint in limb for capsule in joint.get("capsules", ())]),
        column(entry["capsules"]),
        column(frame(entry["chest"])),
        column(entry["angles"]),
        column(np.transpose(entry.get("spread", [[0] * len(limb)]))),
        column(entry["landmark"]),
    )


def _chain(joints: list[Table]) -> Chain:
    def hinge(joint: Table) -> np.ndarray:  # Rodrigues' formula, term by term
        place, axis = frame(joint["origin"]), np.array(joint["axis"])
        along = np.outer(axis, axis)
        terms = place[:, :3] @ np.array([along, np.eye(3) - along, np.cross(np.eye(3), axis)])
        return np.concatenate([terms, np.outer([1, 0, 0], place[:, 3])[..., None]], -1)

    def field(name: str) -> Any:
        return column([(_MASSLESS | joint)[name] for joint in joints])

    lower, upper = column(np.transpose([joint["limits"] for joint in joints]))
    return Chain(
        column(np.stack([hinge(joint) for joint in joints], 1)),
        field("axis"),
        lower,
        upper,
        field("damping"),
        field("mass"),
        field("centre"),
        column([inertia_matrix(joint) for joint in joints]),
    )


def _with_tool(link: Table, tool: Table, grip: np.ndarray) -> Table:
    """The mass, centre and inertia of `link` and `tool` as one body."""
    turn = grip[:, :3]
    masses = np.array([link["mass"], tool["mass"]])
    centres = np.array([link["centre"], turn @ tool["centre"] + grip[:, 3]])
    centre = masses @ centres / masses.sum()
    inertia = inertia_matrix(link) + turn @ inertia_matrix(tool) @ turn.T
    for mass, arm in zip(masses, centres - centre, strict=True):
        inertia += mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
    packed = inertia[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
    return {"mass": masses.sum(), "centre": centre, "inertia": packed}

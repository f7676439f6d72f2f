"""The bodies, frames and joints of a .osim file."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from jaxrl_assist.physics.curves import Curve, cubic_spline, line
from jaxrl_assist.physics.geometry import Transform, rotation_about
from jaxrl_assist.physics.model import GROUND, Body, Coordinate, Joint, JointAxis
from jaxrl_assist.physics.osim.document import Part

MAX_BODIES, MAX_KNOTS, MAX_OFFSET_FRAMES = 100, 200, 16
X, Y, Z = np.eye(3)
# The axes that a joint's coordinates turn about, and then those that they slide along.
JOINTS = {
    "WeldJoint": ((), ()),
    "PinJoint": ((Z,), ()),
    "SliderJoint": ((), (X,)),
    "PlanarJoint": ((Z,), (X, Y)),
}


class TreeReader:
    """Reads a model's tree, and finds the frames and coordinates that other parts refer to.

    Attributes:
        bodies, joints: in the file's order.
        coordinates: by name.
    """

    def __init__(self, model: Part) -> None:
        parts = [body for body in model.every("Body") if body.name != GROUND]
        if not 1 <= len(parts) <= MAX_BODIES:
            raise ValueError(f"it has {len(parts)} bodies, and a model needs 1 to {MAX_BODIES}")
        self.bodies = tuple(map(_body, parts))
        check_distinct("bodies", (body.name for body in self.bodies))
        self._bases = {GROUND: GROUND} | {body.name: body.name for body in self.bodies}
        self._bases |= {ground.name: GROUND for ground in model.every("Ground")}
        self._owners = {inner: outer for outer in model.element.iter() for inner in outer}
        self._offsets: dict[str, list[Part]] = {}
        for frame in model.every("PhysicalOffsetFrame"):
            self._offsets.setdefault(frame.name, []).append(frame)
            if len(self._offsets[frame.name]) > 2 * MAX_BODIES:
                frame.refuse(f"shares its name with over {2 * MAX_BODIES} others")
        # Before version 4, each body holds its own joint.
        joints = [self._joint(x, body.name) for body in parts for x in body.parts("Joint/*")]
        listed = model.parts("JointSet/objects/*")
        added = [part for part in model.parts(".//components/*") if part.kind.endswith("Joint")]
        if len(joints + added + listed) > MAX_BODIES:
            raise ValueError(f"it has over {MAX_BODIES} joints")
        named: dict[str, Joint] = {}
        for joint in joints + [self._joint(part, None) for part in added + listed]:
            names = (joint.name, *(f"{joint.name}_{index}" for index in range(MAX_BODIES)))
            name = next(x for x in names if x not in named)  # as OpenSim renames a duplicate
            named[name] = joint._replace(name=name)
        self.joints = tuple(named.values())
        check_distinct("coordinates", (c.name for j in self.joints for c in j.coordinates))
        self.coordinates = {c.name: c for joint in self.joints for c in joint.coordinates}
        self._check_tree()

    def frame(self, part: Part, *names: str) -> tuple[str, Transform]:
        """The body, and the pose on it, of the frame that a property among `names` refers to."""
        pose = Transform()
        for _ in range(MAX_OFFSET_FRAMES):
            path = [word for word in part.text(*names).split("/") if word not in ("", ".", "..")]
            named = self._offsets.get(path[-1], []) if path else []
            found = [x for x in named if self._path(x)[-len(path) :] == path]
            found = [x for x in found if self._path(x)[:-1] == self._path(part)] or found
            if not found and path and path[-1] in self._bases:
                return self._bases[path[-1]], pose
            if len(found) != 1:
                part.refuse(f"refers to {part.text(*names)!r}, which is not one frame of the model")
            part, names = found[0], ("socket_parent",)
            pose = read_transform(part, "translation", "orientation").then(pose)
        part.refuse(f"is on a chain of over {MAX_OFFSET_FRAMES} offset frames")

    def coordinate(self, part: Part, *names: str) -> str:
        """The name of the coordinate that a property among `names` refers to."""
        if (name := part.text(*names).rpartition("/")[2]) not in self.coordinates:
            part.refuse(f"refers to {name!r}, which is no coordinate of the model")
        return name

    def is_angle(self, coordinate: str) -> bool:
        """Whether a coordinate is the angle of one of its joint's axes."""
        turns = [axis for joint in self.joints for axis in joint.turns]
        angles = (line(1.0, 0.0), line(-1.0, 0.0))
        return any(x.coordinate == coordinate and x.function in angles for x in turns)

    def _path(self, part: Part) -> list[str]:
        """The names of the components from the model down to `part`."""
        names, element = [], part.element
        while element in self._owners:
            if element.tag[0].isupper():
                names.append(element.get("name") or element.tag.lower())
            element = self._owners[element]
        return names[::-1]

    def _joint(self, part: Part, child: str | None) -> Joint:
        if part.kind not in (*JOINTS, "CustomJoint"):
            part.refuse()
        if part.flag("reverse"):
            part.refuse("is reversed, which is not supported")
        if child is None:
            parent, near = self.frame(part, "socket_parent_frame")
            child, far = self.frame(part, "socket_child_frame")
        else:
            parent = self.frame(part, "parent_body")[0]
            near = read_transform(part, "location_in_parent", "orientation_in_parent")
            far = read_transform(part, "location", "orientation")
        listed = part.parts("coordinates/Coordinate", "CoordinateSet/objects/Coordinate")
        coordinates = tuple(map(_coordinate, listed))
        if part.kind == "CustomJoint":
            axes = _custom_axes(part, [c.name for c in coordinates])
            return Joint(part.name, parent, child, near, far, coordinates, axes[3:], axes[:3])
        turns, slides = JOINTS[part.kind]
        if len(coordinates) > (count := len(turns + slides)):
            part.refuse(f"has over {count} coordinates")
        unnamed = range(len(coordinates), count)
        coordinates += tuple(Coordinate(f"{part.name}_coord_{index}") for index in unnamed)
        pairs = zip(turns + slides, coordinates, strict=True)
        axes = tuple(JointAxis(direction, c.name, line(1.0, 0.0)) for direction, c in pairs)
        split = len(turns)
        return Joint(part.name, parent, child, near, far, coordinates, axes[split:], axes[:split])

    def _check_tree(self) -> None:
        parents: dict[str, str] = {}
        for joint in self.joints:
            if joint.child in parents or joint.child == GROUND:
                raise ValueError(f"the joint {joint.name!r} is reversed or closes a loop")
            parents[joint.child] = joint.parent
        for body in self.bodies:
            above = body.name
            for _ in self.bodies:
                above = parents.get(above, above)
            if above != GROUND:
                raise ValueError(f"no chain of joints joins the body {body.name!r} to the ground")


def check_distinct(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} of its {what} are named {name!r}")


def read_transform(part: Part, position: str, orientation: str) -> Transform:
    """A pose from the names of two properties. The angles turn about the body's x, y and z."""
    x, y, z = map(rotation_about, np.eye(3), part.numbers(orientation, np.zeros(3)))
    rotation = x @ y @ z
    # Files round their right angles, and exact zeros save operations.
    rotation[abs(rotation) < 1e-12] = 0
    return Transform(rotation, part.numbers(position, np.zeros(3)))


def read_function(part: Part) -> Curve:
    """A function of one coordinate."""
    match part.kind:
        case "Constant":
            return line(0.0, part.number("value", 0.0))
        case "LinearFunction":
            return line(*part.numbers("coefficients", [1, 0]).tolist())
        case "MultiplierFunction":
            return read_function(part.part("function/*")).scaled(part.number("scale", 1.0))
        case "SimmSpline" | "NaturalCubicSpline":
            x, y = part.numbers("x"), part.numbers("y")
            if not (2 <= len(x) == len(y) <= MAX_KNOTS and (np.diff(x) >= 1e-7).all()):
                part.refuse(f"needs 2 to {MAX_KNOTS} rising values of x, and as many of y")
            return cubic_spline(x, y)
    part.refuse()


def _body(part: Part) -> Body:
    separate = [part.number(f"inertia_{x}", 0.0) for x in ("xx", "yy", "zz", "xy", "xz", "yz")]
    xx, yy, zz, xy, xz, yz = part.numbers("inertia", separate)
    mass = part.number("mass", 0.0, low=0)
    inertia = np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) * (mass > 0)
    if np.linalg.eigvalsh(inertia)[0] < -1e-12:
        part.refuse("has a negative inertia")
    return Body(part.name, mass, part.numbers("mass_center", np.zeros(3)), inertia)


def _coordinate(part: Part) -> Coordinate:
    if part.flag("prescribed"):
        part.refuse("is prescribed, which is not supported")
    low, high = part.numbers("range", [-10, 10], infinite=True).tolist()
    value, speed = part.number("default_value", 0.0), part.number("default_speed_value", 0.0)
    return Coordinate(part.name, value, speed, (low, high), part.flag("locked"))


def _custom_axes(joint: Part, coordinates: list[str]) -> tuple[JointAxis, ...]:
    """Three turns, and then three slides."""
    parts, axes = joint.parts("SpatialTransform/TransformAxis"), []
    order = [f"{kind}{number}" for kind in ("rotation", "translation") for number in "123"]
    if sorted(part.name for part in parts) != order:
        joint.refuse("needs the six axes rotation1 to translation3")
    for part in sorted(parts, key=lambda part: part.name):
        names, direction = part.text("coordinates").split(), part.numbers("axis", X)
        if len(names) > 1 or not set(names) <= set(coordinates) or not direction.any():
            joint.refuse(f"needs a direction and at most one of its coordinates for {part.name}")
        given = part.parts("function/*") or [x for x in part.parts("*") if x.kind[0].isupper()]
        function = read_function(given[0]) if given else line(0.0, 0.0)
        unit = direction / np.linalg.norm(direction)
        axes.append(JointAxis(unit, names[0] if names else None, function))
    if idle := set(coordinates) - {axis.coordinate for axis in axes}:
        joint.refuse(f"has no axis for its coordinate {min(idle)!r}")
    return tuple(axes)

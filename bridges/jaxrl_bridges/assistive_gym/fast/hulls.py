"""Collision meshes, reduced once to the convex hulls that Bullet makes of them at every load."""

import functools
from xml.etree import ElementTree

import numpy as np

from jaxrl_bridges.assistive_gym import urdf
from jaxrl_bridges.assistive_gym.engine import open_client
from jaxrl_bridges.assistive_gym.urdf import pybullet

_ONE_MESH = """<robot name="mesh"><link name="mesh">
<inertial><mass value="1"/><inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/></inertial>
<collision><geometry/></collision></link></robot>"""


@functools.cache
def read_with_hulls(path: str, visuals: bool) -> tuple[bytes, dict[str, bytes]]:
    """The URDF at `path` with hulls for its collision meshes, and the hulls' files by name."""
    robot = ElementTree.fromstring(urdf.read_urdf(path, visuals))
    meshes: dict[str, bytes] = {}
    for link in robot.findall("link"):
        if visuals and link.find("visual") is None:
            continue  # this link's collision mesh is what gets drawn
        for mesh in link.findall("collision/geometry/mesh"):
            # An OBJ file may hold many hulls, and Bullet caches those by itself.
            if not mesh.attrib["filename"].lower().endswith(".obj"):
                name = f"hull{len(meshes)}.stl"
                meshes[name] = _stl(_hull(ElementTree.tostring(mesh)))
                mesh.attrib = {"filename": name}
    return ElementTree.tostring(robot), meshes


@functools.cache
def _hull(mesh: bytes) -> np.ndarray:
    """(n, 3) corners of Bullet's hull of a `<mesh>` element."""
    text = _ONE_MESH.encode().replace(b"<geometry/>", b"<geometry>%b</geometry>" % mesh)
    client = open_client()
    try:
        body = urdf.load_urdf(text, physicsClientId=client)
        return np.array(pybullet.getMeshData(body, physicsClientId=client)[1])
    finally:
        pybullet.disconnect(client)


def _stl(points: np.ndarray) -> bytes:
    """A binary STL file with these vertices. A hull does not depend on how they are joined."""
    count = -(-len(points) // 3)
    triangles = np.zeros(count, [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("pad", "<u2")])
    triangles["corners"] = np.resize(points, (count, 3, 3))
    return bytes(80) + count.to_bytes(4, "little") + triangles.tobytes()

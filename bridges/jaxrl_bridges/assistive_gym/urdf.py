"""Edited copies of upstream's URDF files. The originals are only read."""

import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from jaxrl_bridges.extras import require

pybullet = require("pybullet", "pybullet")


@functools.cache
def read_urdf(path: str, visuals: bool) -> bytes:
    """The URDF with absolute mesh paths, so that it loads from anywhere.

    Visual meshes that the checkout lacks are dropped; PyBullet then draws the collision shape.
    """
    robot = ElementTree.parse(path).getroot()
    for link in robot.findall("link"):
        for shape in [*link.findall("visual"), *link.findall("collision")]:
            mesh = shape.find("geometry/mesh")
            file = None if mesh is None else _find_mesh(Path(path), mesh.attrib["filename"])
            if shape.tag == "visual" and (not visuals or (mesh is not None and file is None)):
                link.remove(shape)
            elif mesh is not None:
                if file is None:
                    raise FileNotFoundError(f"{path} needs {mesh.get('filename')}, which is absent")
                mesh.set("filename", str(file))
    return ElementTree.tostring(robot)


def _find_mesh(urdf: Path, name: str) -> Path | None:
    candidates = (folder / name.removeprefix("package://") for folder in urdf.parents)
    return next((file for file in candidates if file.is_file()), None)


def load_urdf(text: bytes, meshes: Mapping[str, bytes] | None = None, **options: Any) -> int:
    """`pybullet.loadURDF` from memory. `meshes` holds the files named without a path."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in {"body.urdf": text, **(meshes or {})}.items():
            Path(folder, name).write_bytes(content)
        return pybullet.loadURDF(f"{folder}/body.urdf", **options)

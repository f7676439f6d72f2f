"""The physics, run in NumPy, against OpenSim itself."""

import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.opensim_oracle import Oracle
from jaxrl_assist import physics
from jaxrl_assist.physics.contacts import Material
from jaxrl_bridges.opensim.library import model_path, opensim
from tests.physics.conftest import MODELS

pytestmark = pytest.mark.usefixtures("needs_opensim")
SHIPPED = sorted(
    x.name.removesuffix(".osim.gz") for x in MODELS.iterdir() if x.name.endswith(".gz")
)


def compare(path, acceleration=1e-5, fibres=1e-8):
    oracle = Oracle(path)
    lengths = oracle.sim.each("muscles", "getNormalizedFiberLength")
    assert_allclose(physics.make_data(oracle.model).fibre_length[0], lengths, atol=1e-5)
    data, controls = oracle.random_states(24, seed=0)
    found, wanted = physics.step(oracle.model, data, controls, 0, 1), oracle.rates(data, controls)
    assert_allclose(found.acceleration, wanted[0], rtol=0, atol=acceleration)
    assert_allclose(found.fibre_velocity, wanted[1], rtol=fibres, atol=fibres)
    return oracle


def median_drift(oracle, steps):
    """Metres from OpenSim's pelvis or elbow, after random excitations."""
    controls = oracle.random_controls(3, steps, seed=0)
    data = jax.tree.map(lambda x: x.repeat(3, 0), physics.make_data(oracle.model))
    for control in controls:
        data = physics.step(oracle.model, data, control)
    wanted = oracle.watched_points(oracle.final_positions(controls))
    return np.median(np.linalg.norm(oracle.watched_points(data.position) - wanted, axis=1))


def saved(model, path):
    model.finalizeConnections()
    model.printToXML(str(path))
    return path


@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_models_are_osim_rls_and_accelerate_as_in_opensim(model_file, name):
    path = model_file(name)
    assert path.read_bytes() == model_path(f"{name}.osim").read_bytes()
    assert b"Creative Commons (CCBY 3.0)" in path.read_bytes()
    compare(path)


def test_a_new_file_with_motors_offset_frames_and_mixed_materials(model_file, tmp_path):
    api = opensim()
    model = api.Model(str(model_file()))
    vector = api.Vec3
    for index, name in enumerate(("knee_r", "ankle_l", "hip_l")):
        for side in (0, 1):
            frame = model.updJointSet().get(name).upd_frames(side)
            frame.set_orientation(vector(0.1 * index, -0.05, 0.08 * side))
            frame.set_translation(vector(*frame.get_translation().to_numpy() + 0.01))
    model.updBodySet().get("femur_l").setInertia(api.Inertia(0.13, 0.04, 0.14, 0.01, -0.02, 0.005))
    model.updCoordinateSet().get("hip_rotation_l").setDefaultValue(0.3)  # which is locked
    for kind, coordinate in [("", "knee_angle_r"), ("Activation", "ankle_angle_r")]:
        motor = getattr(api, f"{kind}CoordinateActuator")(coordinate)
        motor.setName(f"{kind}motor"), motor.setOptimalForce(40)
        (model.addComponent if kind else model.addForce)(motor)
    path = saved(model, tmp_path / "new.osim")
    # The first force's floor gets a material of its own.
    tag = "HuntCrossleyForce::ContactParameters"
    material = zip(Material._fields, (9e4, 0.1, 0.9, 0.5, 0.1), strict=True)
    floor = "".join(f"<{name}>{value}</{name}>" for name, value in material)
    split = f"<geometry>platform</geometry>{floor}</{tag}><{tag}><geometry>"
    text, count = re.subn(r"<geometry>\s*platform", split, path.read_text(), count=1)
    path.write_text(text)
    assert (count, len(compare(path).model.motors)) == (1, 2)


def test_millards_muscles(tmp_path):
    api = opensim()
    model = api.Model(str(model_path("arm2dof6musc.osim")))
    for old in [muscle.clone() for muscle in model.getMuscles()]:
        sizes = old.getMaxIsometricForce(), old.getOptimalFiberLength(), old.getTendonSlackLength()
        new = api.Millard2012EquilibriumMuscle(f"new_{old.getName()}", *sizes, 0.15)
        for point in old.getGeometryPath().getPathPointSet():
            point = api.PathPoint.safeDownCast(point)
            body = point.getSocket("parent_frame").getConnecteePath()
            frame = api.PhysicalFrame.safeDownCast(model.getComponent(body))
            new.addNewPathPoint(point.getName(), frame, point.get_location())
        model.addForce(new)
    oracle = compare(saved(model, tmp_path / "millard.osim"), acceleration=1, fibres=0.03)
    assert median_drift(oracle, steps=15) < 1e-3


def test_the_pelvis_keeps_within_a_millimetre_for_half_a_second(model_file):
    assert median_drift(Oracle(model_file()), steps=50) < 1e-3

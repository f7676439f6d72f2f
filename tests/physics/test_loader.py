"""What cannot be simulated is refused by name."""

import pytest

from jaxrl_assist import physics
from jaxrl_assist.physics.osim import document
from jaxrl_assist.physics.osim.loader import parse_osim

WALKER = "gait14dof22musc_pros_20180507"


def added(collection, part):
    """A change that puts a collection with `part` before the first of its kind."""
    return f"<{collection}", f"<{collection}><objects>{part}</objects></{collection}><{collection}"


def renamed(old, new):
    return (f"<{old} ", f"<{new} "), (f"</{old}>", f"</{new}>")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([added("WrapObjectSet", '<WrapCylinder name="rim"/>')], "WrapCylinder 'rim' is not"),
        ([added("PathWrapSet", '<PathWrap name="around"/>')], "PathWrap 'around' is not"),
        ([added("ConstraintSet", '<WeldConstraint name="tie"/>')], "WeldConstraint 'tie' is not"),
        ([added("ForceSet", '<BushingForce name="socket"/>')], "BushingForce 'socket' is not"),
        ([("<BodySet", '<components><Ligament name="acl"/></components><BodySet')], "'acl' is not"),
        (renamed("PinJoint", "BallJoint"), "BallJoint 'ankle_r' is not"),
        (renamed("Thelen2003Muscle", "RigidTendonMuscle"), "RigidTendonMuscle 'abd_r' is not"),
        (renamed("ContactSphere", "ContactMesh"), "ContactMesh 'r_pros_heel' is not"),
        ([("<SimmSpline", "<GCVSpline"), ("</SimmSpline", "</GCVSpline")], "GCVSpline is not"),
        ([("<reverse>false", "<reverse>true")], "'ground_pelvis' is reversed"),
        ([("<prescribed>false", "<prescribed>true")], "'knee_angle_r' is prescribed"),
        ([("<isDisabled>false", "<isDisabled>true")], "'abd_r' is disabled"),
        (
            [
                (
                    "<optimal_force>",
                    "<ignore_tendon_compliance>true</ignore_tendon_compliance><optimal_force>",
                )
            ],
            "'abd_r' sets ignore_tendon_compliance",
        ),
        ([("r_pros_heel r_pros_toe", "r_pros_heel l_heel")], "spheres on separate bodies"),
        ([("<parent_body>ground", "<parent_body>femur_r")], "no chain of joints"),
        ([("<body>pelvis", "<body>hips")], "refers to 'hips'"),
        ([("<mass>11.777", "<mass>nan")], "'pelvis' needs numbers up to"),
        ([("<mass>11.777", "<mass>-1")], "'pelvis' needs mass from 0"),
        ([("<mass>11.777", "<mass>heavy")], "'pelvis' needs numbers for mass"),
        ([("<ForceSet", '<ForceSet file="muscles.xml"')], "kept in another file"),
        ([('Version="30000"', 'Version="10905"')], "version, 10905, is not read"),
        ([("<OpenSimDocument", '<!DOCTYPE x [<!ENTITY a "b">]><OpenSimDocument')], "DOCTYPE"),
        ([("<BodySet", "<a>" * 100 + "</a>" * 100 + "<BodySet")], "nests over 64 deep"),
        ([("</Model>", "")], "not XML"),
    ],
)
def test_refusals(model_file, changes, message):
    with pytest.raises(ValueError, match=rf"model\.osim: .*{message}"):
        physics.read_osim(model_file(WALKER, *changes))


def test_the_size_is_bounded(model_file, monkeypatch):
    monkeypatch.setattr(document, "MAX_BYTES", 100_000)
    with pytest.raises(ValueError, match="too large for a model"):
        physics.read_osim(model_file())
    with pytest.raises(ValueError, match="holds no OpenSim model"):
        parse_osim(b"<robot/>")


def test_a_files_defaults_fill_in_missing_properties(model_file):
    defaults = "<defaults><Thelen2003Muscle><Flen>1.7</Flen></Thelen2003Muscle></defaults>"
    model = physics.read_osim(model_file(WALKER, ("<credits>", f"{defaults}<credits>")))
    assert [muscle.fibre.laws.eccentric_force for muscle in model.muscles] == [1.7] * 19

"""Users' own models, which name and arrange their parts in their own ways."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrl_bridges.opensim import pelvis
from jaxrl_bridges.opensim.library import model_path, opensim

POSE = np.array([0.5, -0.2, 0.1, -0.7])  # of the thighs and the shanks


class Puppet:
    """A model made of rods. With a `prefix`, no part has the name that osim-rl would give it."""

    def __init__(
        self, path, prefix="", root="planar", place=(0, 0.95), legs=None, head=True, sides="lr"
    ):
        self.api, self.path, self.prefix, self.bodies = opensim(), path, prefix, {}
        self.model = self.api.Model()
        if root == "planar":
            joint = self.link("Planar", "ground_pelvis", None, "pelvis", 0, mass=10)
            travel = [joint.upd_coordinates(1), joint.upd_coordinates(2)]
        else:  # one joint for each degree of freedom
            along = self.link("Slider", "along", None, "cart", 0, mass=1e-6)
            up = self.link("Slider", "up", "cart", "lift", 0, (0, 0, np.pi / 2), mass=1e-6)
            self.link("Pin", "pitch", "lift", "pelvis", 0, mass=10)
            travel = [along.updCoordinate(), up.updCoordinate()]
        for coordinate, value in zip(travel, place, strict=True):
            coordinate.setDefaultValue(value)
        self.link("Pin", "back", "pelvis", "torso", -0.1, mass=30)
        if head:
            self.link("Weld", "neck", "torso", "head", -0.5)
        for index, side in enumerate(sides):
            self.link("Pin", f"shoulder_{side}", "torso", f"humerus_{side}", -0.4, mass=1)
            self.link("Pin", f"elbow_{side}", f"humerus_{side}", f"ulna_{side}", 0.3, mass=1)
            self.leg(side, *POSE[index::2], **(legs or {}).get(side, {}))

    def leg(self, side, thigh, shank, hip_sign=1, knee_sign=1, offset=0, socket=None, toes=True):
        """`offset` is the knee's angle when its coordinate is 0."""
        hip_axes, knee_axes = ((0, np.pi * (sign < 0), 0) for sign in (hip_sign, knee_sign))
        hip = self.link("Pin", f"hip_{side}", "pelvis", f"femur_{side}", 0.05, hip_axes)
        above, drop = f"femur_{side}", 0.42
        if socket == "thigh":
            self.link("Pin", f"socket_{side}", above, above := f"pylon_{side}", drop := 0.21)
        knee = self.link("Pin", f"knee_{side}", above, f"tibia_{side}", drop, knee_axes)
        if offset:
            knee.upd_frames(0).set_orientation(self.api.Vec3(0, 0, offset))
        above, drop = f"tibia_{side}", 0.42
        if socket == "shank":
            self.link("Pin", f"socket_{side}", above, above := f"pylon_{side}", drop := 0.21)
        self.link("Pin", f"ankle_{side}", above, f"talus_{side}" if toes else f"blade_{side}", drop)
        if toes:
            self.link("Weld", f"mtp_{side}", f"talus_{side}", f"toes_{side}", 0.05)
        hip.updCoordinate().setDefaultValue(hip_sign * thigh)
        knee.updCoordinate().setDefaultValue(knee_sign * (shank - thigh - offset))
        self.model.addForce(self.motor(f"hip_{side}"))

    def link(self, kind, name, parent, child, drop, axes=(0, 0, 0), mass=3):
        api, vector = self.api, self.api.Vec3
        body = api.Body(self.prefix + child, mass, vector(0, -0.15, 0), api.Inertia(0.03 * mass))
        above, turn = self.bodies.get(parent, self.model.getGround()), vector(*map(float, axes))
        joint = getattr(api, f"{kind}Joint")(
            self.prefix + name, above, vector(0, -drop, 0), turn, body, vector(0), turn
        )
        if joint.numCoordinates() == 1:
            joint.updCoordinate().setName(name)
        self.bodies[child] = body
        self.model.addBody(body), self.model.addJoint(joint)
        return joint

    def motor(self, coordinate):
        motor = self.api.CoordinateActuator(coordinate)
        motor.setName(f"{coordinate}_motor"), motor.setMinControl(-9), motor.setMaxControl(9)
        return motor

    def save(self):
        self.model.finalizeConnections()
        self.model.printToXML(str(self.path))
        return self.path


@pytest.fixture
def puppet(make, tmp_path):
    return lambda **options: Puppet(tmp_path / "puppet.osim", **options)


def first_step(env):
    env.reset(seed=0)
    return env.step(np.full(env.action_space.shape, 0.5))


@pytest.mark.parametrize("task", ["Prosthetics-v2", "Run-v1"])
@pytest.mark.parametrize("observation", ["flat", "relative"])
@pytest.mark.parametrize("socket", ["thigh", "shank"])
def test_names_do_not_matter(make, puppet, task, observation, socket):
    options = {"observation": observation, "features": True, "gait": "synthetic", "gamma": 0.9}
    usual, renamed = (
        first_step(make(task, model_file=model.save(), **options))
        for model in (puppet(prefix=prefix, legs={"l": {"socket": socket}}) for prefix in ("", "x"))
    )
    assert_array_equal(usual[0], renamed[0])
    assert usual[1:] == renamed[1:]


@pytest.mark.parametrize("root", ["planar", "chain"])
def test_the_relative_view_ignores_place_however_the_walker_is_carried(make, puppet, root):
    def view(x):
        model = puppet(prefix="x", root=root, place=(x, 0.95))
        return make(model_file=model.save(), observation="relative").reset(seed=0)[0]

    assert_allclose(view(4.0), view(0.0), atol=1e-9)


@pytest.mark.parametrize(
    "leg",
    [{}, {"knee_sign": -1}, {"hip_sign": -1}, {"offset": -0.3}, {"socket": "thigh", "toes": False}],
)
def test_the_pose_is_that_of_the_bones_however_the_joints_are_defined(make, puppet, leg):
    sim = make(model_file=puppet(prefix="x", legs={"r": leg}).save()).sim
    assert_allclose(pelvis.leg_pose(sim), POSE, atol=1e-9)


def test_a_missing_part_reads_as_zeros(make, puppet):
    model = puppet(prefix="x", head=False, legs={"l": {"toes": False}})
    env = make(model_file=model.save(), render_mode="rgb_array")
    rows = first_step(env)[0][8:62].reshape(6, 9)  # head, torso, both toes and both tali
    assert rows.any(1).tolist() == [False, True, False, True, False, True]
    assert env.render().shape == (480, 640, 3)


@pytest.mark.parametrize("root", ["planar", "chain"])
def test_a_model_saved_at_the_origin_stands_on_the_floor(make, puppet, root):
    env = make(model_file=puppet(root=root, place=(0, 0)).save())
    heights = [y for _, y, _ in env.get_state_desc()["body_pos"].values()]
    assert min(heights) == pytest.approx(0) and not first_step(env)[2]


def test_every_actuator_follows_the_action_and_nothing_else(make, puppet):
    model, api = puppet(), opensim()
    model.model.addComponent(model.motor("knee_l"))
    thruster = api.BodyActuator(model.bodies["torso"])
    thruster.setName("thruster"), model.model.addForce(thruster)
    for index, add in enumerate((model.model.addController, model.model.addComponent)):
        saved, motor = api.PrescribedController(), model.model.getActuators().get(index)
        saved.setName(f"saved{index}"), saved.addActuator(motor)
        saved.prescribeControlForActuator(motor.getName(), api.Constant(3.0))
        add(saved)
    env, action = make(model_file=model.save()), np.arange(9) / 10
    env.reset(), env.step(action)
    everything, controls = env.sim.model.getControls(env.sim.state), []
    for actuator in env.sim.parts["actuators"].values():
        actuator.getControls(everything, own := api.Vector(actuator.numControls(), 0.0))
        controls.extend(own.to_numpy())
    assert_array_equal(controls, action)


def test_muscles_outside_the_force_set_are_driven_observed_and_drawn(make, puppet):
    model, api = puppet(), opensim()
    muscle = api.Thelen2003Muscle("flexor", 100.0, 0.2, 0.1, 0.0)
    muscle.addNewPathPoint("origin", model.bodies["pelvis"], api.Vec3(0.1, 0, 0))
    muscle.addNewPathPoint("insertion", model.bodies["femur_l"], api.Vec3(0, -0.25, 0))
    model.model.addComponent(muscle)
    env = make(model_file=model.save(), render_mode="rgb_array", action_repeat=5)
    assert env.action_space.low.tolist() == [0, -9, -9]
    env.reset(), env.step([1, 0, 0])
    assert env.get_state_desc()["muscles"]["flexor"]["activation"] > 0.8
    assert ((picture := env.render()[:-24])[..., 0] > picture[..., 1] + 100.0).any()


@pytest.mark.parametrize(("stiffness", "damping"), [(1e2, 3e4), (5e6, 0)])
def test_fast_follows_a_stiff_model(make, puppet, stiffness, damping):
    model, spring = puppet(), opensim().SpringGeneralizedForce("knee_r")
    spring.setStiffness(stiffness), spring.setViscosity(damping), spring.setRestLength(-0.3)
    model.model.addForce(spring)
    path, poses = model.save(), []
    for fidelity in ("reference", "fast"):
        env = make(model_file=path, fidelity=fidelity, action_repeat=3)
        assert not first_step(env)[4]["failed"]
        poses.append(env.sim.each("coordinates", "getValue"))
    assert_allclose(*poses, atol=0.02)


def test_an_arm_is_found_by_its_joints(make, tmp_path):
    text = model_path("arm2dof6musc.osim").read_text()
    for name in ("r_shoulder", "r_elbow", "r_radius_styloid"):
        text = text.replace(name, name.removeprefix("r_"))
    (tmp_path / "arm.osim").write_text(text)
    own, usual = first_step(make("Arm-v1", model_file=tmp_path / "arm.osim")), make("Arm-v1")
    assert_array_equal(own[0], first_step(usual)[0])


def test_a_model_that_does_not_fit_the_task_is_refused(make, puppet):
    with pytest.raises(ValueError, match="an arm of two moving joints"):
        make("Arm-v1", model_file=puppet().save())
    hopper = puppet(sides="r").save()
    assert not first_step(make("Run-v1", model_file=hopper, observation="relative"))[2]
    with pytest.raises(ValueError, match="gait needs two legs"):
        make("Run-v1", model_file=hopper, gait="synthetic", gamma=0.9)
    held = puppet(place=(0, 0.3))
    held.model.getJointSet().get(0).upd_coordinates(2).setDefaultLocked(True)
    with pytest.raises(ValueError, match="counts as a fall"):
        make(model_file=held.save())

"""Scripts of 2018, each run on osim-rl's classes and on ours."""

import copy
import importlib
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.osim_rl import make_osim_rl
from jaxrl_bridges.opensim.library import model_path

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")  # from osim-rl's spaces


@pytest.fixture(scope="module")
def challenge(make):
    return importlib.import_module("jaxrl_bridges.opensim.challenge")


def play(env, steps=3):
    actions = np.random.default_rng(0).random((steps, env.get_action_space_size()))
    return np.array([[*obs, reward, done] for obs, reward, done, _ in map(env.step, actions)])


def subclass(base):
    class Competitor(base):
        def get_state_desc(self):
            return super().get_state_desc() | {"step": self.osim_model.istep}

        def get_observation(self):
            return [*super().get_observation(), self.get_state_desc()["step"]]

        def reward(self):
            before, now = self.get_prev_state_desc(), self.get_state_desc()["muscles"]
            rise = sum(m["activation"] - before["muscles"][n]["activation"] for n, m in now.items())
            return super().reward() + rise + sum(self.osim_model.last_action)

        def is_done(self):
            return self.osim_model.istep == 2

    return Competitor


@pytest.mark.parametrize("name", ["ProstheticsEnv", "L2RunEnv", "Arm2DEnv"])
def test_overrides_act_as_in_osim_rl(challenge, name):
    theirs = make_osim_rl(name, integrator_accuracy=1e-3)
    theirs.__class__ = subclass(type(theirs))
    ours = subclass(getattr(challenge, name))(False, 1e-3)
    episodes = []
    for env in (ours, theirs):
        random.seed(1)
        env.reset()
        episodes.append(play(env))
    assert_allclose(*episodes, atol=1e-6)
    assert episodes[0][:, -3].tolist() == [1, 2, 3] and episodes[0][:, -1].tolist() == [0, 1, 0]
    assert ours.spec.timestep_limit == theirs.spec.timestep_limit == ours.time_limit
    assert ours.observation_space.shape == theirs.observation_space.shape
    assert ours.action_space == theirs.action_space


def test_a_script_may_reach_into_the_model(challenge):
    def script(env):
        env.reset()
        model, env.spec.timestep_limit = env.osim_model, 2
        model.stepsize, state = 0.02, model.get_state()
        model.get_joint("hip_l").get_coordinates(0).setValue(state, 0.4)
        model.set_integrator_accuracy(1e-2)
        model.set_state(state)
        model.set_activations([0.3] * 19)
        return play(env, 2)

    ours = script(challenge.ProstheticsEnv())
    assert_allclose(ours, script(make_osim_rl("ProstheticsEnv")), atol=1e-6)
    assert ours[:, -1].tolist() == [False, True]


def test_a_seed_gives_osim_rls_targets_and_spares_the_global_generators(challenge):
    theirs = make_osim_rl("ProstheticsEnv", difficulty=1, seed=4)
    wanted = [theirs.reset(seed=seed) and theirs.targets for seed in (None, None, 7)]
    before = random.getstate(), np.random.get_state()[1].tolist()
    ours = challenge.ProstheticsEnv(difficulty=1, seed=4)
    assert_array_equal([ours.reset(seed=seed) and ours.targets for seed in (None, None, 7)], wanted)
    assert_array_equal(*(ours.reset(seed=0) and ours.targets for _ in range(2)))
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


def test_an_arm_shows_its_new_target_and_a_model_may_be_ones_own(challenge):
    arm = challenge.Arm2DEnv()
    assert arm.reset()[:2] == [arm.target_x, arm.target_y] != [0, 0]

    class Hop(challenge.OsimEnv):
        model_path, time_limit = str(model_path("hop8dof9musc.osim")), 1

        def reward(self):
            return self.get_state_desc()["body_pos"]["pelvis"][1]

    env = Hop()
    env.reset()
    _, reward, done, _ = env.step(env.action_space.sample())
    assert reward > 0.6 and done


def test_fast_is_that_of_the_gymnasium_environment(challenge, make):
    ours, env = challenge.ProstheticsEnv(fidelity="fast"), make("Prosthetics-v1", fidelity="fast")
    ours.reset(), env.reset()
    assert_allclose(ours.step([0.4] * 19)[0], env.step([0.4] * 19)[0], atol=1e-6)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(ours)


@pytest.mark.parametrize(
    "options",
    [
        {"report": "log"},
        {"difficulty": 2},
        {"fidelity": "best"},
        {"integrator_accuracy": 0},
        {"integrator_accuracy": 1e-3, "fidelity": "fast"},
    ],
)
def test_what_cannot_take_effect_is_refused(challenge, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        challenge.ProstheticsEnv(**options)

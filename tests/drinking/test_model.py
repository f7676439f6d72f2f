import jax
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from jaxrl_algorithms import tabular
from jaxrl_assist import drinking
from jaxrl_assist.drinking import DrinkingEnv, DrinkingModel
from jaxrl_assist.drinking.rules import DOWN, STAY, UP

CYCLE = [[0, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_the_papers_worked_example_and_rewards():
    mdp = DrinkingModel().mdp()
    assert mdp.successors[3, UP].tolist() == [6, 7, 8]
    np.testing.assert_allclose(mdp.probabilities, 1 / 3)
    assert ((mdp.rewards == 1).sum(axis=1) == 1).all() and mdp.rewards.min() == -1
    rewarded = mdp.rewards[..., 0].argmax(-1).tolist()
    assert rewarded == [STAY, STAY, UP, *[DOWN, STAY, UP] * 8, DOWN, STAY, STAY]
    assert not mdp.ends.any()


def test_the_emulator_and_the_gymnasium_environment_follow_one_definition():
    parameters = {"levels": 3, "terminating": True, "episode_length": 4, "intent": CYCLE}
    env, host = drinking.make(64, penalty=-2, **parameters), DrinkingEnv(penalty=-2, **parameters)
    check_env(DrinkingEnv(), skip_render_check=True)
    actions = np.random.default_rng(0).integers(3, size=(12, 64))

    @jax.jit
    def play(key):
        state, first = env.reset(key)
        return first, jax.lax.scan(env.step, state, actions)[1]

    first, steps = jax.device_get(play(jax.random.key(0)))
    assert set(first.tolist()) == {0, 1, 2} and steps.terminated.any() and steps.truncated.any()
    before = np.concatenate([first[None], steps.obs[:-1]])
    for at in np.ndindex(actions.shape):
        (outcome,) = (o for o in host.P[before[at]][actions[at]] if o[0])
        assert outcome[1:] == (steps.final_obs[at], steps.reward[at], steps.terminated[at])
    np.testing.assert_array_equal(steps.terminated, steps.final_obs >= 6)

    host.reset(seed=0)
    assert [host.step(UP)[2:4] for _ in range(2)] == [(False, False), (True, False)]
    with pytest.raises(ValueError, match="no options"):
        host.reset(options={"level": 1})
    host.reset()
    assert [host.step(STAY)[3] for _ in range(4)] == [False, False, False, True]


def test_the_floats_can_be_swept_with_vmap():
    def value(reward, discount):
        model = DrinkingModel(reward=reward, discount=discount)
        return tabular.value_iteration(model.mdp()).values[0]

    values = jax.jit(jax.vmap(value))(np.array([1.0, 3.0]), np.array([0.1, 0.5]))
    np.testing.assert_allclose(values, [1 / 0.9, 6], atol=1e-4)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"levels": 1}, "levels"),
        ({"levels": 2.5}, "levels"),
        ({"episode_length": 0}, "episode_length"),
        ({"discount": 1.0}, "discount"),
        ({"reward": float("nan")}, "reward must be a finite"),
        ({"penalty": 1}, "reward must exceed penalty"),
        ({"intent": np.ones((3, 3))}, "each row of intent must sum to 1"),
        ({"intent": [1, 0, 0]}, "shape"),
        ({"gamma": 0.5}, "has no 'gamma'"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        drinking.make(1, **parameters)

"""Ensembles of policies that are small enough to work out by hand."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl_algorithms.env import Box, Discrete
from jaxrl_algorithms.policy import Behaviour, Policy
from jaxrl_assist.storage.ensembles import ensemble
from jaxrl_assist.storage.policies import export_policy, load_policy

OBS = np.float32([[0.1, 0.2], [-0.3, 0.0]])
PLANE = Box(-np.ones(2), np.ones(2))


def policy(act, actions=PLANE, carry=None, observations=PLANE):
    return Policy(Behaviour(act, observations, actions), (), None, carry)


def scaled(gain):
    return policy(lambda _, obs, carry: (gain * obs, carry))


def always(choice):
    return policy(lambda _, obs, carry: (jnp.full(len(obs), choice), carry), Discrete(4))


def test_actions_are_averaged_and_each_member_keeps_its_memory(tmp_path):
    summing = policy(lambda _, obs, total: (total + obs, total + obs), carry=jnp.zeros(2))
    stored = export_policy(scaled(3.0), tmp_path / "member")
    together = ensemble([scaled(1.0), summing, stored, summing])
    exported = load_policy(export_policy(together, tmp_path / "all"))
    for play in (together, exported, exported.numpy, ensemble([together, exported])):
        first, carry = play(OBS)
        second, _ = play(OBS, carry)
        assert_allclose([first, second], [OBS * 6 / 4, OBS * 8 / 4], atol=1e-6)


@pytest.mark.parametrize(("choices", "winner"), [([0, 3, 3], 3), ([2, 1], 2), ([1], 1)])
def test_discrete_actions_are_voted_on(choices, winner):
    together = ensemble(map(always, choices))
    assert together(OBS)[0].tolist() == together.numpy(OBS)[0].tolist() == [winner] * 2


def test_members_must_fit_each_other():
    wider = policy(
        lambda _, obs, carry: (obs[:, :2], carry), observations=Box(-np.ones(3), np.ones(3))
    )
    for other in (always(0), wider):
        with pytest.raises(ValueError, match="must share"):
            ensemble([scaled(1.0), other])
    with pytest.raises(ValueError, match="got 0"):
        ensemble([])

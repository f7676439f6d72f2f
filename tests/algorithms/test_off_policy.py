"""What is particular to DQN, DDPG, TD3 and SAC. test_contract.py has what all algorithms keep."""

import functools
from types import SimpleNamespace

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import jaxrl_assist as ja
from jaxrl_algorithms.off_policy.exploration import ornstein_uhlenbeck
from jaxrl_algorithms.off_policy.sac import squashed
from jaxrl_assist.export.tracing import to_numpy
from tests.probes import Constant, Match

KEY, ENVS = jax.random.key(0), 4
EVERYONE = np.arange(ENVS, dtype=np.int32)
SMALL = {"hidden": (8,), "buffer_size": 256, "batch_size": 16, "rollout_steps": 2}


@functools.cache
def parts():
    """A TD3 agent, its first state, and its parts compiled."""
    config = ja.TD3Config(**SMALL, learning_starts=8, noise="ou", n_steps=2, updates_per_step=0.375)
    agent = ja.td3(ja.Batched(Constant(discrete=False), ENVS, time_limit=5), config)
    jitted = {name: jax.jit(getattr(agent, name)) for name in ("act", "observe", "update")}
    return SimpleNamespace(agent=agent, start=jax.jit(agent.init)(KEY), **jitted)


def report(state, env_ids=EVERYONE, valid=True, truncated=False):
    """`state` after those environments act and report a step."""
    env_ids, obs = np.int32(env_ids), np.full(ENVS, 2, np.int32)
    state, _, choice = parts().act(state, env_ids, obs)
    flags = (np.broadcast_to(x, ENVS) for x in (False, truncated, valid))
    return parts().observe(
        state, env_ids, obs, choice, ja.Step(obs, obs, np.ones(ENVS), *flags, {})
    )


def warm():
    return report(report(parts().start))


def test_step_is_made_of_the_parts():
    agent, by_parts = parts().agent, warm()
    whole, _ = agent.step(by_parts)
    env_state, obs = by_parts.collector[:2]
    for _ in range(2):
        by_parts, action, choice = parts().act(by_parts, EVERYONE, obs)
        env_state, step = jax.jit(agent.env.step)(env_state, action)
        by_parts = parts().observe(by_parts, EVERYONE, obs, choice, step)
        (by_parts, _), obs = parts().update(by_parts, np.inf), step.obs
    assert whole.updates == 3
    for name in ("networks", "replay", "noise", "iteration", "updates"):
        chex.assert_trees_all_close(getattr(whole, name), getattr(by_parts, name), atol=1e-6)


def test_updates_keep_their_ratio_to_valid_steps_after_the_warm_up():
    state, metrics = parts().update(warm(), np.inf)
    assert metrics == {"updates": 0, "loss": 0, "value": 0}
    for _ in range(3):
        state = report(state, valid=[True, True, True, False])
    state, metrics = parts().update(state, 2.0)
    assert (metrics["updates"], state.updates_due) == (2, 9 * 0.375 - 2)
    assert metrics["loss"] > 0


def test_padding_is_neither_stored_nor_counted():
    state = report(parts().start, [2, ENVS, 0, ENVS])
    assert (state.replay.size, state.extra_steps) == (2, 2)
    assert list(state.noise[:, 0] != 0) == [True, False, True, False]


def test_noise_is_each_environments_own_and_ends_with_its_episode():
    noise = report(warm(), truncated=[False, True, False, False], valid=[True] * 3 + [False]).noise
    assert list(noise[:, 0] != 0) == [True, False, True, False]
    assert noise[0] != noise[2]


def test_restart_ends_the_n_step_windows():
    state = warm()
    rows = state.replay.rows[:8]
    assert (report(state).replay.rows[:8] != rows).any()
    restarted = jax.jit(parts().agent.restart)(state, 0)
    np.testing.assert_array_equal(report(restarted).replay.rows[:8], rows)


def test_the_actor_and_the_targets_wait_for_every_second_update():
    def moved(before, after):
        pairs = zip(vars(before.networks).values(), vars(after.networks).values(), strict=True)
        return [not jax.tree.all(jax.tree.map(np.array_equal, *pair)) for pair in pairs]

    start = warm()._replace(updates_due=jnp.float32(2), updates=jnp.uint32(2**32 - 2))
    first, _ = parts().update(start, 1.0)
    second, metrics = parts().update(first, 1.0)
    assert moved(start, first) == [False, True, False, False]
    assert moved(first, second) == [True] * 4
    assert metrics["updates"] == 1  # although the counter has wrapped


def test_a_donated_replay_is_never_copied():
    agent = ja.dqn(
        ja.Batched(Constant(discrete=True), ENVS, time_limit=5),
        ja.DQNConfig(**SMALL | {"buffer_size": 1_000_000}, n_steps=3),
    )
    state = jax.eval_shape(agent.init, KEY)
    memory = jax.jit(agent.step, donate_argnums=0).lower(state).compile().memory_analysis()
    assert memory.alias_size_in_bytes > 4 * state.replay.rows.size > 100 * memory.temp_size_in_bytes


def test_dqn_explores_less_as_steps_pass():
    config = ja.DQNConfig(**SMALL, learning_starts=0, epsilon_end=0.2, epsilon_steps=800.0)
    agent = ja.dqn(ja.Batched(Constant(discrete=True), ENVS, time_limit=5), config)
    state, obs, act = jax.jit(agent.init)(KEY), np.zeros(5000, np.int32), jax.jit(agent.act)
    best, _ = agent.policy(state)(obs)
    for iteration, epsilon in ((0, 1.0), (50, 0.6), (2**31 + 5, 0.2)):
        _, action, _ = act(state._replace(iteration=np.uint32(iteration)), obs, obs)
        assert np.mean(action != best) == pytest.approx(epsilon / 2, abs=0.025)


def test_ou_noise_has_unit_variance_and_the_given_correlation():
    last = np.random.default_rng(0).standard_normal((20_000, 1), np.float32)
    noise = np.asarray(ornstein_uhlenbeck(KEY, last, 0.85))
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert np.corrcoef(last.T, noise.T)[0, 1] == pytest.approx(0.85, abs=0.01)


def test_the_squashed_density_is_right_and_stays_finite():
    output = np.float32([[0.3, -1.0, -0.5, 0.2], [40, -40, -30, 30]])
    action, log_prob = jax.jit(squashed)(output, np.float32([[0.7, -0.2], [1, 1]]))
    normal = stats.norm(output[0, :2], np.exp(output[0, 2:]))
    density = normal.pdf(np.arctanh(action[0])) / (1 - action[0] ** 2)
    assert log_prob[0] == pytest.approx(np.log(density).sum(), abs=1e-4)
    assert np.isfinite(log_prob[1])


def test_an_ensemble_learns_and_takes_the_proposal_that_its_critics_value_most():
    env = ja.Batched(Match(discrete=False), 16, time_limit=10)
    config = ja.DDPGConfig(
        **SMALL | {"hidden": (16, 16), "batch_size": 64},
        ensemble=3,
        layer_norm=True,
        precision="bfloat16",
        normalise_observations=True,
        learning_rate=0.01,
        gamma=0.5,
        noise_scale=0.3,
        learning_starts=128,
        updates_per_step=1 / 16,
    )
    agent = ja.ddpg(env, config)
    state, _ = jax.jit(lambda key: agent.iterate(agent.init(key), 200))(KEY)
    obs = {"cue": np.int32([0, 1]), "time": np.zeros((2, 1), np.float32)}
    action, _ = agent.policy(state)(obs)
    np.testing.assert_allclose(action, Match.TARGETS, atol=0.15)
    np.testing.assert_allclose(to_numpy(agent.policy(state))(obs)[0], action, atol=1e-5)

    networks = ja.parts.DDPG(env, config)
    actors, (critics,) = params = agent.policy(state).params
    rng = np.random.default_rng(0)
    features = {"cue": rng.normal(size=(64, 2)), "time": rng.normal(size=(64, 1))}
    propose = jax.jit(jax.vmap(networks.actor.plain().apply, (0, None)))
    q = jax.jit(jax.vmap(networks.critic.plain().apply, (0, None)))
    proposals = np.tanh(propose(actors, features))
    best = np.argmax([np.mean(q(critics, (features, x)), (0, 2)) for x in proposals], axis=0)
    chosen = jax.jit(lambda: networks.choose(params, features, jnp.tanh))()
    assert len(set(best)) > 1
    np.testing.assert_allclose(chosen, proposals[best, np.arange(64)], atol=1e-5)


def test_sac_holds_its_target_entropy_with_a_users_torsos_and_optimiser():
    class Torso(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.gelu(nn.Dense(11)(x))

    class Centre(Constant):
        def step(self, key, state, action):
            return state, state, -jnp.abs(action[0] - 0.5), True, {}

    config = ja.SACConfig(
        **SMALL, learning_starts=32, learning_rate=0.01, temperature=0.1, target_entropy=-0.5
    )
    env = ja.Batched(Centre(discrete=False), ENVS, time_limit=5)
    agent = ja.sac(env, config, actor=Torso(), critic=Torso(), optimizer=optax.rmsprop)
    state, metrics = jax.jit(lambda key: agent.iterate(agent.init(key), 300))(KEY)
    assert (3 + 1, 11) in [x.shape for x in jax.tree.leaves(state.networks.critics.params)]
    assert isinstance(state.networks.actor.optimizer_state[0], optax.ScaleByRmsState)
    assert metrics["entropy"][-100:].mean() == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize(
    ("factory", "actions", "message"),
    [
        (ja.dqn, ja.Box(-1, 1, (2,)), "dqn needs discrete actions"),
        (ja.sac, ja.Discrete(2), "sac needs continuous actions"),
        (ja.ddpg, ja.Box(0, np.inf, (2,)), "ddpg needs finite action bounds"),
    ],
)
def test_unsuitable_actions_are_refused(factory, actions, message):
    env = SimpleNamespace(num_envs=1, observation_space=ja.Discrete(2), action_space=actions)
    with pytest.raises(ValueError, match=message):
        factory(env)

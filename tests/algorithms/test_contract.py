"""What every algorithm promises. Each compiles only a few programs, which the tests share."""

import dataclasses
import functools

import chex
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_assist.algorithms import CONFIGS, algorithm
from jaxrl_assist.export.tracing import to_numpy
from tests.faulty import Counter
from tests.probes import Lossy, Match

SMALL = {
    "hidden": (16,),
    "rollout_steps": 8,
    "learning_rate": 0.01,
    "gamma": 0.5,
    "normalise_observations": True,
    # Each algorithm takes those of the rest that it has.
    "epochs": 2,
    "minibatches": 2,
    "initial_log_std": -1.0,
    "memory_size": 8,
    "sequence_length": 4,
    "value_epochs": 2,
    "auxiliary_epochs": 2,
    "policy_iterations": 4,
    "auxiliary_minibatches": 2,
    "buffer_size": 1024,
    "batch_size": 64,
    "learning_starts": 128,
    "updates_per_step": 0.125,
    "n_steps": 2,
    "noise_scale": 0.3,
    "temperature": 0.05,
    "target_period": 10,
}
KEY = jax.random.key(0)

pytestmark = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in CONFIGS]
)


def build(name, env):
    factory, config_class = algorithm(name)
    fields = {field.name for field in dataclasses.fields(config_class)}
    return factory(env, config_class(**{k: x for k, x in SMALL.items() if k in fields}))


@functools.cache
def probe(name):
    return build(name, Lossy(ja.Batched(Match(discrete=name == "dqn"), 16, time_limit=10)))


@functools.cache
def trained(name):
    return ja.train(probe(name), 128 * 80, progress=False)


@functools.cache
def initial(name, seed=0):
    """The state that `train` starts from."""
    run = trained(name)
    return init_of(name)(jax.random.key(seed), 0, run.states[0].config)


@functools.cache
def init_of(name):
    return jax.jit(probe(name).init)


def raw(tree):
    is_key = lambda x: jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)  # noqa: E731
    return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, tree)


def stepped(agent, state, count):
    for _ in range(count):
        state, metrics = agent.step(state)
    return state, metrics


def test_it_learns_a_probe_with_dictionary_observations_and_uneven_bounds(name):
    action, _ = trained(name).policy()({"cue": np.arange(2), "time": np.zeros((2, 1))})
    np.testing.assert_allclose(action, [0, 1] if name == "dqn" else Match.TARGETS, atol=0.15)


def test_invalid_rows_teach_nothing(name):
    agent, clean = probe(name), initial(name)

    def with_garbage(state, garbage):
        env_state = state.collector.env_state | {"garbage": jnp.float32(garbage)}
        return state._replace(collector=state.collector._replace(env_state=env_state))

    (clean, expected), (dirty, metrics) = (
        stepped(agent, with_garbage(clean, garbage), 5) for garbage in (0, 1e6)
    )
    assert metrics["invalid_steps"] == 32
    assert metrics["episodes"] == 32
    chex.assert_trees_all_equal(metrics, expected)
    chex.assert_trees_all_equal(agent.policy(dirty), agent.policy(clean))


def test_a_new_hyperparameter_takes_effect_without_a_new_trace(name):
    agent, state = probe(name), initial(name)
    moved, _ = stepped(agent, state, 3)
    traces = agent.step._cache_size()
    still = init_of(name)(KEY, 0, state.config.replace(learning_rate=0.0))
    still, _ = stepped(agent, still, 3)
    assert agent.step._cache_size() == traces == 1
    chex.assert_trees_all_equal(agent.policy(still).params, agent.policy(state).params)
    with pytest.raises(AssertionError):
        chex.assert_trees_all_close(agent.policy(moved).params, agent.policy(state).params)


def test_vmap_and_scan_over_seeds_and_hyperparameters_equal_separate_steps(name):
    agent = probe(name)
    states = [initial(name), initial(name, 1)]
    states[1] = states[1]._replace(config=states[1].config.replace(gamma=jnp.float32(0.9)))
    both = jax.jit(lambda *xs: jax.vmap(lambda s: agent.iterate(s, 2))(stack(xs)))(*states)[0]
    separate = [agent.policy(stepped(agent, state, 2)[0]) for state in states]
    chex.assert_trees_all_close(agent.policy(both).params, stack(separate).params, atol=2e-3)


def stack(trees):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def test_chunked_equals_unchunked(name):
    agent = probe(name)
    state = ja.train(agent, 128 * 3, progress=False).states[0]  # chunks of 1 and 2
    plain, _ = stepped(agent, initial(name), 3)
    chex.assert_trees_all_close(agent.policy(state), agent.policy(plain), atol=2e-3)


def test_resumed_equals_uninterrupted(name, tmp_path):
    def stop(seed, row):
        if row["steps"] >= 128 * 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ja.train(probe(name), 128 * 80, out=tmp_path, callback=stop, progress=False)
    resumed = ja.train(probe(name), 128 * 80, out=tmp_path, resume=True, progress=False)
    assert 0 < len(resumed.metrics[0]) < 80
    chex.assert_trees_all_equal(raw(resumed.states), raw(trained(name).states))


def test_the_exported_policy_acts_the_same(name):
    policy = trained(name).policy()
    twin, carry, twin_carry = to_numpy(policy), None, None
    rng = np.random.default_rng(0)
    for _ in range(4):
        obs = {"cue": rng.integers(2, size=2), "time": rng.uniform(0, 100, (2, 1))}
        (action, carry), (twin_action, twin_carry) = policy(obs, carry), twin(obs, twin_carry)
        np.testing.assert_allclose(twin_action, action, atol=1e-5)


def test_it_trains_through_a_bridge_that_loses_a_worker(name, tmp_path):
    trigger = tmp_path / "trigger"
    trigger.touch()
    source = Choice if name == "dqn" else Counter  # which asserts that actions lie in [0, 1]
    with ja.make(source, 8, runs=2, workers=2, fault="raise", trigger=trigger) as env:
        run = ja.train(build(name, env), 64 * 40, seeds=2, progress=False)
    rows = [row for seed in run.metrics.values() for row in seed]
    assert run.worker_restarts == 1
    assert sum(row["invalid_steps"] for row in rows) == 8
    for seed in range(2):
        action, _ = run.policy(seed)(run.states[seed].collector.obs)
        assert 0.75 < action.mean() <= 1


class Choice(Counter):
    action_space = gym.spaces.Discrete(2)

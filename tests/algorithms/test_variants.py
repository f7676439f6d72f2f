"""Users' variants, torsos and configs, written with the public names alone."""

import dataclasses

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl_assist as ja
from jaxrl_algorithms.tuning import dataflow, overlap, parallel, products
from jaxrl_assist import parts
from jaxrl_assist.algorithms import CONFIGS, algorithm
from jaxrl_assist.export.tracing import to_numpy

KEY = jax.random.key(0)
TINY = {"rollout_steps": 4, "epochs": 1, "minibatches": 1}


class Push:
    """Pushing earns as much as it costs, so a limit on the cost says how hard to push."""

    observation_space, action_space = ja.Box(0, 1, (2,)), ja.Box(0, 1, (1,))

    def reset(self, key):
        return 0, jnp.ones(2)

    def step(self, key, state, action):
        return state, jnp.ones(2), action[0], False, {"cost": action[0]}


ENV = ja.Batched(Push(), 32, time_limit=3)


def shapes(agent):
    return jax.eval_shape(lambda: agent.step(agent.init(KEY)))


class LagrangianState(parts.PPOState):
    cost_critic: parts.Learner
    multiplier: jax.Array


class Lagrangian(parts.PPO):
    LIMIT = 0.2

    def init(self, key, run=0, config=None):
        state = super().init(key, run, config)
        cost_critic = self.new_critic(jax.random.fold_in(key, 1), state.config)
        return LagrangianState(**vars(state), cost_critic=cost_critic, multiplier=jnp.zeros(()))

    def step(self, state):
        state, rollout, key, metrics = self.collect(state)
        costs = rollout.steps.info["cost"]
        reward = self.estimate(state, state.critic, rollout, rollout.steps.reward)
        cost = self.estimate(state, state.cost_critic, rollout, costs)
        excess = jnp.mean(rollout.weight * costs) - self.LIMIT
        multiplier = jnp.maximum(state.multiplier + 0.5 * excess, 0)
        advantage = reward.advantage - (multiplier + 5 * excess) * cost.advantage
        rows = self.minibatches(key, self.config.epochs)
        state, policy_metrics = self.update_actor(state, rollout, advantage, rows)
        critic, _ = self.fit_critic(state, state.critic, rollout, reward, rows)
        cost_critic, fitted = self.fit_critic(state, state.cost_critic, rollout, cost, rows)
        state = state._replace(critic=critic, cost_critic=cost_critic, multiplier=multiplier)
        return state, metrics | policy_metrics | {"cost_loss": fitted["value_loss"]}


class RecurrentLagrangian(Lagrangian, parts.RecurrentPPO):
    pass


@pytest.mark.parametrize("kind", [Lagrangian, RecurrentLagrangian])
def test_a_cost_critic_and_a_multiplier_hold_a_limit(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(dataflow, "THREAD_COST", 1e5)  # so that the three networks overlap
    own = {"memory_size": 4, "sequence_length": 2} if kind is RecurrentLagrangian else {}
    config = kind.config_class(
        **TINY | {"epochs": 4},
        **own,
        hidden=(),
        gamma=0.0,
        learning_rate=0.01,
        initial_log_std=-1.5,
        normalise_rewards=False,
    )
    agent = kind(ENV, config).agent("lagrangian")
    run = ja.train(agent, 128 * 151, out=tmp_path / "run", progress=False)
    state, last = run.states[0], run.metrics[0][-30:]
    assert np.mean([row["episode_mean_cost"] for row in last]) == pytest.approx(0.2, abs=0.05)
    assert state.multiplier == pytest.approx(1, abs=0.3)
    assert dataflow.stage_numbers(jax.make_jaxpr(agent.step)(state).jaxpr)[1] == 3

    still = dataclasses.replace(agent, step=lambda s: (s, {"episodes": jnp.int32(0)}))
    tuned = ja.train(still, 1, seed=1, init=tmp_path / "run", progress=False).states[1]
    assert tuned.multiplier == state.multiplier
    chex.assert_trees_all_equal(tuned.cost_critic.params, state.cost_critic.params)
    if own:
        assert np.any(state.cost_critic.carry[0]) and not np.any(tuned.cost_critic.carry[0])
        assert not np.any(jax.jit(agent.restart)(state).cost_critic.carry[0])


def test_train_runs_the_functions_that_were_replaced(monkeypatch):
    monkeypatch.setattr(dataflow, "THREAD_COST", 1e4)
    monkeypatch.setattr(overlap, "has_spare_cores", lambda runs: runs == 1)
    agent = ja.ppo(ENV, ja.PPOConfig(**TINY, hidden=()))

    def init(*args):
        state = agent.init(*args)
        return state._replace(iteration=state.iteration + 10)

    def step(state):
        state, metrics = agent.step(state)
        return state, metrics | {"mine": state.iteration}

    variant = dataclasses.replace(agent, init=init, step=step, policy=lambda _: ())
    for seeds in (1, 2):
        run = ja.train(variant, 256, seeds=seeds, progress=False)
        assert [row["mine"] for row in run.metrics[0]] == [11, 12]
        assert run.policy() == ()


def test_a_replacement_that_would_not_run_is_refused():
    agent = ja.td3(ENV, ja.TD3Config(buffer_size=64))
    with pytest.raises(ValueError, match="does not run its replaced update"):
        ja.train(dataclasses.replace(agent, update=lambda *args: agent.update(*args)), 1)
    with pytest.raises(ValueError, match="not the step that was replaced"):
        ja.train(dataclasses.replace(agent, step=lambda s: agent.step(s)), 1, asynchronous=True)
    with pytest.raises(ValueError, match="runs its first env"):
        dataclasses.replace(agent, env=ja.Batched(Push(), 32, time_limit=9))


class Choose(Push):
    action_space = ja.Discrete(2)

    def step(self, key, state, action):
        return super().step(key, state, 1.0 * action[None])


def small_agent(name, **torsos):
    factory, config_class = algorithm(name)
    fields = TINY | {"sequence_length": 2, "memory_size": 2, "buffer_size": 64, "batch_size": 4}
    fields |= {"learning_starts": 0, "updates_per_step": 0.25, "auxiliary_minibatches": 1}
    fields |= {"policy_iterations": 1, "auxiliary_epochs": 1, "learning_rate": 0.01}
    fields |= {} if torsos else {"hidden": (3, 3)}
    config = config_class(**{k: x for k, x in fields.items() if hasattr(config_class, k)})
    return factory(ja.Batched(Choose() if name == "dqn" else Push(), 2, 3), config, **torsos)


def nnx():
    return pytest.importorskip("flax.nnx", reason="this jax breaks NNX", exc_type=ImportError)


def layer(inputs):
    nnx()
    return lambda rngs: nnx().Sequential(nnx().Linear(inputs, 7, rngs=rngs), jnp.tanh)


def kernels(state):
    leaves = jax.tree.leaves_with_path(state)
    return {name: x for at, x in leaves if "nnx" in (name := str(at)) and x.shape[1:] == (7,)}


@pytest.mark.parametrize("name", CONFIGS)
def test_every_algorithm_takes_nnx_torsos(name):
    torsos = {"critic": layer(3 if name in ("ddpg", "td3", "sac") else 2)}
    agent = small_agent(name, **torsos, **({} if name == "dqn" else {"actor": layer(2)}))
    assert len(kernels(jax.eval_shape(agent.init, KEY))) >= 2


# PPG's step holds all of PPO's, and TD3's all of DDPG's.
@pytest.mark.parametrize("name", ["ppg", "recurrent-ppo", "td3", "sac", "dqn"])
def test_a_step_has_second_derivatives(name):
    agent = small_agent(name)
    state = jax.eval_shape(agent.init, KEY)

    def loss(rate, state):
        state = state._replace(config=state.config.replace(learning_rate=rate))
        return jax.tree.leaves(agent.policy(agent.step(state)[0]))[0].sum()

    # Reverse mode needs a static number of updates, which only the on-policy algorithms have.
    first = jax.jacrev if "pp" in name else jax.jacfwd
    assert jax.eval_shape(jax.jacfwd(first(loss)), np.float32(0.01), state).shape == ()


@pytest.mark.parametrize(("name", "metric"), [("recurrent-ppo", "value_loss"), ("dqn", "value")])
def test_the_slope_through_training_is_that_of_finite_differences(name, metric):
    agent = small_agent(name)

    def outcome(rate):
        state = agent.init(KEY, config=agent.config.replace(learning_rate=rate))
        return agent.iterate(state, 2)[1][metric][-1]

    both = parallel.jit(lambda rate: jax.jvp(outcome, (rate,), (1.0,)), once=True)
    (low, _), (_, slope), (high, _) = (both(rate) for rate in (0.0099, 0.01, 0.0101))
    assert slope == pytest.approx(float(high - low) / 0.0002, rel=0.02)
    assert abs(slope) > 0.01


def test_nnx_torsos_train_and_export():
    given = layer(2)(nnx().Rngs(0))
    agent = small_agent("td3", actor=given, critic=layer(3))
    init = parallel.jit(agent.init, once=True)
    start, other = init(KEY), init(jax.random.key(1))
    end, _ = parallel.jit(agent.step, once=True)(start)
    (actor,), (again,) = (kernels(x.networks.actor.params).values() for x in (start, other))
    chex.assert_trees_all_equal(actor, again, given.layers[0].kernel[...])
    critics = [k for x in (start, other) for k in kernels(x.networks.critics.params).values()]
    assert len({float(x[0, 0]) for x in critics}) == 4
    before, after = (
        kernels((x.networks.actor.params, x.networks.critics.params)) for x in (start, end)
    )
    assert not any(np.allclose(before[name], after[name]) for name in before)
    policy, obs = agent.policy(end), np.ones((1, 2), np.float32)
    np.testing.assert_allclose(to_numpy(policy)(obs)[0], policy(obs)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("torso", "message"),
    [
        (lambda: nn.BatchNorm(use_running_average=False), "keeps batch_stats"),
        (lambda: nn.BatchNorm(use_running_average=True), "keeps batch_stats"),
        (lambda: nn.Dropout(0.5, deterministic=False), "draws random numbers"),
        (lambda: nnx().BatchNorm(2, rngs=nnx().Rngs(0)), "changes its mean"),
        (lambda: nnx().Dropout(0.5, rngs=nnx().Rngs(0)), "changes its rngs"),
        (lambda: nn.Sequential([nn.Dense(1), jnp.ravel]), r"must give \(batch, width\)"),
        (lambda: nn.Dense, "must be a Flax module"),
        (lambda: "mlp", "must be a Flax module"),
    ],
)
def test_a_torso_that_would_not_train_is_refused(torso, message):
    with pytest.raises(ValueError, match=f"the critic torso {message}"):
        ja.ppo(ENV, critic=torso())


def test_settings_that_no_network_uses_are_named(caplog):
    ja.ppo(ENV, ja.PPOConfig(hidden=(8,)), actor=nn.Dense(2))
    ja.ppo(ENV, actor=nn.Dense(2), critic=nn.Dense(2))
    assert not caplog.text
    ja.sac(
        ENV, ja.SACConfig(layer_norm=True, buffer_size=64), actor=nn.Dense(2), critic=nn.Dense(2)
    )
    assert "only the default torsos use layer_norm" in caplog.text


@pytest.mark.parametrize(
    ("place", "wrong", "message"),
    [
        (0, jnp.zeros(2), "changed its state's shapes"),
        (1, jnp.zeros(1), r"observation .* shape \(2,\), got \(1,\)"),
        (1, {"x": jnp.zeros(2)}, r"observation .* shape \(2,\)"),
        (2, jnp.zeros(1), "`reward`"),
        (3, jnp.zeros(1, bool), "`terminated`"),
        (4, {"success": jnp.zeros(1)}, "`success`"),
        (4, None, "info dict"),
    ],
)
def test_a_task_with_a_wrong_shape_is_refused(place, wrong, message):
    class Wrong(Push):
        def step(self, *args):
            return [wrong if i == place else x for i, x in enumerate(super().step(*args))]

    env = ja.Batched(Wrong(), 4, 3)
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: env.step(env.reset(KEY)[0], jnp.zeros((4, 1))))


def test_a_config_takes_plain_fields():
    class Mine(ja.PPOConfig):
        weight: float = 1
        terms: int = 2
        label: str = "a"
        epochs: int = 3

    config = Mine(label="b")
    config.check()
    assert len(jax.tree.leaves(config)) == len(jax.tree.leaves(ja.PPOConfig())) + 1
    assert shapes(ja.ppo(ENV, config))[0].config.terms == 2
    for wrong in ({"epochs": 0}, {"terms": 0.5}, {"weight": "x"}):
        with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
            Mine(**wrong).check()


@pytest.mark.parametrize("name", CONFIGS)
def test_every_absurd_size_is_refused_by_name(name):
    factory, config_class = algorithm(name)
    for field, default in vars(config_class()).items():
        if type(default) in (int, tuple):
            config = config_class(**{field: 3 * 10**9 if type(default) is int else (10**18,)})
            with pytest.raises(ValueError, match=f"^{field} must be"):
                factory(ENV, config)


def test_networks_too_large_for_memory_are_refused_before_compiling():
    with pytest.raises(MemoryError, match="one run needs"):
        ja.train(ja.ppo(ENV, ja.PPOConfig(hidden=(10**6, 10**6))), 1)


def test_auto_precision_is_stored_resolved(monkeypatch, tmp_path):
    def agent(has_bfloat16, **fields):
        monkeypatch.setattr(products, "_cpu_has_bfloat16", lambda: has_bfloat16)
        monkeypatch.setattr(products, "on_cpu", lambda: True)
        built = ja.ppo(ENV, ja.PPOConfig(**TINY, hidden=(128, 128), **fields))
        return dataclasses.replace(built, step=lambda s: (s, {"episodes": jnp.int32(0)}))

    first = agent(True)
    assert (first.config.precision, ja.ppo(ENV).config.precision) == ("mixed", "float32")
    jax.eval_shape(lambda: first.init(KEY, config=first.config.replace(precision="auto")))
    ja.train(first, 1, out=tmp_path, progress=False)
    with pytest.raises(ValueError, match="its precision is mixed, not float32"):
        ja.train(agent(False), 1, out=tmp_path, resume=True)
    assert agent(False, precision="mixed").config == first.config

"""The cases of PPO and recurrent PPO: the same networks, batch sizes and updates for everyone."""

import math
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.algorithms import contest
from benchmarks.algorithms.contest import Case, Contestant


class Settings(NamedTuple):
    env: str  # in both gymnax and Gymnasium
    num_envs: int
    rollout_steps: int
    minibatches: int
    epochs: int
    width: int = 64  # of two tanh layers, in the actor and in the critic
    memory: int = 0  # of an LSTM before them
    seeds: int = 1

    @property
    def rows(self) -> int:
        return self.num_envs * self.rollout_steps


A = Settings("Pendulum-v1", 1, 2048, 32, 10)
B = Settings("Pendulum-v1", 64, 64, 8, 4)
# No size of these is a power of two.
ODD = Settings("Acrobot-v1", 24, 50, 4, 5, width=96)
WIDE = Settings("MountainCarContinuous-v0", 100, 30, 3, 3, width=200)


def our_agent(settings: Settings, sharded: bool = False, **fields: Any) -> Any:
    from jaxrl_algorithms.wrappers.sharded import Sharded
    from jaxrl_assist.algorithms import algorithm
    from jaxrl_assist.environments.registry import make

    factory, config = algorithm("recurrent-ppo" if settings.memory else "ppo")
    if settings.memory:
        fields |= {"memory_size": settings.memory, "sequence_length": settings.rollout_steps}
    fields |= {name: getattr(settings, name) for name in ("rollout_steps", "minibatches", "epochs")}
    env = make(f"gymnax/{settings.env}", settings.num_envs)
    return factory(Sharded(env) if sharded else env, config(hidden=(settings.width,) * 2, **fields))


def rejax_agent(settings: Settings, steps: int, **fields: Any) -> Any:
    import rejax

    return rejax.PPO.create(
        env=settings.env,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (settings.width,) * 2},
        num_envs=settings.num_envs,
        num_steps=settings.rollout_steps,
        num_minibatches=settings.minibatches,
        num_epochs=settings.epochs,
        total_timesteps=steps,
        max_grad_norm=0.5,
        ent_coef=0.0,
        normalize_observations=True,
        normalize_rewards=True,
        **fields,
    )


def _ours(settings: Settings, precision: str = "auto") -> Contestant:
    return contest.enter_ours(our_agent(settings, precision=precision), settings.seeds)


def _sharded(settings: Settings, precision: str) -> Contestant:
    """The environments over the accelerators, or else over a host device for each core."""
    import jax

    from jaxrl_algorithms.resources import cores

    jax.config.update("jax_num_cpu_devices", math.gcd(cores(), settings.num_envs))
    return contest.enter_ours(our_agent(settings, sharded=True, precision=precision))


def _extra_loss(precision: str) -> Contestant:
    """The variant that examples/extra_loss.py defines, at the settings of `ppo-b`."""
    source = (Path(__file__).parents[2] / "examples/extra_loss.py").read_text()
    names: dict[str, Any] = {}
    exec(source[: source.index("env = ")], names)
    stock = our_agent(B, precision=precision)
    config = names["GentleConfig"](**vars(stock.config), effort_weight=0.1)
    return contest.enter_ours(names["GentlePPO"](stock.env, config).agent("gentle-ppo"))


def _rejax(settings: Settings, threads: bool) -> Contestant:
    import jax

    iterations = 4 if settings.seeds > 1 and jax.default_backend() == "cpu" else 16
    agent = rejax_agent(settings, iterations * settings.rows)
    return contest.enter_rejax(agent, settings.seeds, threads)


def _stable_baselines(package: str, settings: Settings) -> Contestant:
    import importlib

    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    library = importlib.import_module(package.replace("-", "_"))
    networks: dict[str, Any] = {"net_arch": [settings.width] * 2}
    if settings.memory:
        build = partial(library.RecurrentPPO, "MlpLstmPolicy")
        networks["lstm_hidden_size"] = settings.memory
    else:
        build = partial(library.PPO, "MlpPolicy")
    model = build(
        VecNormalize(make_vec_env(settings.env, settings.num_envs, seed=0)),
        n_steps=settings.rollout_steps,
        batch_size=settings.rows // settings.minibatches,
        n_epochs=settings.epochs,
        policy_kwargs=networks,
    )
    return contest.enter_stable_baselines(model, settings.rows)


def _case(name: str, settings: Settings, *names: str) -> Case:
    rejax = {"rejax": False, "rejax on threads": True}
    peers = {
        x: partial(_rejax, settings, rejax[x])
        if x in rejax
        else partial(_stable_baselines, x, settings)
        for x in names
    }
    return Case(name, partial(_ours, settings), peers)


# Simulating is most of the work.
SIMULATING = Settings("Acrobot-v1", 2048, 16, 4, 1, width=32)

# Nothing is tuned on the held-out cases.
CASES = [
    _case("ppo-a", A, "rejax", "sbx", "stable-baselines3"),
    _case("ppo-b", B, "rejax", "sbx", "stable-baselines3"),
    _case("ppo-16-seeds", B._replace(seeds=16), "rejax", "rejax on threads"),
    _case("ppo-odd", ODD, "rejax"),
    _case("ppo-wide", WIDE, "rejax"),
    _case("ppo-held-out", Settings("CartPole-v1", 40, 90, 6, 5, width=144), "rejax"),
    Case(
        "ppo-sharded",
        partial(_sharded, SIMULATING),
        {"jaxrl-assist unsharded": partial(_ours, SIMULATING)},
    ),
    Case("example-extra-loss", _extra_loss, {"jaxrl-assist stock": partial(_ours, B)}),
    _case("recurrent-ppo", B._replace(memory=64), "sb3-contrib"),
    _case("recurrent-ppo-odd", ODD._replace(width=48, memory=40), "sb3-contrib"),
    _case("gpu-ppo-4096-envs", Settings("Pendulum-v1", 4096, 32, 8, 4, width=256), "rejax"),
    _case("gpu-ppo-odd", Settings("Acrobot-v1", 3000, 50, 10, 3, width=200), "rejax"),
    _case("gpu-ppo-256-seeds", B._replace(seeds=256), "rejax"),
]

"""The cases of PPO and recurrent PPO: the same networks, batch sizes and updates for everyone."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import Any, NamedTuple

from benchmarks.algorithms.contest import Case, Timing, time_ours, time_rejax, time_stable_baselines


class Settings(NamedTuple):
    env: str  # in both gymnax and Gymnasium
    num_envs: int
    rollout_steps: int
    minibatches: int
    epochs: int
    width: int = 64  # of two tanh layers, in the actor and in the critic
    memory: int = 0  # of an LSTM before them

    @property
    def rows(self) -> int:
        return self.num_envs * self.rollout_steps


A = Settings("Pendulum-v1", 1, 2048, 32, 10)
B = Settings("Pendulum-v1", 64, 64, 8, 4)
# No size of these is a power of two.
ODD = Settings("Acrobot-v1", 24, 50, 4, 5, width=96)
WIDE = Settings("MountainCarContinuous-v0", 100, 30, 3, 3, width=200)


def our_agent(settings: Settings, **fields: Any) -> Any:
    from jaxrl_assist.environments import make
    from jaxrl_assist.registry import algorithm

    factory, config = algorithm("recurrent-ppo" if settings.memory else "ppo")
    if settings.memory:
        fields |= {"memory_size": settings.memory, "sequence_length": settings.rollout_steps}
    fields |= {name: getattr(settings, name) for name in ("rollout_steps", "minibatches", "epochs")}
    env = make(f"gymnax/{settings.env}", settings.num_envs)
    return factory(env, config(hidden=(settings.width,) * 2, **fields))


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


def _ours(settings: Settings, seeds: int, seconds: float) -> Timing:
    return time_ours(our_agent(settings), seconds, seeds)


def _rejax(settings: Settings, seeds: int, threads: bool, seconds: float) -> Timing:
    iterations = max(8, 200_000 // (seeds * settings.rows))
    return time_rejax(rejax_agent(settings, iterations * settings.rows), seconds, seeds, threads)


def _stable_baselines(package: str, settings: Settings, seconds: float) -> Timing:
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
    return time_stable_baselines(model, seconds, settings.rows)


def _command(times: int, seconds: float) -> Timing:
    """The last of `times` short `jaxrl-assist train` commands that share a new cache."""
    command = [sys.executable, "-m", "jaxrl_assist", "train", "ppo", "gymnax/CartPole-v1", "--json"]
    with tempfile.TemporaryDirectory() as home:
        for turn in range(times):
            began = time.perf_counter()
            done = subprocess.run(
                [*command, "--out", f"{home}/{turn}"],
                env=os.environ | {"XDG_CACHE_HOME": home},
                stdout=subprocess.PIPE,
                check=True,
            )
            elapsed = time.perf_counter() - began
    result = json.loads(done.stdout)
    return Timing(result["steps"] / elapsed, result["compile_seconds"])


def _case(name: str, settings: Settings, *packages: str, seeds: int = 1) -> Case:
    peers = {package: partial(_stable_baselines, package, settings) for package in packages}
    if seeds > 1:
        peers["rejax on threads"] = partial(_rejax, settings, seeds, True)
    if not settings.memory:
        peers = {"rejax": partial(_rejax, settings, seeds, False)} | peers
    return Case(name, partial(_ours, settings, seeds), peers)


CASES = [
    _case("ppo-a", A, "sbx", "stable-baselines3"),
    _case("ppo-b", B, "sbx", "stable-baselines3"),
    _case("ppo-16-seeds", B, seeds=16),
    _case("ppo-odd", ODD),
    _case("ppo-wide", WIDE),
    _case("recurrent-ppo", B._replace(memory=64), "sb3-contrib"),
    _case("recurrent-ppo-odd", ODD._replace(width=48, memory=40), "sb3-contrib"),
    Case("repeated-command", partial(_command, 2), {"jaxrl-assist cold": partial(_command, 1)}),
]

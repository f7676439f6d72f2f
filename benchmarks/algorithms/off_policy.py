"""The cases of DQN, DDPG, TD3 and SAC.

Everyone has the same networks and batch size, and one update for each step of all environments.
rejax sorts its whole buffer to draw a batch, so "rejax" has the buffer that suits it best, one
batch long, and "rejax same buffer" has ours.
"""

import dataclasses
import math
from functools import partial
from typing import Any, NamedTuple

from benchmarks.algorithms import contest
from benchmarks.algorithms.contest import Case, Contestant

# Our settings under rejax's names. Its noise is in Pendulum's units, which are twice ours.
REJAX = {
    "dqn": {"ddqn": False, "target_update_freq": 250, "polyak": 0.0, "exploration_fraction": 1.0},
    "td3": {"polyak": 0.995, "exploration_noise": 0.2, "target_noise": 0.4, "target_noise_clip": 1},
    "sac": {"polyak": 0.995},
}


class Settings(NamedTuple):
    algorithm: str
    env: str = "Pendulum-v1"  # in gymnax, and for SBX and Stable-Baselines3 in Gymnasium too
    hidden: tuple[int, ...] = (256, 256)  # ReLU layers
    batch_size: int = 256
    buffer_size: int = 100_000
    num_envs: int = 1
    seeds: int = 1


def our_agent(settings: Settings, **fields: Any) -> Any:
    from jaxrl_assist.algorithms import algorithm
    from jaxrl_assist.environments.registry import make

    factory, config = algorithm(settings.algorithm)
    fields |= {k: getattr(settings, k) for k in ("hidden", "batch_size", "buffer_size")}
    fields["updates_per_step"] = 1 / settings.num_envs
    if settings.algorithm == "dqn":
        fields |= {"double": False, "loss": "mse"}
    return factory(make(f"gymnax/{settings.env}", settings.num_envs), config(**fields))


def rejax_agent(settings: Settings, **fields: Any) -> Any:
    import flax.linen as nn
    import rejax

    agent = getattr(rejax, settings.algorithm.upper()).create(
        env=settings.env,
        num_envs=settings.num_envs,
        buffer_size=settings.buffer_size,
        batch_size=settings.batch_size,
        **REJAX[settings.algorithm] | fields,
    )
    # Its factories fix the widths at 64.
    shape = {"hidden_layer_sizes": settings.hidden, "activation": nn.relu}
    networks = ["agent"] if settings.algorithm == "dqn" else ["actor", "critic"]
    return agent.replace(**{name: getattr(agent, name).clone(**shape) for name in networks})


def _ours(settings: Settings, precision: str = "auto") -> Contestant:
    agent = our_agent(settings, learning_starts=0, precision=precision)

    def init(*args: Any) -> Any:
        """The buffer counts as full, so that batches come from all of it, as late in a run."""
        state = agent.init(*args)
        size = state.replay.size + settings.buffer_size
        return state._replace(replay=state.replay._replace(size=size))

    return contest.enter_ours(dataclasses.replace(agent, init=init), settings.seeds)


def _rejax(settings: Settings) -> Contestant:
    import jax

    work = settings.seeds * settings.batch_size * math.prod(settings.hidden)
    # Enough for a call to last some tenths of a second.
    updates = min(max(2_700_000_000 // work, 8), 8000) if jax.default_backend() == "cpu" else 1000
    agent = rejax_agent(settings, total_timesteps=updates * settings.num_envs, fill_buffer=0)
    return contest.enter_rejax(agent, settings.seeds)


def _stable_baselines(package: str, settings: Settings) -> Contestant:
    import importlib

    library = importlib.import_module(package.replace("-", "_"))
    model = getattr(library, settings.algorithm.upper())(
        "MlpPolicy",
        settings.env,
        buffer_size=settings.buffer_size,
        batch_size=settings.batch_size,
        learning_starts=0,
        train_freq=1,
        policy_kwargs={"net_arch": list(settings.hidden)},
    )
    return contest.enter_stable_baselines(model, chunk=40)


def _case(name: str, settings: Settings, *names: str) -> Case:
    peers = {
        "rejax": partial(_rejax, settings._replace(buffer_size=settings.batch_size)),
        "rejax same buffer": partial(_rejax, settings),
        "jaxrl-assist small buffer": partial(_ours, settings._replace(buffer_size=1000)),
        "sbx": partial(_stable_baselines, "sbx", settings),
        "stable-baselines3": partial(_stable_baselines, "stable-baselines3", settings),
    }
    return Case(name, partial(_ours, settings), {peer: peers[peer] for peer in names})


DQN = Settings("dqn", "CartPole-v1", (64, 64), 32, buffer_size=1000)
# No size of these is a power of two.
ODD: Any = {"env": "MountainCarContinuous-v0", "hidden": (400, 300), "batch_size": 200}
MANY: Any = {"num_envs": 1024, "batch_size": 4096, "buffer_size": 1_000_000}

CASES = [
    _case("dqn", DQN, "rejax", "rejax same buffer", "stable-baselines3"),
    _case("dqn-1m", DQN._replace(buffer_size=1_000_000), "rejax", "jaxrl-assist small buffer"),
    _case("dqn-odd", Settings("dqn", "Acrobot-v1", (120, 84), 50), "rejax"),
    _case("dqn-held-out", Settings("dqn", "MountainCar-v0", (48, 40), 24, 300_000), "rejax"),
    _case("ddpg", Settings("ddpg"), "sbx", "stable-baselines3"),
    _case("ddpg-odd", Settings("ddpg", **ODD), "sbx"),
    _case("td3", Settings("td3"), "rejax", "rejax same buffer", "sbx", "stable-baselines3"),
    _case("td3-odd", Settings("td3", **ODD), "rejax", "sbx"),
    _case("td3-held-out", Settings("td3", "Reacher-misc", (320, 180), 150), "rejax"),
    _case("sac", Settings("sac"), "rejax", "rejax same buffer", "sbx", "stable-baselines3"),
    _case("sac-odd", Settings("sac", **ODD), "rejax", "sbx"),
    _case("gpu-dqn-1024-envs", Settings("dqn", "CartPole-v1", **MANY), "rejax"),
    _case("gpu-dqn-256-seeds", DQN._replace(buffer_size=50_000, seeds=256), "rejax"),
    _case("gpu-sac-1024-envs", Settings("sac", **MANY), "rejax", "rejax same buffer"),
    _case("gpu-td3-32-seeds", Settings("td3", seeds=32), "rejax"),
]

"""The cases of DQN, DDPG, TD3 and SAC.

Everyone has one environment, one update a step, and the same networks and batch size. rejax sorts
its whole buffer to draw a batch, so "rejax" has the buffer that suits it best, one batch long,
and "rejax same buffer" has ours.
"""

import dataclasses
from functools import partial
from typing import Any, NamedTuple

from benchmarks.algorithms.contest import Case, Timing, time_ours, time_rejax, time_stable_baselines

# Our settings under rejax's names. Its noise is in Pendulum's units, which are twice ours.
REJAX = {
    "dqn": {"ddqn": False, "target_update_freq": 250, "polyak": 0.0, "exploration_fraction": 1.0},
    "td3": {"polyak": 0.995, "exploration_noise": 0.2, "target_noise": 0.4, "target_noise_clip": 1},
    "sac": {"polyak": 0.995},
}


class Settings(NamedTuple):
    algorithm: str
    env: str = "Pendulum-v1"  # in both gymnax and Gymnasium
    hidden: tuple[int, ...] = (256, 256)  # ReLU layers
    batch_size: int = 256
    buffer_size: int = 100_000
    precision: str = "auto"  # ours; the peers have only float32


def our_agent(settings: Settings, **fields: Any) -> Any:
    from jaxrl_assist.environments import make
    from jaxrl_assist.registry import algorithm

    factory, config = algorithm(settings.algorithm)
    fields |= {
        k: getattr(settings, k) for k in ("hidden", "batch_size", "buffer_size", "precision")
    }
    if settings.algorithm == "dqn":
        fields |= {"double": False, "loss": "mse"}
    return factory(make(f"gymnax/{settings.env}", 1), config(**fields))


def rejax_agent(settings: Settings, **fields: Any) -> Any:
    import flax.linen as nn
    import rejax

    agent = getattr(rejax, settings.algorithm.upper()).create(
        env=settings.env,
        num_envs=1,
        buffer_size=settings.buffer_size,
        batch_size=settings.batch_size,
        **REJAX[settings.algorithm] | fields,
    )
    # Its factories fix the widths at 64.
    shape = {"hidden_layer_sizes": settings.hidden, "activation": nn.relu}
    networks = ["agent"] if settings.algorithm == "dqn" else ["actor", "critic"]
    return agent.replace(**{name: getattr(agent, name).clone(**shape) for name in networks})


def _ours(settings: Settings, seconds: float) -> Timing:
    agent = our_agent(settings, learning_starts=0)

    def init(*args: Any) -> Any:
        """The buffer counts as full, so that batches come from all of it, as late in a run."""
        state = agent.init(*args)
        size = state.replay.size + settings.buffer_size
        return state._replace(replay=state.replay._replace(size=size))

    return time_ours(dataclasses.replace(agent, init=init), seconds)


def _rejax(settings: Settings, seconds: float) -> Timing:
    steps = 15_000 if settings.algorithm == "dqn" else 400
    return time_rejax(rejax_agent(settings, total_timesteps=steps, fill_buffer=0), seconds)


def _stable_baselines(package: str, settings: Settings, seconds: float) -> Timing:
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
    return time_stable_baselines(model, seconds, chunk=100)


def _case(name: str, settings: Settings, *names: str) -> Case:
    peers = {
        "rejax": partial(_rejax, settings._replace(buffer_size=settings.batch_size)),
        "rejax same buffer": partial(_rejax, settings),
        "sbx": partial(_stable_baselines, "sbx", settings),
        "stable-baselines3": partial(_stable_baselines, "stable-baselines3", settings),
    }
    return Case(name, partial(_ours, settings), {peer: peers[peer] for peer in names})


DQN = Settings("dqn", "CartPole-v1", (64, 64), 32, buffer_size=1000)
# No size of these is a power of two.
ODD = {"env": "MountainCarContinuous-v0", "hidden": (400, 300), "batch_size": 200}

CASES = [
    _case("dqn", DQN, "rejax", "rejax same buffer", "stable-baselines3"),
    _case("dqn-1m", DQN._replace(buffer_size=1_000_000), "rejax"),
    _case("dqn-odd", Settings("dqn", "Acrobot-v1", (120, 84), 50), "rejax"),
    _case("ddpg", Settings("ddpg"), "sbx", "stable-baselines3"),
    _case("ddpg-odd", Settings("ddpg", **ODD), "sbx"),
    _case("td3", Settings("td3"), "rejax", "rejax same buffer", "sbx", "stable-baselines3"),
    _case("td3-float32", Settings("td3", precision="float32"), "rejax"),
    _case("td3-odd", Settings("td3", **ODD), "rejax", "sbx"),
    _case("sac", Settings("sac"), "rejax", "rejax same buffer", "sbx", "stable-baselines3"),
    _case("sac-odd", Settings("sac", **ODD), "rejax", "sbx"),
]

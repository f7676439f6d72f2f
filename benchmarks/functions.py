"""Public functions, each in a fresh process, at a usual size and at ten times that.

The first call is cold: it traces and compiles. The second is warm. Imports are not timed.
"""

import argparse
import resource
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jaxrl_assist as ja
from benchmarks.choice import add_patterns, choose
from benchmarks.sizes import Cost, at_two_sizes, write_force_log
from benchmarks.timing import fresh_processes, timed

Call = Callable[[], Any]
POLICY = "pretrained/FeedingBaxter"


def _agent(name: str = "ppo", num_envs: int = 16, **fields: Any) -> Any:
    config = ja.preset(name, "gymnax/Pendulum-v1").config.replace(**fields)
    return getattr(ja, name)(ja.make("gymnax/Pendulum-v1", num_envs), config)


def _train(agent: Any, steps: int, **options: Any) -> Call:
    return lambda: ja.train(agent, steps, progress=False, **options).states


def _evaluate(episodes: int, folder: Path) -> Call:
    policy = ja.train(agent := _agent(), 1, progress=False).policy()
    return partial(ja.evaluate, policy, agent.env, episodes)


def _act(choose_policy: Callable[[Any], Any], rows: int) -> Call:
    import numpy as np

    return partial(choose_policy(ja.load_policy(POLICY)), np.ones((rows, 25), np.float32))


def _export(width: int, folder: Path) -> Call:
    policy = ja.train(_agent(hidden=(width, width)), 1, progress=False).policy()
    return lambda: ja.load_policy(ja.export_policy(policy, tempfile.mkdtemp(dir=folder)))


def _plot(iterations: int, folder: Path) -> Call:
    agent = _agent(num_envs=1, rollout_steps=200, epochs=1)
    _train(agent, 200 * iterations, seeds=4, out=folder / "run")()
    return partial(ja.plot, folder / "run", folder / "curve.png")


def _native(num_envs: int, folder: Path) -> Call:
    """One whole episode of each environment, the start states included."""
    import jax

    env = ja.make("native/FeedingBaxter", num_envs)
    action = jax.numpy.zeros((num_envs, 7))

    def episode(key: Any) -> Any:
        def step(state: Any, _: None) -> Any:
            state, result = env.step(state, action)
            return state, result.reward

        return jax.lax.scan(step, env.reset(key)[0], length=200)[1]

    return partial(jax.jit(episode), jax.random.key(0))


def _bridge(num_envs: int, folder: Path) -> Call:
    def start_and_stop() -> None:
        with ja.make("gymnasium/CartPole-v1", num_envs):
            pass

    return start_and_stop


def _sweep(seeds: int, folder: Path) -> Call:
    search = ("ppo", "gymnax/Pendulum-v1", {"learning_rate": [3e-4, 1e-3]})
    return partial(ja.sweep, *search, seeds=seeds, steps=20_000, progress=False)


def _tabular(solve: Callable[[Any], Any], states: int) -> Call:
    return partial(solve, ja.drinking.DrinkingModel(levels=states // 3, discount=0.9).mdp())


def _learn(mdp: Any) -> Any:
    import jax

    return ja.tabular.q_learning(mdp, jax.random.key(0))


def _score(mdp: Any) -> Any:
    return ja.tabular.score_policy(mdp, ja.drinking.intent_policy(len(mdp.start) // 3))


def _from_matrices(states: int, folder: Path) -> Call:
    import numpy as np
    from scipy import sparse

    rows = np.arange(states)
    moves = [sparse.csr_matrix((np.ones(states), (rows, (rows + a) % states))) for a in range(4)]
    return partial(ja.tabular.from_matrices, moves, np.ones((states, 4)), 0.9)


def _read(samples: int, folder: Path) -> Call:
    return partial(ja.drinking.read_force_log, write_force_log(folder / "log.csv", samples))


def _replay(samples: int, folder: Path) -> Call:
    log, policy = _read(samples, folder)(), ja.drinking.intent_policy()
    return lambda: ja.drinking.replay(log, ja.drinking.PolicyController(policy))


# The usual size, and a function of a size and an empty folder that returns the call to time.
CASES: dict[str, tuple[int, Callable[[int, Path], Call]]] = {
    "train-steps": (100_000, lambda n, _: _train(_agent(), n)),
    "train-seeds": (2, lambda n, _: _train(_agent(), 50_000, seeds=n)),
    "train-envs": (16, lambda n, _: _train(_agent(num_envs=n), 200_000)),
    "train-replay": (1_000_000, lambda n, _: _train(_agent("td3", buffer_size=n), 5000)),
    "evaluate-episodes": (100, _evaluate),
    "native-envs": (128, _native),
    "bridge-envs": (16, _bridge),
    "sweep-seeds": (2, _sweep),
    "policy-rows": (1000, lambda n, _: _act(lambda policy: policy, n)),
    "numpy-policy-rows": (1000, lambda n, _: _act(lambda policy: policy.numpy, n)),
    "export-width": (64, _export),
    "ensemble-members": (10, lambda n, _: partial(ja.ensemble, [POLICY] * n)),
    "plot-rows": (100, _plot),
    "from-matrices-states": (30_000, _from_matrices),
    "value-iteration-states": (30_000, lambda n, _: _tabular(ja.tabular.value_iteration, n)),
    "policy-iteration-states": (30_000, lambda n, _: _tabular(ja.tabular.policy_iteration, n)),
    "score-policy-states": (30_000, lambda n, _: _tabular(_score, n)),
    "q-learning-states": (300, lambda n, _: _tabular(_learn, n)),
    "read-force-log-samples": (30_000, _read),
    "replay-samples": (30_000, _replay),
}


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_patterns(parser, "--cases", CASES)


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    names = choose("case", CASES, args.cases)
    return [at_two_sizes(name, CASES[name][0], partial(_cost, name)) for name in names]


def _cost(name: str, size: int) -> Cost:
    with fresh_processes(1) as process:
        return process.submit(_measure, name, size).result()


def _measure(name: str, size: int) -> Cost:
    import jax

    with tempfile.TemporaryDirectory() as folder:
        call = CASES[name][1](size, Path(folder))
        cold, warm = (timed(lambda: jax.block_until_ready(call()))[0] for _ in range(2))
    return Cost(cold, warm, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)

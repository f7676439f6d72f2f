"""The five solvers on the drinking model, over many seeds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl_algorithms.tabular import LEARNERS, PLANNERS, FiniteMDP, TabularConfig
from jaxrl_algorithms.tuning import parallel
from jaxrl_assist import blocks
from jaxrl_assist.drinking import presets, rules
from jaxrl_assist.drinking.dqn_solver import train_dqn
from jaxrl_assist.drinking.model import DrinkingModel

MAX_LEARNED_LEVELS = 1000
CURVE_SEEDS = 1000
CURVES = ("curve_episodes", "returns", "variation")


class Runs(NamedTuple):
    """K runs of one solver. Curves are NaN after a run stops, and kept for about 1,000 runs."""

    policy: np.ndarray  # (K, S), with the user's intent in terminal states
    episodes: np.ndarray  # (K,) until the stop; a planner's iterations
    converged: np.ndarray  # (K,) whether the stopping rule fired
    steps: np.ndarray | None = None  # (K,) of the emulator
    curve_episodes: np.ndarray | None = None  # (runs, points) episodes so far
    returns: np.ndarray | None = None  # (runs, points)
    variation: np.ndarray | None = None  # (runs, points) the largest update, or DQN's loss


def solve(
    model: DrinkingModel | None = None,
    solver: str = "value-iteration",
    *,
    settings: str = "default",
    seed: int = 0,
) -> np.ndarray:
    """Find a policy for the controller.

    Args:
        model: the paper's by default.
        solver: "value-iteration", "policy-iteration", "q-learning", "sarsa" or "dqn".
        settings: "default" or "paper". The two planners have the paper's settings in both.
        seed: a learner's seed. The planners are deterministic, so every seed gives one policy.

    Returns:
        (3 x levels,) integers, an action for each state.

    Raises:
        ValueError: if the policy that was found goes against the user's intent.
    """
    policy = run_solver(model or DrinkingModel(), solver, settings=settings, seed=seed).policy[0]
    rules.check_intent(policy, f"the policy from {solver}")
    return policy


def run_solver(
    model: DrinkingModel, solver: str, *, seeds: int = 1, seed: int = 0, settings: str = "default"
) -> Runs:
    """Train `seeds` runs from `seed` on. A planner is deterministic, so it runs once."""
    check_request(model, solver, seeds, seed)
    mdp = presets.training_mdp(model, settings)
    if solver in PLANNERS:
        _, policy, iterations, converged = (np.array([x]) for x in PLANNERS[solver](mdp))
        return Runs(model.complete(policy), iterations, converged)

    config: Any
    if solver == "dqn":
        # With networks this small the cost is in launching operations, which `vmap` shares.
        on_one_cpu = parallel.on_one_cpu()
        compiled = blocks.over_runs(_seeded, train_dqn, lockstep=on_one_cpu)
        config, most = presets.dqn_preset(model, settings), 32 if on_one_cpu else 1024
    else:
        compiled = blocks.over_runs(_tabular, LEARNERS[solver])
        config, most = presets.tabular_preset(model, settings), 1024
    shared = jax.device_put((mdp, config))

    def call(numbers: np.ndarray) -> dict[str, np.ndarray]:
        result = jax.device_get(compiled(shared, numbers))
        dropped = {name: result[name][:0].copy() for name in CURVES}
        return result if numbers[0] - seed < CURVE_SEEDS else result | dropped

    numbers = blocks.seed_numbers(seed, seeds)
    runs = Runs(**blocks.in_blocks(call, numbers, blocks.plan(seeds, most)))
    return runs._replace(policy=model.complete(runs.policy))


def check_request(model: DrinkingModel, solver: str, seeds: int, seed: int) -> None:
    """Raise a ValueError if `run_solver` cannot do this."""
    model.check()
    if solver not in rules.SOLVERS:
        raise ValueError(f"no solver is named {solver!r}: choose from {', '.join(rules.SOLVERS)}")
    blocks.seed_numbers(seed, seeds)
    if solver not in PLANNERS and model.levels > MAX_LEARNED_LEVELS:
        raise ValueError(f"{solver} takes up to {MAX_LEARNED_LEVELS:,} levels: use value-iteration")


def _seeded(train: Callable[..., Any], shared: tuple[FiniteMDP, Any], seed: Array) -> Any:
    return train(shared[0], jax.random.key(seed), shared[1])


def _tabular(
    learner: Callable[..., Any], shared: tuple[FiniteMDP, TabularConfig], seed: Array
) -> dict[str, Array]:
    result = _seeded(learner, shared, seed)._asdict()
    del result["q"]
    number = jnp.arange(1, shared[1].episodes + 1)
    return result | {"curve_episodes": jnp.where(number <= result["episodes"], number, jnp.nan)}

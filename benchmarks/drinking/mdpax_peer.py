"""Run by mdpax's interpreter with an .npz file and 32 or 64. Prints its timings as JSON."""

import json
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from mdpax.core.problem import Problem
from mdpax.solvers.value_iteration import ValueIteration

from benchmarks.timing import timed


class Tables(Problem):
    name = "tables"

    def __init__(self, successors: Any, probabilities: Any, rewards: Any) -> None:
        self.successors = jnp.asarray(successors)
        self.probabilities = jnp.asarray(probabilities, float)
        self.rewards = jnp.asarray(rewards[..., 0], float)
        super().__init__()

    def _construct_state_space(self) -> jax.Array:
        return jnp.arange(self.successors.shape[0], dtype=jnp.int32)

    def _construct_action_space(self) -> jax.Array:
        return jnp.arange(self.successors.shape[1], dtype=jnp.int32)

    def _construct_random_event_space(self) -> jax.Array:
        return jnp.arange(self.successors.shape[2], dtype=jnp.int32)

    def state_to_index(self, state: jax.Array) -> jax.Array:
        return state[0]

    def random_event_probability(self, state: Any, action: Any, event: Any) -> jax.Array:
        return self.probabilities[state[0], action[0], event[0]]

    def transition(self, state: Any, action: Any, event: Any) -> tuple[jax.Array, jax.Array]:
        return self.successors[state[0], action[0], event], self.rewards[state[0], action[0]]


def measure(path: str, bits: str, batch: int) -> dict[str, Any]:
    *tables, discount, epsilon, sweeps = np.load(path).values()
    options = {"gamma": float(discount), "epsilon": float(epsilon), "max_batch_size": batch}

    def solve(solver: Any) -> np.ndarray:
        solver.values, solver.iteration = jnp.zeros_like(solver.values), 0
        return np.asarray(solver.solve(max_iterations=int(sweeps)).policy)

    building, solver = timed(
        lambda: ValueIteration(
            Tables(*tables), jax_double_precision=bits == "64", verbose=0, **options
        )
    )
    first, _ = timed(lambda: solve(solver))
    seconds, policy = timed(lambda: solve(solver), 3)
    return {
        "seconds": seconds,
        "cold": building + first,
        "policy": policy.ravel().tolist(),
        "sweeps": solver.iteration,
        "settings": f"float{bits}, batches of {batch:,}",
    }


if __name__ == "__main__":
    path, bits = sys.argv[1:]
    jax.config.update("jax_enable_x64", bits == "64")
    jax.devices()  # starting the runtime is on neither side's clock
    default, whole = (measure(path, bits, batch) for batch in (1024, 2**20))
    print(json.dumps(min(default, whole, key=lambda r: r["seconds"]) | {"cold": default["cold"]}))

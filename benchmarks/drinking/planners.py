"""Value iteration against pymdptoolbox and mdpax, on random sparse MDPs.

All three stop by the span rule at the same epsilon, and mdpax never sweeps more often than we do.
Each is timed from arrays in its own format to a policy. We compute in float32, pymdptoolbox in
float64, and mdpax in whichever is faster.
"""

import contextlib
import json
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from scipy import sparse

from benchmarks.timing import timed
from jaxrl_algorithms.resources import free_host_bytes
from jaxrl_algorithms.tabular import FiniteMDP, value_iteration
from jaxrl_bridges.extras import require

DISCOUNT, EPSILON = 0.95, 1e-3
THRESHOLD = EPSILON * (1 - DISCOUNT) / DISCOUNT  # what both peers make of epsilon
ACTIONS, OUTCOMES, SMALL_STATES = 4, 5, 30

Row = Callable[..., dict[str, Any]]


def many_mdps(count: int, mdpax_python: Path | None) -> list[dict[str, Any]]:
    toolbox, mdps = require("mdptoolbox.mdp", "bench"), _random_mdps(count, SMALL_STATES)
    row, sweeps = _ours(f"value iteration, {count:,} MDPs", jax.jit(jax.vmap(_solve)), mdps)
    each = [jax.tree.map(lambda x, i=i: x[i], mdps) for i in range(count)]
    dense = [(np.array([m.toarray() for m in _matrices(mdp)]), mdp.rewards[..., 0]) for mdp in each]

    def solve_each() -> list[tuple[int, ...]]:
        return [_toolbox(toolbox, *arrays) for arrays in dense]

    seconds, policies = timed(solve_each)
    with _unchecked(toolbox):
        bare, bare_policies = timed(solve_each, 3)
    # mdpax compiles for each problem, so the batch is far quicker as one MDP of separate parts.
    # The span over all parts settles long after each part's own, so `sweeps` is what stops it.
    offsets = SMALL_STATES * np.arange(count, dtype=np.int32).reshape(-1, 1, 1, 1)
    joined = [np.concatenate(x) for x in (mdps.successors + offsets, *mdps[1:3])]
    return [
        row("pymdptoolbox", seconds, seconds, policies),
        row("pymdptoolbox, checks removed", bare, bare, bare_policies),
        _mdpax(row, "mdpax, as one MDP", joined, sweeps, mdpax_python),
    ]


def large_mdp(states: int, mdpax_python: Path | None) -> list[dict[str, Any]]:
    toolbox = require("mdptoolbox.mdp", "bench")
    mdp = jax.tree.map(lambda x: x[0], _random_mdps(1, states))
    row, sweeps = _ours(f"value iteration, {states:,} states", _solve, mdp)
    arrays = _matrices(mdp), mdp.rewards[..., 0]
    # As measured with tracemalloc, its check peaks at 26 bytes for each pair of states.
    if (need := 26 * states**2) > free_host_bytes():
        reason = f"cannot hold it: its input check builds dense arrays of {need / 1e9:,.0f} GB"
        whole = row("pymdptoolbox", note=reason)
    else:
        seconds, policy = timed(lambda: _toolbox(toolbox, *arrays))
        whole = row("pymdptoolbox", seconds, seconds, policy)
    with _unchecked(toolbox):
        seconds, policy = timed(lambda: _toolbox(toolbox, *arrays), 3)
    return [
        whole,
        row("pymdptoolbox, checks removed", seconds, seconds, policy),
        _mdpax(row, "mdpax", mdp[:3], sweeps, mdpax_python),
    ]


def _random_mdps(count: int, states: int) -> FiniteMDP:
    rng, shape = np.random.default_rng(0), (count, states, ACTIONS)
    # Sixty-fourths sum to exactly 1 in any precision, which pymdptoolbox insists on.
    shares = 1 + rng.multinomial(64 - OUTCOMES, rng.dirichlet(np.ones(OUTCOMES), shape))
    return FiniteMDP(
        successors=rng.integers(states, size=shares.shape, dtype=np.int32),
        probabilities=np.float32(shares / 64),
        rewards=rng.random((*shape, 1), np.float32),
        ends=np.zeros((*shape, 1), bool),
        start=np.full((count, states), 1 / states, np.float32),
        discount=np.full(count, DISCOUNT, np.float32),
    )


def _solve(mdp: FiniteMDP) -> tuple[jax.Array, jax.Array]:
    solution = value_iteration(mdp, THRESHOLD, span=True)
    return solution.policy, solution.iterations


def _ours(case: str, solve: Callable[[FiniteMDP], Any], mdp: FiniteMDP) -> tuple[Row, int]:
    """Time `solve`. Returns a function that sets a peer's figures beside it, and most sweeps."""
    our_cold, _ = timed(lambda: jax.device_get(solve(mdp)))
    ours, (policy, sweeps) = timed(lambda: jax.device_get(solve(mdp)), 5)

    def row(peer: str, *figures: Any, note: str = "") -> dict[str, Any]:
        if not figures:
            return {"case": case, "peer": peer, "ratio": None, "note": note}
        seconds, cold, their_policy = figures
        same = np.mean(np.ravel(their_policy) == policy.ravel())
        return {
            "case": case,
            "peer": peer,
            "ratio": seconds / ours,
            "cold_ratio": cold / our_cold,
            "ours": ours,
            "theirs": seconds,
            "unit": "s",
            "note": f"{note}same action in {same:.2%} of states",
        }

    return row, int(sweeps.max())


def _matrices(mdp: FiniteMDP) -> list[sparse.csr_matrix]:
    states = mdp.num_states
    rows = np.repeat(np.arange(states), OUTCOMES)
    return [
        sparse.csr_matrix((chances.ravel(), (rows, columns.ravel())), (states, states), float)
        for chances, columns in zip(
            mdp.probabilities.swapaxes(0, 1), mdp.successors.swapaxes(0, 1), strict=True
        )
    ]


def _toolbox(toolbox: Any, transitions: Any, rewards: np.ndarray) -> tuple[int, ...]:
    with warnings.catch_warnings(action="ignore", category=sparse.SparseEfficiencyWarning):
        solver = toolbox.ValueIteration(transitions, rewards, DISCOUNT, EPSILON)
    solver.run()
    return solver.policy


@contextlib.contextmanager
def _unchecked(toolbox: Any) -> Iterator[None]:
    """pymdptoolbox without its input check and its bound on the sweeps."""
    with (
        mock.patch.object(toolbox._util, "check", lambda *_: None),
        mock.patch.object(toolbox.ValueIteration, "_boundIter", lambda *_: None),
    ):
        yield


def _mdpax(row: Row, peer: str, tables: Any, sweeps: int, python: Path | None) -> dict[str, Any]:
    """mdpax runs in an environment of its own: it switches the whole process to 64 bits."""
    if python is None:
        return row(peer, note="not run: give --mdpax-python, an interpreter that has mdpax")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "mdp.npz"), *tables, DISCOUNT, EPSILON, sweeps)
        for bits in ("32", "64"):
            command: list[Any] = [python.absolute(), "-m", f"{__package__}.mdpax_peer", path, bits]
            done = subprocess.run(command, capture_output=True, cwd=Path(__file__).parents[2])
            if done.returncode:
                raise OSError(f"mdpax failed: {done.stderr.decode().strip().splitlines()[-1:]}")
            results.append(json.loads(done.stdout))
    best, cold = min(results, key=lambda r: r["seconds"]), min(r["cold"] for r in results)
    note = f"{best['settings']}; {best['sweeps']} sweeps to our {sweeps}; "
    return row(peer, best["seconds"], cold, best["policy"], note=note)

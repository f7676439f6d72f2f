"""The OpenSim models in JAX against OpenSim and osim-rl: speed, accuracy and stability."""

import argparse
import gzip
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.choice import add_count
from benchmarks.opensim import COMPARED_STEP, play
from benchmarks.rows import Rows, rate_row
from benchmarks.timing import fresh_processes, sustained_rate

CASES = ("speed", "accelerations", "trajectories", "stability")
NAME = "native/Prosthetics-v2"
CHUNK = 100  # steps in one compiled call


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES[:1])
    parser.add_argument("--models", nargs="+", type=Path, help=".osim files (osim-rl's six)")
    parser.add_argument(
        "--fidelities", nargs="+", choices=("reference", "fast"), default=["reference"]
    )
    add_count(parser, "--num-envs", 1024, "that step together")
    add_count(parser, "--states", 320, "on which accelerations are compared")
    add_count(parser, "--episodes", 12, "of random actions in OpenSim")
    add_count(parser, "--steps", 10_000_000, "of extreme actions")
    add_count(parser, "--seed", 100, "of states and actions", least=0)


def run(args: argparse.Namespace) -> Rows:
    rows: Rows = []
    if "speed" in args.cases:
        theirs = _on_one_core(play, None, range(args.seed, args.seed + args.episodes)).rate
        for fidelity in args.fidelities:
            ours, seconds = _on_one_core(_speed, fidelity, args.num_envs, args.seed)
            row = rate_row(f"steps at {fidelity}", "osim-rl", ours, theirs)
            rows.append(row | {"seconds_to_first_step": seconds})
    if {"accelerations", "trajectories"} & set(args.cases):
        rows += [_accuracy(path, args) for path in args.models or _shipped_files()]
    if "stability" in args.cases:
        rows += [_stability(fidelity, args) for fidelity in args.fidelities]
    return rows


def _on_one_core(function: Any, *args: Any) -> Any:
    with fresh_processes(1) as process:
        process.submit(_keep_to_one_core).result()
        return process.submit(function, *args).result()


def _keep_to_one_core() -> None:
    if hasattr(process := psutil.Process(), "cpu_affinity"):
        process.cpu_affinity(process.cpu_affinity()[-1:])


def _speed(fidelity: str, num_envs: int, seed: int) -> tuple[float, float]:
    """Steps a second under a plain `jax.jit`, and the seconds from `make` to its first result."""
    import jax

    import jaxrl_assist as ja

    jax.config.update("jax_enable_compilation_cache", False)
    began = time.perf_counter()
    env = ja.make(NAME, num_envs, fidelity=fidelity)

    @jax.jit
    def rollout(carry: Any, actions: Any) -> Any:
        def once(carry: Any, action: Any) -> Any:
            state, step = env.step(carry[0], action)
            return (state, step.obs), (step.reward, step.terminated)

        return jax.lax.scan(once, carry, actions)

    drawn = np.random.default_rng(seed).random((CHUNK, num_envs, 19), np.float32)
    actions, carry = jax.device_put(drawn), jax.jit(env.reset)(jax.random.key(seed))

    def steps() -> int:
        nonlocal carry
        carry, _ = jax.block_until_ready(rollout(carry, actions))
        return CHUNK * num_envs

    steps()
    seconds = time.perf_counter() - began
    return sustained_rate(steps, 4), seconds


def _shipped_files() -> Iterator[Path]:
    models = resources.files("jaxrl_assist.native.musculoskeletal") / "models"
    with tempfile.TemporaryDirectory() as folder:
        for file in sorted(models.iterdir(), key=str):
            if file.name.endswith(".gz"):
                path = Path(folder, file.name.removesuffix(".gz"))
                path.write_bytes(gzip.decompress(file.read_bytes()))
                yield path


def _accuracy(path: Path, args: argparse.Namespace) -> dict[str, Any]:
    """Accelerations are compared in float64, and trajectories in float32."""
    import jax
    import jax.numpy as jnp

    from benchmarks.opensim_oracle import Oracle
    from jaxrl_assist import physics

    oracle, row = Oracle(path), {"case": path.stem}
    if "accelerations" in args.cases:
        data, controls = oracle.random_states(args.states, args.seed)
        wanted, _ = oracle.rates(data, controls)
        with jax.enable_x64():
            found = physics.step(oracle.model, data, jnp.asarray(controls), 0, 1).acceleration
        errors = np.asarray(found) - wanted
        relative = np.linalg.norm(errors, axis=1) / np.linalg.norm(wanted, axis=1)
        row |= {"worst_error": abs(errors).max(), "worst_relative_error": relative.max()}
    if "trajectories" in args.cases:
        controls = oracle.random_controls(args.episodes, COMPARED_STEP, args.seed)
        wanted = oracle.watched_points(oracle.final_positions(controls))
        for fidelity in args.fidelities:
            start = physics.make_data(oracle.model)
            data = jax.tree.map(lambda x: jnp.repeat(x, args.episodes, 0), start)
            for control in controls:
                data = physics.step(
                    oracle.model, data, control, 0.01, 2 if fidelity == "fast" else 4
                )
            errors = 1000 * np.linalg.norm(oracle.watched_points(data.position) - wanted, axis=1)
            row |= {f"{fidelity}_median_mm": np.median(errors), f"{fidelity}_max_mm": errors.max()}
    return row


def _stability(fidelity: str, args: argparse.Namespace) -> dict[str, Any]:
    """Each action is far below or above its bounds, and lasts from 1 to 64 steps on average."""
    import jax
    import jax.numpy as jnp

    import jaxrl_assist as ja

    env = ja.make(NAME, args.num_envs, fidelity=fidelity, features=True, varied_starts=0.5)
    chance = 0.5 ** (np.arange(args.num_envs)[:, None] % 7)

    def once(carry: Any, key: Any) -> Any:
        state, action = carry
        change, side = jax.random.uniform(key, (2, *action.shape))
        action = jnp.where(change < chance, jnp.where(side < 0.5, -1e6, 1e6), action)
        state, step = env.step(state, action)
        bad = sum((~jnp.isfinite(x)).sum() for x in jax.tree.leaves((state, step)))
        return (state, action), (bad, step.info["failed"].sum(), step.restarted.sum())

    keys = jax.random.split(jax.random.key(args.seed), -(-args.steps // args.num_envs))
    start = env.reset(keys[0])[0], jnp.zeros((args.num_envs, 19))
    counts = (int(x.sum()) for x in jax.lax.scan(once, start, keys)[1])
    row = {"case": f"extreme actions at {fidelity}", "steps": len(keys) * args.num_envs}
    return row | dict(zip(("not_finite", "failed", "episodes"), counts, strict=True))

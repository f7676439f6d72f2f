"""What a case is, and how each library is timed. Nothing heavy is imported until it runs."""

import importlib
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

OURS = "ours"
FAMILIES = ("on_policy", "off_policy")  # modules of this package, each with a list CASES


class Timing(NamedTuple):
    steps_per_second: float  # environment steps, of all seeds together
    compile_seconds: float | None = None  # tracing included


class Case(NamedTuple):
    """A contestant is a function of how many seconds to train for.

    The first word of a peer's name is the package that it needs.
    """

    name: str
    ours: Callable[[float], Timing]
    peers: Mapping[str, Callable[[float], Timing]]


def cases() -> dict[str, Case]:
    modules = [importlib.import_module(f"{__package__}.{family}") for family in FAMILIES]
    return {case.name: case for module in modules for case in module.CASES}


def time_ours(agent: Any, seconds: float, seeds: int = 1, least_steps: int = 1) -> Timing:
    """`train` from a fresh state, start-up included, for `least_steps` a seed or more."""
    from jaxrl_assist.runs.training import train

    steps, compile_seconds = least_steps, None
    while True:
        began = time.perf_counter()
        run = train(agent, steps, seeds=seeds, progress=False)
        elapsed = time.perf_counter() - began - run.compile_seconds
        if compile_seconds is not None and elapsed >= 0.8 * seconds:
            return Timing(seeds * run.steps / elapsed, compile_seconds)
        compile_seconds = compile_seconds or run.compile_seconds
        steps = int(run.steps * min(max(seconds / elapsed, 1), 16))


def time_rejax(algorithm: Any, seconds: float, seeds: int = 1, threads: bool = False) -> Timing:
    """Whole calls of its compiled `train`, with evaluation off. Make a call last 0.5 s or more.

    Seeds go under `vmap`, as its README has it, or else to `threads` as ours do.
    """
    import jax

    from jaxrl_algorithms.parallel import run_blocks

    algorithm = algorithm.replace(
        eval_callback=lambda *_: (),
        eval_freq=algorithm.total_timesteps,
        skip_initial_evaluation=True,
    )

    def train(key: Any) -> Any:
        state, _ = algorithm.train(key)
        return state.global_step, jax.tree.leaves(state)

    keys = jax.random.split(jax.random.PRNGKey(0), seeds)
    train, blocks = (train, list(keys)) if threads or seeds == 1 else (jax.vmap(train), [keys])
    began = time.perf_counter()
    compiled = jax.jit(train).lower(blocks[0]).compile()
    compile_seconds = time.perf_counter() - began

    def steps() -> int:
        return sum(int(count.sum()) for count, _ in run_blocks(compiled, blocks))

    return Timing(_rate(steps, seconds), compile_seconds)


def time_stable_baselines(model: Any, seconds: float, chunk: int, warm_up: int = 0) -> Timing:
    """`learn` in calls of `chunk` steps, after one of `warm_up` more, in which SBX compiles."""

    def steps(count: int = chunk) -> int:
        before = model.num_timesteps
        model.learn(count, reset_num_timesteps=False)
        return model.num_timesteps - before

    steps(warm_up + chunk)
    return Timing(_rate(steps, seconds))


def curve_row(variant: str, returns: Any) -> dict[str, Any]:
    """Learning curves (seeds, points) as a row: their mean, and their last point."""
    from jaxrl_assist.stats import standard_error

    return {
        "variant": variant,
        "mean_return": returns.mean(),
        "standard_error": standard_error(returns.mean(axis=1)),
        "final_return": returns[:, -1].mean(),
        "final_standard_error": standard_error(returns[:, -1]),
    }


def _rate(steps: Callable[[], int], seconds: float) -> float:
    total, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        total += steps()
    return total / elapsed

"""What a case is, and how each library is timed. Nothing heavy is imported until it runs."""

import importlib
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from benchmarks.timing import sustained_rate, timed

OURS, OURS_FLOAT32 = "ours", "ours in float32"
WITHOUT = "ours without "  # and then a piece of tuning
FAMILIES = ("on_policy", "off_policy")  # modules of this package, each with a list CASES


class Contestant(NamedTuple):
    """A library that has compiled and warmed up."""

    turn: Callable[[float], float]  # trains for about so many seconds; steps a second, of all seeds
    compile_seconds: float | None  # tracing included
    device: str
    precision: str = "float32"  # of the factors of its least precise products


class Case(NamedTuple):
    """`ours` takes a precision. The first word of a peer's name is the package that it needs."""

    name: str
    ours: Callable[[str], Contestant]
    peers: Mapping[str, Callable[[], Contestant]]


def cases() -> dict[str, Case]:
    modules = [importlib.import_module(f"{__package__}.{family}") for family in FAMILIES]
    return {case.name: case for module in modules for case in module.CASES}


def enter_ours(agent: Any, seeds: int = 1) -> Contestant:
    """A turn is one `train` from a fresh state, start-up included."""
    import jax

    from jaxrl_assist.training.run import train

    elapsed, first = timed(lambda: train(agent, 1, seeds=seeds, progress=False))
    # For several devices `train` compiles in its first iteration, and does not count that.
    compiling = first.compile_seconds if jax.device_count() == 1 else elapsed
    rate = first.steps_per_second

    def turn(seconds: float) -> float:
        nonlocal rate
        began = time.perf_counter()
        run = train(agent, max(1, int(rate * seconds / seeds)), seeds=seeds, progress=False)
        jax.block_until_ready(run.states)
        rate = run.steps_per_second
        return seeds * run.steps / (time.perf_counter() - began)

    rounds = "bfloat16" in str(jax.make_jaxpr(agent.step)(first.states[0]))
    for _ in range(2):  # the first run was too short to tell its rate
        turn(0.1)
    return Contestant(turn, compiling, jax_device(), "bfloat16" if rounds else "float32")


def enter_rejax(algorithm: Any, seeds: int = 1, threads: bool = False) -> Contestant:
    """Whole calls of its compiled `train`, with evaluation off. Make a call last 0.1 s or more.

    Seeds go under `vmap`, as its README has it, or else to `threads` as ours do.
    """
    import jax

    from jaxrl_algorithms.tuning.parallel import run_blocks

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
    compile_seconds, compiled = timed(lambda: jax.jit(train).lower(blocks[0]).compile())

    def steps() -> int:
        return sum(sum(count.ravel().tolist()) for count, _ in run_blocks(compiled, blocks))

    steps()
    return Contestant(partial(sustained_rate, steps), compile_seconds, jax_device())


def enter_stable_baselines(model: Any, chunk: int) -> Contestant:
    """`learn` in calls of `chunk` steps, after one in which SBX compiles."""
    from stable_baselines3.common.logger import Logger

    model.set_logger(Logger(None, []))  # or else each call makes a temporary folder, and leaves it

    def steps() -> int:
        before = model.num_timesteps
        model.learn(chunk, reset_num_timesteps=False)
        return model.num_timesteps - before

    steps()
    device = jax_device() if type(model).__module__.startswith("sbx") else str(model.device)
    return Contestant(partial(sustained_rate, steps), None, device)


def jax_device() -> str:
    import jax

    kind, count = jax.local_devices()[0].device_kind, jax.local_device_count()
    return kind if count == 1 else f"{count} x {kind}"

"""`train`, and the record of what it did."""

import contextlib
import dataclasses
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jaxrl_algorithms.agent import Agent, State
from jaxrl_algorithms.policy import Policy
from jaxrl_assist.environments.records import check_shaping, describe
from jaxrl_assist.environments.registry import bridge_of, own_errors
from jaxrl_assist.files import PathLike
from jaxrl_assist.interrupts import reliable_interrupts
from jaxrl_assist.storage import folder
from jaxrl_assist.storage.metrics import Row
from jaxrl_assist.training.asynchronous.loop import AsynchronousLoop
from jaxrl_assist.training.loop import LockStepLoop
from jaxrl_assist.training.seed import Callback, LoggedSeed

MAX_SEEDS = 10_000


@dataclasses.dataclass(frozen=True)
class Run:
    """What `train` did. Dictionaries are keyed by seed."""

    agent: Agent
    out: Path | None
    steps: int  # of each seed that did not diverge
    steps_per_second: float  # of all seeds together, in this call, compiling aside
    compile_seconds: float
    worker_restarts: int
    diverged: list[int]
    states: dict[int, State] = dataclasses.field(repr=False)
    metrics: dict[int, list[Row]] = dataclasses.field(repr=False)  # logged in this call

    def policy(self, seed: int | None = None) -> Policy:
        """The final policy of `seed`, or of the first seed that did not diverge."""
        if seed is None:
            seed = next(s for s in self.states if s not in self.diverged)
        if seed not in self.states:
            raise ValueError(f"this run has the seeds {list(self.states)}, not {seed}")
        return self.agent.policy(self.states[seed])


@reliable_interrupts()
def train(
    agent: Agent,
    steps: int,
    *,
    seed: int = 0,
    seeds: int = 1,
    out: PathLike | None = None,
    resume: bool = False,
    init: PathLike | None = None,
    asynchronous: bool = False,
    max_lag: int | None = None,
    callback: Callback | None = None,
    checkpoint_seconds: float = 60.0,
    progress: bool = True,
) -> Run:
    """Train the seeds `seed` to `seed + seeds - 1`, each for `steps` rounded up to an iteration.

    Ctrl-C and errors leave a checkpoint. A seed that reaches NaN stops; if all do, this raises
    FloatingPointError.

    Args:
        agent: from an algorithm's factory, such as `ppo(env)`.
        steps: environment steps of each seed, over all its environments.
        out: a new folder for checkpoints, policies and metrics. Without it nothing is stored.
        resume: go on with the run in `out`, if it holds one, until it has `steps` in all.
        init: a run of the same algorithm, on any environment with the same spaces, to fine-tune.
            The new seeds take, in turn, the networks, action noise, optimisers and normalisers of
            its seeds that did not diverge.
        asynchronous: act for whichever simulators are ready, and learn while they step. For DDPG,
            TD3, SAC and DQN on a bridge. Timing decides the order, so a seed does not repeat.
        max_lag: updates that the acting policy may be behind the ratio, if `asynchronous` (64).
        callback: called with a seed and a row of its metrics, for other loggers.
        checkpoint_seconds: the time between saves.
        progress: show a bar on standard error.

    Returns:
        A `Run`, with each seed's final state and metrics.
    """
    target = -(-int(steps) // agent.steps_per_iteration)
    if not 0 < target < 2**32:
        raise ValueError(f"steps must be from 1 to 2^32 iterations' worth, got {steps}")
    if not (1 <= seeds <= MAX_SEEDS and 0 <= seed < 2**31 - MAX_SEEDS):
        raise ValueError(f"need 1 to {MAX_SEEDS} seeds, from 0 to 2e9; got {seeds} from {seed}")
    bridge = bridge_of(agent.env)
    if bridge and bridge.runs < seeds:
        raise ValueError(f"{seeds} seeds need simulators of their own: give `make` runs={seeds}")
    if max_lag is not None and not asynchronous:
        raise ValueError("max_lag is for asynchronous collection: lock step has no lag")
    if not checkpoint_seconds >= 0:
        raise ValueError(f"checkpoint_seconds must be at least 0, got {checkpoint_seconds}")
    check_shaping(agent.env, agent.config.gamma, getattr(agent.config, "episodic", False))
    if resume and out is None:
        raise ValueError("resuming needs `out`, the folder of the run")
    if out is not None:
        folder.check_destination(out, resume)
    numbers = list(range(seed, seed + seeds))
    members: list[Any] = [
        LoggedSeed(agent, n, target, None if out is None else folder.seed_folder(out, n), callback)
        for n in numbers
    ]
    resumed = all(m.folder and (m.folder / folder.CHECKPOINT).exists() for m in members)
    origins = [] if init is None or resumed else _checkpoints(init, agent)
    began, restarts = time.perf_counter(), bridge.pool.restarts if bridge else 0
    loop = (
        AsynchronousLoop(agent, members, bridge, max_lag)
        if asynchronous
        else LockStepLoop(agent, members, bridge)
    )
    compile_seconds = time.perf_counter() - began
    with contextlib.ExitStack() as stack:
        if out is not None:
            settings = _settings(agent, numbers, steps, init)
            settings |= {"asynchronous": asynchronous, "max_lag": max_lag}
            store_settings = stack.enter_context(
                folder.claim(
                    out, settings, resume, lambda: any(m.steps or m.diverged for m in members)
                )
            )
        stack.enter_context(own_errors(agent.env))
        loop.start(origins)
        if out is not None and any(member.live for member in members):
            store_settings()
        rate = loop.run(checkpoint_seconds, progress)
        diverged = [member.seed for member in members if member.diverged]
        if len(diverged) == seeds:
            raise FloatingPointError(f"every seed reached NaN: {members[0].cause}")
    return Run(
        agent,
        None if out is None else Path(out),
        max(member.steps for member in members),
        rate,
        compile_seconds,
        bridge.pool.restarts - restarts if bridge else 0,
        diverged,
        {member.seed: loop.final[member] for member in members if member in loop.final},
        {member.seed: member.rows for member in members},
    )


def _checkpoints(run: PathLike, agent: Agent) -> list[Path]:
    for name, value in folder.architecture_of(run, agent.name).items():
        if (own := getattr(agent.config, name)) != (tuple(value) if type(value) is list else value):
            raise ValueError(f"cannot start from {run}: its {name} is {value}, not {own}")
    seeds = folder.read_settings(run)["seeds"]
    return folder.healthy([folder.seed_folder(run, seed) / folder.CHECKPOINT for seed in seeds])


def _settings(agent: Agent, seeds: list[int], steps: int, init: PathLike | None) -> dict[str, Any]:
    return {
        "algorithm": agent.name,
        **describe(agent.env),
        "seeds": seeds,
        "steps": int(steps),
        "init": init,
        "config": dataclasses.asdict(agent.config),
        "versions": {package: version(package) for package in ("jaxrl-assist", "jax")},
    }

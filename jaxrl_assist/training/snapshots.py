"""Training that keeps the policies on its way, as members for an ensemble."""

from pathlib import Path
from typing import Any

from jaxrl_algorithms.agent import Agent
from jaxrl_assist.export.numpy_policy import load
from jaxrl_assist.files import PathLike
from jaxrl_assist.storage.ensembles import MAX_MEMBERS
from jaxrl_assist.storage.folder import POLICY, check_destination, seed_folder
from jaxrl_assist.storage.policies import load_policy, write_policy
from jaxrl_assist.training.run import train


def train_checkpoints(
    agent: Agent, steps: int, count: int, out: PathLike, **options: Any
) -> dict[int, list[Path]]:
    """`train`, keeping each seed's policy at even intervals.

    On a bridge, the episodes restart at each checkpoint. A seed that reaches NaN repeats its last
    good policy.

    Args:
        agent, steps, out, options: as for `train`.
        count: how many policies to keep of each seed.

    Returns:
        The policies' files by seed, earliest first.
    """
    if not 1 <= count <= min(MAX_MEMBERS, steps // agent.steps_per_iteration):
        raise ValueError(f"need 1 to {MAX_MEMBERS} checkpoints, an iteration or more apart")
    if agent.config.schedule != "constant" and not agent.config.schedule_steps:
        raise ValueError("set schedule_steps, or the learning rate would decay at each checkpoint")
    check_destination(out, options.pop("resume", False))
    first, stages = options.get("seed", 0), [steps * (i + 1) // count for i in range(count)]
    files = {
        seed: [seed_folder(out, seed) / f"policy-{stage}.npz" for stage in stages]
        for seed in range(first, first + options.get("seeds", 1))
    }
    for index, stage in enumerate(stages):
        missing = [seed for seed in files if not files[seed][index].exists()]
        for latest in (seed_folder(out, seed) / POLICY for seed in missing):
            if latest.exists() and load(latest).graph["steps"] >= stage + agent.steps_per_iteration:
                raise ValueError(f"cannot resume {out}: it passed step {stage} and kept no policy")
        if missing or stage == steps:  # with nothing left to do, `train` still checks the settings
            train(agent, stage, out=out, resume=True, **options)
        for seed in missing:
            write_policy(files[seed][index], load_policy(out, seed))
    return files

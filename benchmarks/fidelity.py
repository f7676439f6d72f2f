"""How closely the Assistive Gym bridge follows upstream, and `fast` follows `reference`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from benchmarks.choice import add_count
from jaxrl_bridges.assistive_gym import EPISODE_STEPS, NAMES, find_checkout

CHECKS = ("recordings", "scripted", "all-envs")
FIDELITIES = ("reference", "fast")
RECORDINGS = Path(__file__).parents[1] / "tests/assistive_gym/recordings"
RECORDED_STEPS = 10

# Mean scripted returns over 12 seeds on upstream's own Bullet fork.
FORK_RETURNS = {"FeedingBaxter": 133.2, "BedBathingSawyer": 61.1, "ScratchItchJaco": 25.8}

Controller = Callable[[Any, np.random.Generator], np.ndarray]


def configure(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--tasks", nargs="+", choices=FORK_RETURNS, default=list(FORK_RETURNS))
    add_count(parser, "--episodes", 100, "paired episodes a task", least=2)
    add_count(parser, "--seed", 0, "the first episode's seed", least=0)
    parser.add_argument(
        "--recordings", type=Path, default=RECORDINGS, metavar="DIR", help="holds TASK.npz"
    )


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    find_checkout()
    rows = []
    if "recordings" in args.checks:
        for task in args.tasks:
            errors = {f: np.median(recording_errors(task, f, args.recordings)) for f in FIDELITIES}
            rows.append({"check": "median observation error", "case": task, **errors})
    if "scripted" in args.checks:
        for task in args.tasks:
            rows += _compare_scripted(task, range(args.seed, args.seed + args.episodes))
    if "all-envs" in args.checks:
        counts = {f: sum(finishes(name, f) for name in _progress(NAMES, f)) for f in FIDELITIES}
        rows.append({"check": "finish an episode", "case": f"all {len(NAMES)}", **counts})
    return rows


def recording_errors(task: str, fidelity: str, folder: Path = RECORDINGS) -> list[float]:
    """Each recorded episode's largest observation error over its first steps, force aside."""
    errors = []
    with np.load(folder / f"{task}.npz") as data, _make(task, fidelity) as env:
        for seed, actions, recorded in zip(data["seed"], data["actions"], data["obs"], strict=True):
            obs = [env.reset(seed=int(seed))[0]]
            obs += [env.step(action)[0] for action in actions[:RECORDED_STEPS]]
            errors.append(float(np.abs(obs - recorded[: len(obs)])[:, :-1].max()))
    return errors


def finishes(name: str, fidelity: str) -> bool:
    """Whether random actions give a whole episode of valid observations and a finite return."""
    with gymnasium.make(name, fidelity=fidelity) as env:
        space = env.action_space
        obs, total = episode(env, 0, lambda task, rng: rng.uniform(space.low, space.high))
        valid = all(map(env.observation_space.contains, obs))
        return len(obs) == 1 + EPISODE_STEPS and np.isfinite(total) and valid


def episode(env: gymnasium.Env, seed: int, act: Controller) -> tuple[list[np.ndarray], float]:
    """One episode's observations and return."""
    rng = np.random.default_rng(seed)
    observations, total, truncated = [env.reset(seed=seed)[0]], 0.0, False
    while not truncated:
        obs, reward, _, truncated, _ = env.step(act(env.get_wrapper_attr("task"), rng))
        observations.append(obs)
        total += float(reward)
    return observations, total


def scripted(task: Any, rng: np.random.Generator) -> np.ndarray:
    """Steers the tool to the target through the arm's Jacobian, reading the simulator's state."""
    feeding = task.task == "feeding"
    tool = task.tool.get_pos_orient(-1 if feeding else 1)[0]
    if task.task == "bed_bathing":
        shoulder, wrist = (
            task.human.get_pos_orient(link)[0]
            for link in (task.human.right_shoulder, task.human.right_wrist)
        )
        along = 0.5 + 0.5 * np.sin(task.iteration / 15)
        target = shoulder + along * (wrist - shoulder) + [0, 0, 0.02]
    else:
        target = task.target_pos
    error = (target - tool) * 0.1 / max(np.linalg.norm(target - tool), 0.1)
    jacobian = _jacobian(task.robot, tool)
    if feeding:
        error = np.concatenate([error, np.zeros(3)])  # and do not turn the spoon
    jacobian = jacobian[: len(error)]
    action = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 1e-3 * np.eye(len(error)), error)
    action *= 3 if feeding else 6
    action /= max(np.abs(action).max(), 1)
    return action if feeding else np.clip(action + rng.uniform(-0.15, 0.15, len(action)), -1, 1)


def _jacobian(robot: Any, point: np.ndarray) -> np.ndarray:
    """(6, joints): the world-frame linear and angular velocity of `point` for each arm joint."""
    import pybullet

    columns = []
    for joint in robot.controllable_joint_indices:
        origin = robot.get_pos_orient(joint)[0]
        local_axis = pybullet.getJointInfo(robot.body, joint, robot.id)[13]
        centre_orientation = robot.get_pos_orient(joint, center_of_mass=True)[1]
        axis = pybullet.rotateVector(centre_orientation, local_axis)
        columns.append([*np.cross(axis, point - origin), *axis])
    return np.transpose(columns)


def _compare_scripted(task: str, seeds: Sequence[int]) -> list[dict[str, Any]]:
    from jaxrl_assist.stats import standard_error

    returns, starts = {}, {}
    for fidelity in FIDELITIES:
        with _make(task, fidelity) as env:
            runs = [episode(env, seed, scripted) for seed in _progress(seeds, f"{task} {fidelity}")]
        returns[fidelity] = np.array([total for _, total in runs])
        starts[fidelity] = np.array([obs[0][:-1] for obs, _ in runs])
    gaps = returns["fast"] - returns["reference"]
    shift = np.abs(starts["fast"].mean(0) - starts["reference"].mean(0))
    return [
        {
            "check": "scripted return",
            "case": task,
            **{fidelity: returns[fidelity].mean() for fidelity in FIDELITIES},
            "fork": FORK_RETURNS[task],
            "difference": gaps.mean(),
            "standard_error": standard_error(gaps),
        },
        {
            # The largest over the first observation's values, in their standard deviations.
            "check": "shift of the mean start",
            "case": task,
            "difference": (shift / np.maximum(starts["reference"].std(0), 1e-2)).max(),
        },
        {
            "check": "share of starts within 0.05",
            "case": task,
            "fast": (np.abs(starts["fast"] - starts["reference"]).max(1) < 0.05).mean(),
        },
    ]


def _make(task: str, fidelity: str) -> gymnasium.Env:
    return gymnasium.make(f"assistive-gym/{task}-v1", fidelity=fidelity)


def _progress(items: Sequence[Any], title: str) -> Any:
    from tqdm import tqdm

    return tqdm(items, title, file=sys.stderr, disable=None, leave=False)

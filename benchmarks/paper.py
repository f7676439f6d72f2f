"""The assistive paper's table and learning curves: three algorithms on three tasks.

Each cell is a run of `jaxrl-assist train`, scored by `jaxrl-assist eval` in Assistive Gym at
`reference`. The same command goes on from where it stopped.
"""

import argparse
import contextlib
import itertools
import json
import logging
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.choice import add_count
from jaxrl_assist.cli import eval as evaluating
from jaxrl_assist.cli import flags
from jaxrl_assist.cli import train as training
from jaxrl_assist.cli.dispatch import Parser
from jaxrl_assist.files import atomic, json_text, save_figure, write_table

log = logging.getLogger("jaxrl_assist.paper")

TASKS = ("FeedingBaxter", "BedBathingSawyer", "ScratchItchJaco")
# The paper's returns on those tasks after 1M steps.
PUBLISHED = {"ppo": (114, 51, 46), "recurrent-ppo": (-110, -30, -89), "ppg": (130, 38, 11)}
# The paper suspects stale hidden states, so one more column is trained without refreshing them.
STALE = "recurrent-ppo-stale"
COLOURS = {"ppo": "tab:blue", "recurrent-ppo": "tab:orange", "ppg": "tab:green", STALE: "tab:red"}
PLACES = {"real": "assistive-gym/{}-v1", "native": "native/{}"}


class Cell(NamedTuple):
    place: str  # where it trains
    task: str
    column: str

    @property
    def algorithm(self) -> str:
        return "recurrent-ppo" if self.column == STALE else self.column

    def folder(self, out: Path) -> Path:
        return out / self.place / f"{self.column}-{self.task}"


def configure(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    def some(flag: str, names: Any, text: str) -> None:
        parser.add_argument(flag, nargs="+", choices=names, default=list(names), help=text)

    count = partial(add_count, parser)
    parser.add_argument("--out", type=Path, default=Path("runs/paper"), help="(runs/paper)")
    some("--places", PLACES, "where to train (both)")
    some("--tasks", TASKS, "(all)")
    some("--columns", COLOURS, "(all; the last on the native tasks only)")
    count("--real-steps", 1_000_000, "of a run in Assistive Gym, which has one seed")
    count("--native-steps", 10_000_000, "of each seed on a native task")
    parser.add_argument(
        "--native-envs", type=flags.count, help="of each seed; a GPU wants more (the preset's)"
    )
    count("--seeds", 3, "of a run on a native task")
    count("--seed", 100, "the first training seed; the presets were tuned on others", least=0)
    count("--episodes", 100, "that score each seed")
    parser.add_argument(
        "--only",
        choices=("train", "score", "report"),
        help="do one part, as when the machine that trains has no Assistive Gym",
    )


def run(args: argparse.Namespace) -> list[dict[str, Any]]:
    cells = [
        Cell(*names)
        for names in itertools.product(args.places, args.tasks, args.columns)
        if names[::2] != ("real", STALE)
    ]
    if args.only in (None, "score"):
        from jaxrl_bridges.assistive_gym.checkout import find_checkout

        find_checkout()  # a missing one fails now, and not after the training
    for cell in cells:
        if args.only in (None, "train"):
            train(cell, args)
        if args.only in (None, "score"):
            score(cell, args)
    rows = [row(cell, args.out) for cell in cells]
    write_table(args.out / "table.csv", rows)
    for place in args.places:
        draw([cell for cell in cells if cell.place == place], args.out)
    return rows


def train(cell: Cell, args: argparse.Namespace) -> None:
    import jax

    from jaxrl_algorithms.resources import cores

    steps, seeds = (args.real_steps, 1) if cell.place == "real" else (args.native_steps, args.seeds)
    folder, name = cell.folder(args.out), PLACES[cell.place].format(cell.task)
    with _record(folder) as record:
        if (record.get("steps") or 0) >= steps:
            return
        # Stored before training, so that a killed run leaves no old score and no partial time.
        before = record.get("seconds", 0)
        hardware = f"{jax.devices()[0].device_kind}, {cores()} cores"
        record |= {"steps": None, "scores": None, "seconds": None, "hardware": hardware}
    log.info("training %s on %s", cell.column, name)
    words = [cell.algorithm, name, "--out", folder, "--resume", "--steps", steps]
    if not (folder / "run.json").exists():
        words += ["--seed", args.seed, "--seeds", seeds]
        words += ["--no-refresh-carries"] * (cell.column == STALE)
        if cell.place == "native" and args.native_envs:
            words += ["--num-envs", args.native_envs]
    with _record(folder) as record:
        began = time.perf_counter()
        try:
            record["steps"] = _command(training, words)["steps"]
        finally:
            if before is not None:
                record["seconds"] = before + time.perf_counter() - began


def score(cell: Cell, args: argparse.Namespace) -> None:
    folder = cell.folder(args.out)
    with _record(folder) as record:
        if record.get("steps") and (record["scores"] or {}).get("episodes") != args.episodes:
            log.info("scoring %s", folder)
            words = [folder, "--env", PLACES["real"].format(cell.task), "--episodes", args.episodes]
            record["scores"] = _command(evaluating, words)


def row(cell: Cell, out: Path) -> dict[str, Any]:
    """`ci95` is half a 95% interval: over the seeds, or with one seed over its episodes."""
    from jaxrl_assist.stats import half_interval

    with _record(cell.folder(out)) as record:
        scores = record.get("scores") or {}
    published = PUBLISHED[cell.algorithm][TASKS.index(cell.task)]
    means = scores.get("seed_returns", [])
    return cell._asdict() | {
        "steps": record.get("steps"),
        "mean_return": scores.get("mean_return"),
        "ci95": float(half_interval(means if means[1:] else scores["returns"])) if means else None,
        "published": published,
        "result": ("missed", "beaten")[scores["mean_return"] > published] if means else "not run",
        **{name: scores.get(name) for name in ("success_rate", "mean_force", "peak_force")},
        "seed_returns": " ".join(f"{mean:.1f}" for mean in means),
        "minutes": record["seconds"] / 60 if record.get("seconds") else None,
        "hardware": record.get("hardware"),
    }


def draw(cells: list[Cell], out: Path) -> None:
    """The training returns of one place's cells, a panel a task."""
    from matplotlib.figure import Figure

    from jaxrl_assist.analysis.plots import draw_curves

    begun = [cell for cell in cells if any(cell.folder(out).glob("*/policy.npz"))]
    if not (tasks := list(dict.fromkeys(cell.task for cell in begun))):
        return
    figure = Figure(figsize=(4.4 * len(tasks), 4.4), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), squeeze=False)[0], tasks, strict=True):
        here = [cell for cell in begun if cell.task == task]
        axes.set_prop_cycle(color=[COLOURS[cell.column] for cell in here])
        draw_curves(axes, [(cell.column, cell.folder(out)) for cell in here])
    save_figure(figure, out / f"{begun[0].place}.png")


def _command(module: Any, words: list[Any]) -> dict[str, Any]:
    parser, argv = Parser(), [str(word) for word in words]
    module.configure(parser, argv)
    return json.loads(json_text(module.run(parser.parse_args(argv))))


@contextlib.contextmanager
def _record(folder: Path) -> Iterator[dict[str, Any]]:
    """What is known of the run in `folder`, kept beside it. Changes survive an interruption."""
    path = folder.with_name(f"{folder.name}.json")
    stored = json.loads(path.read_bytes()) if path.exists() else {}
    record = dict(stored)
    try:
        yield record
    finally:
        if record != stored:
            with atomic(path) as file:
                file.write(json_text(record).encode())

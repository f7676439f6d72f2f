"""Learning curves."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_assist.files import PathLike, save_figure
from jaxrl_assist.stats import half_interval
from jaxrl_assist.storage.folder import DIVERGED, METRICS, read_settings, seed_folder, settings_file
from jaxrl_assist.storage.metrics import merge, read_metrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

POINTS = 100  # the most points on a curve


def learning_curves(run: PathLike, metric: str = "episode_return") -> tuple[np.ndarray, np.ndarray]:
    """Steps (points,), and each seed's `metric` there (seeds, points).

    A seed that ended no episode at a point gets the line between its neighbouring values, and
    keeps its last value after it stops. Otherwise the mean would jump with whichever seeds had a
    value. The curves begin where every seed that has any value has had one.
    """
    folders = [seed_folder(run, seed) for seed in read_settings(run)["seeds"]]
    tables = [read_metrics(folder) for folder in folders if (folder / METRICS).exists()]
    tables = [table for table in tables if len(table["steps"])]
    if not tables:
        raise ValueError(f"{run} has logged nothing yet")
    tables = [table for table in tables if metric in table] or tables
    if metric not in tables[0]:
        raise ValueError(f"{run} has no metric {metric!r}: choose from {', '.join(tables[0])}")
    steps = max((table["steps"] for table in tables), key=len)
    stride = -(-len(steps) // POINTS)
    steps = steps[(len(steps) - 1) % stride :: stride]
    curves = np.full((len(tables), len(steps)), np.nan)
    for curve, table in zip(curves, tables, strict=True):
        point = np.searchsorted(steps, table["steps"]).clip(max=len(steps) - 1)
        points, starts = np.unique(point, return_index=True)
        curve[points] = merge(table, starts)[metric]
    known = np.isfinite(curves)
    if not known.any():
        return steps[:0], curves[:, :0]
    filled = [
        np.interp(steps, steps[k], x[k]) for x, k in zip(curves, known, strict=True) if k.any()
    ]
    span = slice(known.argmax(axis=1).max(), np.flatnonzero(known.any(axis=0))[-1] + 1)
    return steps[span], np.array(filled)[:, span]


def plot(
    runs: PathLike | Sequence[PathLike], out: PathLike | None = None, metric: str = "episode_return"
) -> "Figure":
    """Draw each run's mean over its seeds, in its 95% confidence band.

    Args:
        runs: the folder of a run, or several.
        out: a picture to write, in the format that its ending names.
        metric: a column of the runs' metrics.csv.

    Returns:
        The Matplotlib figure.
    """
    from matplotlib.figure import Figure

    named = []
    for run in [runs] if isinstance(runs, str | os.PathLike) else runs:
        if settings_file(run, "sweep").exists():
            picture = Path(run, "heat_map.png")
            raise ValueError(f"{run} is a sweep, which keeps no curves: it ends with {picture}")
        named.append((f"{Path(run).resolve().name}: {read_settings(run)['algorithm']}", run))
    figure = Figure(figsize=(7, 4.2 + 0.2 * len(named)), layout="constrained")
    if not draw_curves(figure.subplots(), named, metric):
        which = ", ".join(str(run) for _, run in named)
        raise ValueError(f"nothing to plot: {_nothing(metric)} in {which}")
    if out is not None:
        save_figure(figure, out)
    return figure


def draw_curves(
    axes: Any, runs: Sequence[tuple[str, PathLike]], metric: str = "episode_return"
) -> bool:
    """Draw runs, each given with its label, on Matplotlib's `axes`. False if all are empty."""
    from matplotlib.ticker import EngFormatter
    from matplotlib.transforms import offset_copy

    envs = [read_settings(run)["env"] or "" for _, run in runs]
    title = envs[0] if len(set(envs)) == 1 else ""
    lines, labels = [], []
    for (label, run), env in zip(runs, envs, strict=True):
        steps, curves = learning_curves(run, metric)
        mean, half = curves.mean(axis=0), half_interval(curves)
        lines += axes.plot(steps, mean, marker="o" if len(steps) < 5 else None)
        axes.fill_between(steps, mean - half, mean + half, alpha=0.2, color=lines[-1].get_color())
        seeds = f"{len(curves)} seeds, 95% band" if len(curves) > 1 else "1 seed"
        if diverged := len(list(Path(run).glob(f"seed-*/{DIVERGED}"))):
            seeds += f"; {diverged} diverged and held at the last value"
        where = f" on {env}" if env != title else ""
        labels.append(f"{label}{where} ({seeds if len(steps) else _nothing(metric)})")
    axes.set(xlabel="environment steps", ylabel=metric.replace("_", " "), xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    below = offset_copy(axes.transAxes, axes.figure, y=-30, units="points")  # clear of the label
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    legend = axes.legend(lines, labels, fontsize="small", frameon=False, **place)
    for text in [axes.set_title(title), *legend.get_texts()]:
        text.set_parse_math(False)  # names are the user's text
    return any(len(line.get_xdata()) for line in lines)


def _nothing(metric: str) -> str:
    return "no episode has ended" if metric == "episode_return" else f"no finite {metric} is logged"

"""The paper's pictures: training curves (its figure 4), and force with roll (figures 5 to 7)."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxrl_assist.drinking.json_files import ForceProfile
from jaxrl_assist.drinking.playback import Playback
from jaxrl_assist.stats import half_interval

if TYPE_CHECKING:
    from jaxrl_assist.drinking.comparison import Comparison

# On the same seeds the two tabular learners' returns can coincide, so one line is dashed.
STYLES = {"q-learning": ("C0", "-"), "sarsa": ("C1", "--"), "dqn": ("C2", "o-")}
MAX_POINTS = 4000  # of a curve: more than a figure has columns of pixels
RANDOM_DQN = "dqn (acts at random while it learns, so its return stays low)"


def training_figure(comparison: "Comparison", settings: str) -> Figure:
    """Return and variation by episode on each model, for as long as half the seeds still run."""
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    axes = figure.subplots(2, 2, sharex="col")
    for (solver, model, used), runs in comparison.runs.items():
        if used != settings or runs.returns is None:
            continue
        top, bottom = axes[:, int(model == "terminating")]
        episodes, returns, variation = map(np.asarray, runs[-3:])
        shown = np.isfinite(episodes).mean(axis=0) >= 0.5
        x = np.nanmean(episodes[:, shown], axis=0)
        mean, margin = np.nanmean(returns[:, shown], axis=0), half_interval(returns[:, shown])
        _band(top, solver, x, mean - margin, mean, mean + margin)
        _band(bottom, solver, x, *np.nanpercentile(variation[:, shown], [25, 50, 75], axis=0))
        top.set_title(model)
        figure.suptitle(f"Training with settings={settings}, seeds={len(returns)}")
        bottom.set(yscale="log", xlabel="episode")
    axes[0, 0].set_ylabel("return: mean, 95% interval")
    axes[1, 0].set_ylabel("largest update, or DQN's loss:\nmedian, quartiles")
    lines, labels = axes[0, 0].get_legend_handles_labels()
    if settings == "default":
        labels = [RANDOM_DQN if label == "dqn" else label for label in labels]
    figure.legend(lines, labels, loc="outside lower center", ncols=3)
    return figure


def _band(axes: Axes, solver: str, x: np.ndarray, *heights: np.ndarray) -> None:
    (low, middle, high), (colour, line) = heights, STYLES[solver]
    axes.plot(x, middle, line, color=colour, label=solver)
    axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)


def replay_figure(playback: Playback, profile: ForceProfile) -> Figure:
    """The force against the profile's thresholds, and the roll that it commanded."""
    time, force = playback.log
    roll = np.array([command.roll for command in playback.commands])[playback.command_index]
    figure = Figure(figsize=(10, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    # Linear up to the holding region and logarithmic above, so that a spike leaves it readable.
    top.set_yscale("symlog", linthresh=profile.hold_to)
    top.plot(*_envelope(time, force), color="tab:red", linewidth=1, label="force")
    top.axhline(profile.hold_to, color="tab:green", linestyle="--", label="raises above")
    top.axhline(profile.hold_from, color="goldenrod", linestyle="--", label="lowers below")
    top.axhline(profile.limit, color="black", linestyle=":", label="limit")
    marks = [0, profile.hold_from, profile.hold_to, profile.limit]
    top.set_yticks(marks, [f"{mark:g}" for mark in marks])
    top.set_ylabel(f"force (N)\nlinear to {profile.hold_to:g}, logarithmic above")
    bottom.step(*_envelope(time, roll), where="post", color="tab:blue", linewidth=2, label="roll")
    bottom.set(xlabel="time (s)", ylabel="roll (degrees)")
    if fallback := playback.fallback():
        for axes, label in ((top, None), (bottom, "fallback")):
            axes.axvspan(fallback[0], time[-1], color="grey", alpha=0.2, label=label)
        top.set_title("Fell back at {:.14g} s: {}".format(*fallback))
    figure.legend(loc="outside lower center", ncols=6)
    return figure


def _envelope(time: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Thin a long curve to the ends and extremes of short stretches, which keeps every spike."""
    size, kept = 1 + 4 * len(time) // MAX_POINTS, set()
    for start in range(0, len(time), size):
        part = values[start : start + size]
        kept |= {start + int(i) for i in (0, part.argmin(), part.argmax(), len(part) - 1)}
    return time[sorted(kept)], values[sorted(kept)]

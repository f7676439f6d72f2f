"""What a sweep found: a tidy table, a summary by setting, and a heat map."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl_assist.files import PathLike, refuse_existing, save_figure, write_table
from jaxrl_assist.stats import half_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CELLS = 16  # along one axis of the heat map; more values than this are binned
BINS = 8
FAILURES = ("endless", "diverged")  # the columns that mark a run with no score


@dataclass(frozen=True)
class Sweep:
    """`table` has a row a run: the `varied` names, `seed` and the scores. Seeds change fastest.

    `pandas.DataFrame(sweep.table)` takes it as it is. Greater values of `metric` are better.
    """

    varied: tuple[str, ...]
    seeds: int
    metric: str
    table: dict[str, np.ndarray] = field(repr=False)
    title: str = ""  # of the heat map: the algorithm and the environment

    def summary(self) -> list[dict[str, Any]]:
        """A row a setting, best first: each score's mean over seeds, and the metric's 95% interval.

        A setting ranks below all those where fewer seeds failed. Of two equals, the one that
        took fewer steps comes first.
        """
        columns = {name: self.table[name][:: self.seeds] for name in self.varied}
        for name in self.table:
            if name not in (*self.varied, "seed"):
                columns[name] = self._means(name)
            if name == self.metric:
                columns["ci95"] = half_interval(self._by_seed(name))
        order = self._ranking()
        return _rows({name: column[order] for name, column in columns.items()})

    def best(self) -> dict[str, Any]:
        """The varied values of the best setting."""
        top = self.summary()[0]
        if np.isnan(top[self.metric]):
            raise FloatingPointError("no run has a score: each reached NaN or ended no episode")
        return {name: top[name] for name in self.varied}

    def heat_map(
        self, x: str | None = None, y: str | None = None, metric: str | None = None
    ) -> "Figure":
        """The mean of `metric` by two varied names, the first two by default.

        Where several settings share a cell, it shows the one that ranks best.
        """
        from matplotlib.colors import ListedColormap
        from matplotlib.figure import Figure

        metric = metric or self.metric
        others = (name for name in self.varied if name not in (x, y))
        x, y = x or next(others, None), y or next(others, None)
        scores = [name for name in self.table if name not in (*self.varied, "seed")]
        for name, allowed in ((x, self.varied), (y, self.varied), (metric, scores)):
            if name is not None and name not in allowed:
                raise ValueError(f"{name!r} is not one of {', '.join(allowed)}")
        (columns, x_labels), (rows, y_labels) = self._axis(x), self._axis(y)
        cells = np.full((len(y_labels), len(x_labels)), np.nan)
        order = self._ranking()
        filled, first = np.unique((rows * len(x_labels) + columns)[order], return_index=True)
        cells.flat[filled] = self._means(metric)[order[first]]

        size = (max(6, 3 + 0.75 * len(x_labels)), 2.2 + 0.5 * len(y_labels))
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.subplots()
        # If all the cells read the same, a scale would show only rounding errors.
        tied = len({f"{value:.5g}" for value in cells[np.isfinite(cells)]}) < 2
        colours = ListedColormap(["lightgrey"]) if tied else None
        image = axes.imshow(cells, colours, origin="lower", aspect="auto")
        for row, column in np.argwhere(np.isfinite(cells)):
            value = cells[row, column]
            colour = "black" if tied or np.asarray(image.norm(value)) > 0.55 else "white"
            axes.text(column, row, f"{value:.5g}", ha="center", va="center", color=colour, size=8)
        axes.set_xticks(range(len(x_labels)), x_labels, rotation=30, ha="right")
        axes.set_yticks(range(len(y_labels)), y_labels)
        shared = len(filled) < len(rows)
        title = f"{metric}, mean of {self.seeds} seeds" + shared * "\n(each cell's best setting)"
        axes.set_title(f"{self.title}\n{title}".strip(), parse_math=False)
        axes.set(xlabel=x or "", ylabel=y or "")
        if not tied:
            figure.colorbar(image)
        return figure

    def save(self, folder: PathLike) -> None:
        """Write runs.csv, summary.csv and heat_map.png into `folder`, replacing nothing.

        Where a stopping rule ended runs, heat_map_steps.png shows how soon.
        """
        folder = Path(folder)
        for name in ("runs.csv", "summary.csv", "heat_map.png", "heat_map_steps.png"):
            refuse_existing(folder / name)
        write_table(folder / "runs.csv", _rows(self.table))
        write_table(folder / "summary.csv", self.summary())
        save_figure(self.heat_map(), folder / "heat_map.png")
        if np.any(self.table.get("stopped", False)):
            save_figure(self.heat_map(metric="steps"), folder / "heat_map_steps.png")

    def _ranking(self) -> np.ndarray:
        failures = [np.nan_to_num(self._means(name)) for name in FAILURES if name in self.table]
        return np.lexsort((self._means("steps"), -self._means(self.metric), *failures))

    def _by_seed(self, name: str) -> np.ndarray:
        return self.table[name].reshape(-1, self.seeds).T.astype(float)

    def _means(self, name: str) -> np.ndarray:
        return np.ma.filled(np.ma.masked_invalid(self._by_seed(name)).mean(axis=0), np.nan)

    def _axis(self, name: str | None) -> tuple[np.ndarray, list[str]]:
        """Each setting's cell along the axis of `name`, and the cells' labels."""
        if name is None:
            return np.zeros(len(self.table["seed"]) // self.seeds, int), [""]
        values = self.table[name][:: self.seeds]
        distinct, cells = np.unique(values, return_inverse=True)
        if len(distinct) <= MAX_CELLS or values.dtype == object:
            return cells, [f"{x:.5g}" if isinstance(x, float) else str(x) for x in distinct]
        edges = np.quantile(distinct, np.linspace(0, 1, BINS + 1))
        labels = [f"{low:.3g} to {high:.3g}" for low, high in itertools.pairwise(edges)]
        return np.searchsorted(edges[1:-1], values), labels


def _rows(columns: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    cells = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]

"""The report's figures."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from pisac.report import statistics, style
from pisac.report.scores import Aggregate, Band
from pisac.report.statistics import Estimate

Styles = dict[str, dict[str, Any]]
_FEW_SEEDS = 10  # Up to this many, each is drawn, since one failed seed defeats any interval.
_FEW_METHODS = 3  # With more, each band is fainter, so that together they do not hide the lines.


def _short(name: str) -> str:
    return textwrap.fill(name, 45)


def _panels(tasks: Sequence[str], legend: dict[str, dict[str, Any]]) -> tuple[Figure, dict[str, Any]]:
    """A panel per task, over one legend."""
    columns = min(len(tasks), 3 if len(tasks) <= 9 else 5)
    rows, width = math.ceil(len(tasks) / columns), max(3.2 * columns, 5.0)
    labels = [_short(label) for label in legend]
    longest = max(len(line) for label in labels for line in label.splitlines())
    legend_columns = max(1, min(len(labels), int(width / (0.6 + 0.07 * longest))))
    legend_lines = math.ceil(len(labels) / legend_columns) * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(width, 2.7 * rows + 0.2 * legend_lines + 0.1))
    panels = {task: figure.add_subplot(rows, columns, index + 1, title=task) for index, task in enumerate(tasks)}
    handles = [Line2D([], [], **line) for line in legend.values()]
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns, handlelength=3)
    return figure, panels


def _draw(axes: Any, x: np.ndarray, estimate: Estimate, line: dict[str, Any], methods: int) -> None:
    """One method's mean and band. The band leaves the axis's range alone, since that of two seeds can be vast."""
    axes.plot(x, estimate.value, markevery=max(1, len(x) // 10), **line)
    limits = axes.dataLim.frozen()
    alpha = 0.07 * line["linewidth"] * min(1, _FEW_METHODS / methods)
    axes.fill_between(x, estimate.low, estimate.high, color=line["color"], alpha=alpha, linewidth=0)
    axes.dataLim.set(limits)


def _draw_seeds(axes: Any, x: float, seeds: np.ndarray, colour: str) -> None:
    if 1 < len(seeds) <= _FEW_SEEDS:
        axes.plot(np.full(len(seeds), x), seeds, "_", color=colour, markersize=6, markeredgewidth=0.8)


def curves(bands: dict[tuple[str, str], Band], styles: Styles, unit: str, measure: str = "return") -> Figure:
    bands = {key: band for key, band in bands.items() if len(band.x)}
    legend = {}
    for method in dict.fromkeys(method for method, _ in bands):
        counts = np.concatenate([band.seeds for (other, _), band in bands.items() if other == method])
        seeds = f"{counts.min()}–{counts.max()}" if counts.min() < counts.max() else str(counts.max())
        legend[f"{method} ({seeds} {'seed' if seeds == '1' else 'seeds'})"] = styles[method]
    figure, panels = _panels(sorted({task for _, task in bands}), legend)
    for (method, task), band in bands.items():
        _draw(panels[task], band.x, band.estimate, styles[method], len(legend))
        if 1 < len(band.values) <= _FEW_SEEDS:
            marker = "_" if len(band.x) == 1 else ""
            width = styles[method]["linewidth"] / 3
            panels[task].plot(band.x, band.values.T, marker=marker, color=styles[method]["color"], linewidth=width)
        for index in np.flatnonzero(np.diff(band.seeds) < 0)[:3] + 1:
            point = (band.x[index], band.estimate.value[index])
            panels[task].annotate(
                f"n={band.seeds[index]}",
                point,
                (2, 4),
                textcoords="offset points",
                fontsize=6,
                color=styles[method]["color"],
            )
    for axes in panels.values():
        axes.set(xlabel=unit, ylabel=measure, xlim=(0, None))
        if unit != "hours":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def by_category(cells: dict[str, dict[tuple[str, str], np.ndarray]], styles: Styles, measure: str) -> Figure:
    """For each task, the methods' means, intervals and seeds side by side. A cell's first column is its scores."""
    methods = [method for method in styles if any(key[0] == method for found in cells.values() for key in found)]
    marks = {method: styles[method] | {"linestyle": "", "markersize": 5} for method in methods}
    figure, panels = _panels(list(cells), marks)
    for task, found in cells.items():
        categories, axes = list(dict.fromkeys(category for _, category in found)), panels[task]
        for (method, category), rows in found.items():
            x = categories.index(category) + 0.6 * ((methods.index(method) + 0.5) / len(methods) - 0.5)
            estimate, colour = statistics.mean([rows[:, 0]]), marks[method]["color"]
            axes.add_artist(Line2D([x, x], [estimate.low, estimate.high], color=colour, alpha=0.25, linewidth=4))
            axes.plot(x, estimate.value, **marks[method])
            _draw_seeds(axes, x, rows[:, 0], colour)
        axes.set_xticks(
            range(len(categories)), map(_short, categories), rotation=25, ha="right", rotation_mode="anchor"
        )
        axes.set(ylabel=measure, xlim=(-0.5, len(categories) - 0.5))
    return figure


def _label_rows(axes: Any, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), [_short(label) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)


def across_tasks(aggregate: Aggregate, styles: Styles) -> Figure:
    """The means with every run's score, the performance profiles, and the probabilities of improvement."""
    rows = max(len(aggregate.scores), len(aggregate.pairs))
    height = max(2.7, 1 + 0.3 * rows) + 0.2 * math.ceil(len(aggregate.scores) / 4)
    figure = Figure(figsize=(11 if aggregate.pairs else 7.5, height))
    figure.suptitle(aggregate.measure.title)
    left, middle, *right = figure.subplots(1, 3 if aggregate.pairs else 2)
    unit = "normalised return" if aggregate.normalization else "return"
    everything = np.concatenate([seeds for scores in aggregate.scores.values() for seeds in scores])
    thresholds = np.linspace(min(0, everything.min()), everything.max(), 101)
    for row, (method, scores) in enumerate(aggregate.scores.items()):
        mean, runs, colour = statistics.mean(scores), np.concatenate(scores), styles[method]["color"]
        left.plot([mean.low, mean.high], [row, row], color=colour, linewidth=8, alpha=0.3, solid_capstyle="butt")
        left.plot(mean.value, row, "|", color=colour, markersize=14, markeredgewidth=2)
        left.plot(runs, np.full(len(runs), row), ".", color=colour, markersize=3)
        middle.plot(thresholds, statistics.profile(scores, thresholds), markevery=10, **styles[method])
    _label_rows(left, list(aggregate.scores))
    left.set_xlabel(f"mean {unit}, and each run's")
    middle.set(xlabel=f"{unit} τ", ylabel="share of runs above τ")
    handles = [Line2D([], [], **styles[method]) for method in aggregate.scores]
    figure.legend(handles, list(map(_short, aggregate.scores)), loc="outside lower center", ncols=4, handlelength=3)
    for axes in right:
        for row, ((method, _), chance) in enumerate(aggregate.pairs.items()):
            axes.plot(chance, row, "o", color=styles[method]["color"])
        _label_rows(axes, [f"{x} > {y}" for x, y in aggregate.pairs])
        axes.axvline(0.5, color="grey", linewidth=0.8)
        axes.set(xlabel="probability of improvement", xlim=(-0.04, 1.04))
    return figure


def sensitivity(setting: str, lines: dict[tuple[str, str], dict[float, np.ndarray]], title: str) -> Figure:
    styles = {name: style.line(index) for index, name in enumerate(dict.fromkeys(name for name, _ in lines))}
    figure, panels = _panels(sorted({task for _, task in lines}), styles)
    for (name, task), scores in lines.items():
        estimates = np.array([statistics.mean([scores[value]]) for value in sorted(scores)])
        _draw(panels[task], np.array(sorted(scores)), Estimate(*estimates.T), styles[name], len(styles))
        for value, seeds in scores.items():
            _draw_seeds(panels[task], value, seeds, styles[name]["color"])
    values = sorted({value for scores in lines.values() for value in scores})
    sizes = [abs(value) for value in values if value]
    for axes in panels.values():
        if max(sizes) >= 10 * min(sizes):
            axes.set_xscale("symlog", linthresh=min(sizes))  # Logarithmic, with room for 0.
            axes.minorticks_off()
        shown = values[:: math.ceil(len(values) / 8)]
        axes.set_xticks(shown, [f"{value:g}" for value in shown])
        axes.set(xlabel=setting, ylabel=title.lower())
    return figure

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


def _draw(axes: Any, x: np.ndarray, estimate: Estimate, line: dict[str, Any]) -> None:
    axes.plot(x, estimate.value, markevery=max(1, len(x) // 10), **line)
    axes.fill_between(x, estimate.low, estimate.high, color=line["color"], alpha=0.11 * line["linewidth"], linewidth=0)


def curves(bands: dict[tuple[str, str], Band], styles: Styles, unit: str, measure: str = "return") -> Figure:
    bands = {key: band for key, band in bands.items() if len(band.x)}
    legend = {}
    for method in dict.fromkeys(method for method, _ in bands):
        counts = np.concatenate([band.seeds for (other, _), band in bands.items() if other == method])
        seeds = f"{counts.min()}–{counts.max()}" if counts.min() < counts.max() else str(counts.max())
        legend[f"{method} ({seeds} {'seed' if seeds == '1' else 'seeds'})"] = styles[method]
    figure, panels = _panels(sorted({task for _, task in bands}), legend)
    for (method, task), band in bands.items():
        _draw(panels[task], band.x, band.estimate, styles[method])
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


def by_category(estimates: dict[str, dict[tuple[str, str], Estimate]], styles: Styles, measure: str) -> Figure:
    """For each task, the methods' means and intervals side by side, by (method, category)."""
    methods = [method for method in styles if any(key[0] == method for found in estimates.values() for key in found)]
    marks = {method: styles[method] | {"linestyle": "", "markersize": 5} for method in methods}
    figure, panels = _panels(list(estimates), marks)
    for task, found in estimates.items():
        categories, axes = list(dict.fromkeys(category for _, category in found)), panels[task]
        for (method, category), estimate in found.items():
            x = categories.index(category) + 0.6 * ((methods.index(method) + 0.5) / len(methods) - 0.5)
            axes.plot([x, x], [estimate.low, estimate.high], color=marks[method]["color"], alpha=0.5, linewidth=2)
            axes.plot(x, estimate.value, **marks[method])
        axes.set_xticks(
            range(len(categories)), map(_short, categories), rotation=25, ha="right", rotation_mode="anchor"
        )
        axes.set(ylabel=measure, xlim=(-0.5, len(categories) - 0.5))
    return figure


def _intervals(axes: Any, estimates: dict[str, Estimate], colours: Sequence[str]) -> None:
    for row, (estimate, colour) in enumerate(zip(estimates.values(), colours)):
        axes.plot(
            [estimate.low, estimate.high], [row, row], color=colour, linewidth=6, alpha=0.45, solid_capstyle="butt"
        )
        axes.plot(estimate.value, row, "|", color=colour, markersize=11, markeredgewidth=2)
    axes.set_yticks(range(len(estimates)), [_short(name) for name in estimates])
    axes.set_ylim(len(estimates) - 0.5, -0.5)


def across_tasks(aggregate: Aggregate, styles: Styles) -> Figure:
    """The interquartile mean, the performance profiles, and the probabilities of improvement."""
    rows = max(len(aggregate.scores), len(aggregate.pairs))
    figure = Figure(
        figsize=(11 if aggregate.pairs else 7.5, max(2.7, 1 + 0.3 * rows) + 0.2 * math.ceil(len(aggregate.scores) / 4))
    )
    figure.suptitle(aggregate.measure.title)
    left, middle, *right = figure.subplots(1, 3 if aggregate.pairs else 2)
    means = {method: statistics.interquartile_mean(scores) for method, scores in aggregate.scores.items()}
    _intervals(left, means, [styles[method]["color"] for method in means])
    left.set_xlabel("interquartile mean of the return")
    everything = np.concatenate([seeds for scores in aggregate.scores.values() for seeds in scores])
    thresholds = np.linspace(min(0, everything.min()), everything.max(), 101)
    for method, scores in aggregate.scores.items():
        _draw(middle, thresholds, statistics.profile(scores, thresholds), styles[method])
    middle.set(xlabel="return τ", ylabel="share of runs above τ")
    handles = [Line2D([], [], **styles[method]) for method in means]
    figure.legend(handles, list(map(_short, means)), loc="outside lower center", ncols=4, handlelength=3)
    for axes in right:
        chances = {f"{x} > {y}": estimate for (x, y), estimate in aggregate.pairs.items()}
        _intervals(axes, chances, [styles[x]["color"] for x, _ in aggregate.pairs])
        axes.axvline(0.5, color="grey", linewidth=0.8)
        axes.set(xlabel="probability of improvement", xlim=(-0.02, 1.02))
    return figure


def sensitivity(setting: str, lines: dict[tuple[str, str], dict[float, np.ndarray]], title: str) -> Figure:
    styles = {name: style.line(index) for index, name in enumerate(dict.fromkeys(name for name, _ in lines))}
    figure, panels = _panels(sorted({task for _, task in lines}), styles)
    for (name, task), scores in lines.items():
        estimates = np.array([statistics.mean([scores[value]]) for value in sorted(scores)])
        _draw(panels[task], np.array(sorted(scores)), Estimate(*estimates.T), styles[name])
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

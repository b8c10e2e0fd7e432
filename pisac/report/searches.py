"""What a search of settings found: its trials, and which settings mattered."""

import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from pisac.errors import InputError
from pisac.report import style
from pisac.report.markup import TextTable
from pisac.storage.run_dir import SEARCH_SUMMARY

HOW_TO_READ = (
    "Each dot is a finished trial, and each × one that was stopped early or failed. A setting's importance is its "
    "share in what sets the best quarter of the trials apart. It is rough below a few dozen trials. The best score is "
    "too high, because it was chosen: measure that trial's settings on fresh seeds."
)
_PANELS_IN_A_ROW = 4


def read(folder: Path) -> tuple[Figure, list[TextTable]] | None:
    """The figure and the tables of the search in `folder`, or None if no trial of it has finished."""
    try:
        summary = json.loads((folder / SEARCH_SUMMARY).read_bytes())
        return (_figure(summary), _tables(summary)) if summary["best"] else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / SEARCH_SUMMARY} is damaged ({error!r}). Delete it, and sweep again.") from None


def _names(summary: dict[str, Any]) -> list[str]:
    """The searched settings, the most important first."""
    return sorted(summary["best"]["settings"], key=lambda name: -summary["importance"].get(name, 0))


def _tables(summary: dict[str, Any]) -> list[TextTable]:
    names, rows = _names(summary), []
    for trial in sorted(summary["trials"], key=lambda trial: (trial["score"] is None, -(trial["score"] or 0))):
        score = trial["state"] if trial["score"] is None else f"{trial['score']:.4g}"
        rows.append([str(trial["number"]), score, *(trial["settings"][name] for name in names)])
    note = "A score is the mean of all evaluations of a trial's runs."
    tables = [TextTable("Trials, the best first", ["trial", "score", *names], rows, note)]
    if summary["importance"]:
        shares = [[name, f"{summary['importance'].get(name, 0):.0%}"] for name in names]
        tables.insert(0, TextTable("Which settings mattered", ["setting", "importance"], shares))
    return tables


def _figure(summary: dict[str, Any]) -> Figure:
    """The score against each setting. Trials without a score lie along the bottom."""
    names, trials = _names(summary), summary["trials"]
    columns = min(len(names), _PANELS_IN_A_ROW)
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(max(3.0 * columns, 4.0), 2.7 * rows))
    for index, name in enumerate(names):
        axes = figure.add_subplot(rows, columns, index + 1, xlabel=name, ylabel="score")
        values = [trial["settings"][name] for trial in trials]
        try:
            values = list(map(float, values))
            if 0 < 10 * min(values) <= max(values):
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
                axes.minorticks_off()
        except ValueError:
            axes.margins(x=0.3)  # They are choices.
        for value, trial in zip(values, trials):
            if trial["score"] is None:
                axes.plot([value], [0.03], "x", color="grey", transform=axes.get_xaxis_transform())
            else:
                axes.plot([value], [trial["score"]], "o", color=style.COLOURS[trial == summary["best"]], markersize=4)
        axes.margins(y=0.15)
        if name in summary["importance"]:
            axes.set_title(f"importance {summary['importance'][name]:.0%}")
    return figure

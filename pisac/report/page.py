"""`pisac report`: writes the scores, tables and figures, and the page that holds them all."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from pisac import naming
from pisac.errors import warn
from pisac.report import baselines, figures, markup, methods, runs, scores, searches, study, style
from pisac.report.curve import SCORE_COLUMNS, Curve
from pisac.report.markup import TextTable
from pisac.storage import ledger, logs, tables
from pisac.storage.run_dir import SEARCH_SUMMARY, find_runs

_BUDGETS = (100_000, 500_000)
_BAND_COLUMNS = ("low", "high", "seeds")
_CURVES = (
    "Thick lines are means over seeds, and bands their 95% t intervals. Up to ten seeds are drawn as thin lines. "
    "A seed drops out where it ends, marked n=…, and curves.csv has the count behind every point."
)
_HOURS = (
    "Time spent in each run, evaluations included. It depends on the machine and on what else ran there. "
    "A curve ends with its quickest seed."
)
_ACROSS = (
    "Left: the mean and its 95% interval, with a dot for each run. Middle: the share of runs above each return; a "
    "curve that lies higher is better. Right: the chance that one method's run beats the other's."
)


class _Page:
    """The page's parts, its tables and its files, as they are made."""

    def __init__(self, styles: figures.Styles, unit: str) -> None:
        self.styles, self.unit = styles, unit
        self.parts: list[str] = []
        self.tables: list[TextTable] = []
        self.files: dict[str, bytes] = {}

    def section(self, title: str, how_to_read: str = "") -> None:
        self.parts.append(markup.section(title, how_to_read))

    def figure(self, name: str, figure: Figure) -> None:
        self.files |= {f"{name}.{kind}": style.encode(figure, kind) for kind in ("png", "pdf")}
        self.parts.append(markup.image(self.files[f"{name}.png"], name.replace("_", " ")))

    def add_tables(self, made: Sequence[TextTable]) -> None:
        self.tables += made
        self.parts += [table.html() for table in made]

    def csv(self, name: str, header: Sequence[str], rows: Sequence[Sequence]) -> None:
        self.files[name] = tables.format_rows([header, *rows]).encode()


def _natural_order(name: str) -> tuple:
    """Puts the plain arm first, and batch_size=64 before batch_size=128."""
    pieces = re.split(r"(\d+\.?\d*(?:e[-+]?\d+)?)", name)
    return name != "pisac", [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def _band_rows(bands: dict[tuple[str, str], scores.Band]) -> list[tuple]:
    return [
        (*key, int(frames), *("" if number != number else round(number, 4) for number in numbers), seeds)
        for key, band in bands.items()
        for frames, seeds, *numbers in zip(band.x, band.seeds, *band.estimate)
    ]


def _add_searches(page: _Page, folders: Sequence[Path]) -> None:
    for number, folder in enumerate(find_runs(folders, SEARCH_SUMMARY)):
        if found := searches.read(folder):
            page.section(f"The search in {folder.name}", searches.HOW_TO_READ)
            page.figure(f"search{number or ''}", found[0])
            page.add_tables(found[1])


def _add_curves(page: _Page, ours: scores.Groups, everyone: scores.Groups, least_frames: int) -> None:
    # Baselines often go on much longer, and would squeeze our curves into a corner.
    limit = max(least_frames, 1.1 * max(curve.frames[-1] for curves in ours.values() for curve in curves))
    by_frames = {key: scores.band(curves, limit=limit) for key, curves in everyone.items()}
    page.section(f"Return against {page.unit}", _CURVES)
    page.figure("curves_frames", figures.curves(by_frames, page.styles, page.unit))
    page.csv("curves.csv", ("method", "task", "frames", "return", *_BAND_COLUMNS), _band_rows(by_frames))
    page.section("Return against hours", _HOURS)
    by_hours = {key: scores.band(curves, by_hours=True) for key, curves in ours.items()}
    page.figure("curves_hours", figures.curves(by_hours, page.styles, "hours"))


def _measures(ours: scores.Groups, everyone: scores.Groups, budgets: Sequence[int], unit: str) -> list[scores.Measure]:
    at_budgets = [scores.at_frames(everyone, frames, unit) for frames in budgets]
    longest = max(int(curve.frames[-1]) for curves in ours.values() for curve in curves)
    reached = [frames for frames in budgets if frames <= longest] or [longest]
    return [*at_budgets, *(scores.mean_up_to(ours, frames, unit) for frames in reached), scores.at_end(ours)]


def _add_outcome(page: _Page, name: str, curves: list[Curve], budgets: Sequence[int]) -> list[tuple]:
    """Draws and tabulates success or cost as the returns are, if any run has it. Returns rows for metrics.csv."""
    groups = scores.group([dataclasses.replace(c, returns=c.outcomes[name]) for c in curves if name in c.outcomes])
    if not groups:
        return []
    bands = {key: scores.band(group) for key, group in groups.items()}
    page.section(f"{name.capitalize()} against {page.unit}", "The mean over each evaluation's episodes.")
    page.figure(f"curves_{name}", figures.curves(bands, page.styles, page.unit, name))
    page.add_tables(
        [measure.table(name) for measure in _measures(groups, groups, budgets, page.unit) if measure.scores]
    )
    return [(name, *row) for row in _band_rows(bands)]


def _add_scores(page: _Page, curves: list[Curve], others: list[Curve], budgets: Sequence[int]) -> None:
    measures = _measures(scores.group(curves), scores.group([*curves, *others]), budgets, page.unit)
    page.section("Scores by task", "The highest mean of each row is bold, however slight its lead.")
    tabulated = [*measures, *(measure.human_normalized() for measure in measures)]
    page.add_tables([measure.table() for measure in tabulated if measure.scores])
    page.parts += [markup.element("p", f"{m.title}: no run has got this far.") for m in measures if not m.scores]
    page.section("Across tasks", _ACROSS)
    for measure in measures:
        if aggregate := scores.aggregate(measure, curves, others):
            page.figure(f"across_tasks_{measure.name}", figures.across_tasks(aggregate, page.styles))
            page.add_tables(aggregate.tables())


def _add_study(
    page: _Page, folders: Sequence[Path], curves: list[Curve], asked: Sequence[str], notes: list[str]
) -> list[tuple]:
    """Adds robustness, probes and logged metrics. Returns rows for metrics.csv."""
    measured = study.read_measurements(folders, curves, notes)
    if cells := study.robustness(curves, measured):
        page.section(
            "Robustness", "What `pisac eval` measured under each condition: means, 95% intervals, and each seed."
        )
        page.figure("robustness", figures.by_category(cells, page.styles, "return"))
        page.add_tables(study.robustness_tables(cells))
    of_probes = [tag for tag in asked if tag.partition("/")[0].lower() == study.PROBES.lower()]
    if cells := study.probes(curves, measured, of_probes):
        page.section(
            "Linear probes", "How much of the task's state a linear map reads from the feature. 1 is all of it."
        )
        page.figure("probes", figures.by_category(cells, page.styles, "R² on held-out episodes"))
        page.add_tables(study.tables(cells, "R² of the linear probes", 2))
    rows = []
    for tag, found in study.metric_curves(curves, [tag for tag in asked if tag not in of_probes], notes).items():
        bands = {key: scores.band(group) for key, group in scores.group(found).items()}
        page.section(tag, "From train.csv: means and 95% intervals over seeds.")
        name = f"metric_{re.sub(r'[^a-z0-9]+', '_', tag.lower())}"
        name = naming.folder_name(["metric", tag]) if f"{name}.png" in page.files else name
        page.figure(name, figures.curves(bands, page.styles, page.unit, study.axis_label(tag)))
        rows += [(tag, *row) for row in _band_rows(bands)]
    return rows


def write(
    folders: Sequence[Path],
    out: Path,
    baseline_files: Sequence[Path] = (),
    metrics: Sequence[str] = (),
    budgets: Sequence[int] = (),
    renames: Sequence[str] = (),
) -> Path:
    """Writes the report, and returns the page's path. Nothing is written until all input has been read."""
    curves, notes = runs.read_runs(folders)
    curves.sort(key=lambda curve: _natural_order(curve.method))
    others = baselines.read(baseline_files, curves, notes)
    end = scores.at_end(scores.group(curves))
    sensitivities, differences = scores.sensitivities(scores.group(curves), end), methods.differences(curves)
    methods.rename([*curves, *others], renames)
    notes += baselines.protocol_notes(curves, others)
    offline = [curve for curve in curves if curve.axis != "frames"]
    if offline:
        notes.append("Offline runs collect no frames, so their curves and tables count updates.")
    unit = "updates" if len(offline) == len(curves) else "frames"
    by_default = _BUDGETS if unit == "frames" else [min(curve.reached for curve in curves)]
    ours, budgets = scores.group(curves), sorted(set(budgets)) or by_default
    everyone = ours | scores.group(others)
    page = _Page(
        {name: style.line(index) for index, name in enumerate(dict.fromkeys(name for name, _ in everyone))}, unit
    )
    for method in {curve.method for curve in others}:
        page.styles[method] |= {"linewidth": 0.8, "markersize": 2.5, "zorder": 1.9}

    with style.applied():
        _add_searches(page, folders)
        _add_curves(page, ours, everyone, budgets[0])
        rows = [row for name in logs.OUTCOMES for row in _add_outcome(page, name, curves, budgets)]
        shown = {row[0] for row in rows}
        rows += _add_study(page, folders, curves, [tag for tag in metrics if tag.lower() not in shown], notes)
        if rows:
            page.csv("metrics.csv", ("metric", "method", "task", "frames", "mean", *_BAND_COLUMNS), rows)
        _add_scores(page, curves, others, budgets)
        for setting, lines in sensitivities.items():
            page.section(f"Return against {setting}", "Each run's last evaluation: mean and 95% interval.")
            page.figure(naming.folder_name(["grid", setting]), figures.sensitivity(setting, lines, end.title))
    if differences:
        page.section("Methods")
        page.add_tables(differences)

    for note in notes:
        warn(note)
    opening = [markup.element("p", text) for text in (f"{len(curves)} runs. Frames count the action repeat.", *notes)]
    page.csv("scores.csv", SCORE_COLUMNS, runs.score_rows(sorted(curves, key=lambda curve: curve.method)))
    texts = {
        "tables.md": "\n".join(
            [*(table.markdown() for table in page.tables), *(f"- {markup.markdown(n)}" for n in notes)]
        ),
        "tables.tex": "\n".join(table.latex() for table in page.tables),
        "index.html": markup.page("pisac report", [*opening, *page.parts]),
    }
    ledger.write_output(
        "report",
        out,
        page.files | {name: text.encode() for name, text in texts.items()},
        baselines.files_in(baseline_files),
    )
    return out / "index.html"

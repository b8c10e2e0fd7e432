"""What a report shows besides the learning curves: logged metrics, returns under other conditions, and probes."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pisac.errors import InputError, suggest
from pisac.report import scores, statistics
from pisac.report.curve import Curve
from pisac.report.markup import TextTable
from pisac.storage import logs, measurements
from pisac.storage.measurements import Measurement
from pisac.storage.run_dir import RunDir, find_runs

PROBES = "Probes"
CLEAN = "none"
# Shown unasked, where runs have them.
_USUAL = {"CEB/Iyz": "I(Y;Z), nats", "CEB/Ixz_y": "I(X;Z|Y), nats", "Encoder/effective_rank": "effective rank"}
# By task, then by method and category: one row for each seed.
Cells = dict[str, dict[tuple[str, str], np.ndarray]]


def metric_curves(curves: Sequence[Curve], asked: Sequence[str], notes: list[str]) -> dict[str, list[Curve]]:
    """For each tag, the runs' curves with that column of train.csv in place of their returns."""
    columns = {}
    for curve in curves:
        try:
            path = RunDir(curve.folder).train_csv
            columns[curve.folder] = logs.read(path) if path.exists() else {}
        except InputError as damage:
            notes.append(f"{curve.folder.name} has no metrics here. {damage}")
    known = {tag for log in columns.values() for tag in log}
    by_lower_case = {tag.lower(): tag for tag in known}
    found = collections.defaultdict(list)
    for typed in dict.fromkeys(asked) or _USUAL:
        tag = typed if typed in known else by_lower_case.get(typed.lower(), typed)
        if asked and tag not in known:
            hint = suggest(tag, [*known, PROBES]) if known else "The runs have no train.csv."
            raise InputError(f"--metric: no run has logged '{tag}'. {hint}")
        for curve in curves:
            log = columns.get(curve.folder, {})
            if tag in log and (logged := np.isfinite(log[tag])).any():
                found[tag].append(dataclasses.replace(curve, frames=log[curve.axis][logged], returns=log[tag][logged]))
    return found


def axis_label(tag: str) -> str:
    return _USUAL.get(tag, tag)


def read_measurements(
    folders: Sequence[Path], curves: Sequence[Curve], notes: list[str]
) -> dict[Path, list[Measurement]]:
    """The measurements of each run: those beside it, and those from `eval --out` that name it."""
    found: dict[Path, list[Measurement]] = {curve.folder: [] for curve in curves}
    for place in find_runs(folders, measurements.FOLDER):
        for path in sorted((place / measurements.FOLDER).glob("*.json")):
            try:
                measured = measurements.read(path)
            except InputError as damage:
                notes.append(str(damage))
                continue
            named = place if RunDir(place).record.exists() else Path(measured.run)
            moved = [folder for folder in found if folder.name == named.name and not named.exists()]
            run = moved[0] if len(moved) == 1 else named
            if run in found and measured.is_of(RunDir(run)):
                found[run].append(measured)
            elif run in found:
                notes.append(f"{path} is left out: it measured other weights than {run.name} now has.")
    return found


def _latest(measured: Sequence[Measurement], kind: str) -> dict[str, Measurement]:
    """Each condition's measurement of the latest snapshot, with the most episodes."""
    ordered = sorted(measured, key=lambda each: (each.frames, each.options.get("episodes", 0)))
    return {each.condition: each for each in ordered if each.kind == kind}


def _cells(curves: Sequence[Curve], of_run: Callable[[Curve], dict[str, list[float]]]) -> Cells:
    cells: dict[str, dict] = collections.defaultdict(lambda: collections.defaultdict(list))
    for curve in curves:
        for category, row in of_run(curve).items():
            cells[curve.task][curve.method, category].append(row)
    return {task: {key: np.array(rows) for key, rows in found.items()} for task, found in sorted(cells.items())}


def robustness(curves: Sequence[Curve], measured: dict[Path, list[Measurement]]) -> Cells:
    """The returns under each condition. A row is (return, clean return at that snapshot or NaN, frames)."""

    def of_run(curve: Curve) -> dict[str, list[float]]:
        own = measured[curve.folder]
        clean = dict(zip(curve.frames.tolist(), curve.returns)) if curve.trained_clean else {}
        clean |= {m.frames: np.mean(m.values["return"]) for m in own if (m.kind, m.condition) == ("returns", CLEAN)}
        latest = sorted(_latest(own, "returns").values(), key=lambda m: (m.condition != CLEAN, m.condition))
        return {
            m.condition: [float(np.mean(m.values["return"])), clean.get(m.frames, np.nan), m.frames] for m in latest
        }

    return _cells(curves, of_run)


def probes(curves: Sequence[Curve], measured: dict[Path, list[Measurement]], asked: Sequence[str]) -> Cells:
    """The probes' R², with a row for each run. `asked` holds `Probes`, or `Probes/TARGET`."""
    targets = {tag.partition("/")[2] for tag in asked}

    def of_run(curve: Curve) -> dict[str, list[float]]:
        return {
            target if condition == CLEAN else f"{target} under {condition}": [float(np.nanmean(by_dimension))]
            for condition, each in _latest(measured[curve.folder], "probes").items()
            for target, by_dimension in each.values.items()
            if np.isfinite(by_dimension).any() and (not asked or targets & {"", target})
        }

    cells = _cells(curves, of_run)
    if asked and not cells:
        raise InputError(f"--metric {asked[0]}: no run has such a probe. Run `pisac inspect` on the runs first.")
    return cells


def tables(cells: Cells, title: str, digits: int, note: str = "") -> list[TextTable]:
    """A table of methods by categories for each task."""
    return [
        scores.comparison_table(
            f"{title}, {task}",
            "method",
            {key: (statistics.mean([rows[:, 0]]), f" ({len(rows)})") for key, rows in found.items()},
            digits,
            f"{scores.INTERVALS} {note}".strip(),
            best_in="column",
        )
        for task, found in cells.items()
    ]


def robustness_tables(cells: Cells) -> list[TextTable]:
    frames = sorted({int(frames) for found in cells.values() for rows in found.values() for frames in rows[:, 2]})
    made = tables(cells, "Return by condition", 1, f"Snapshots at {', '.join(f'{n:,}' for n in frames)} frames.")
    for task, found in cells.items():
        paired = {key: rows[np.isfinite(rows[:, 1]), :2] for key, rows in found.items() if key[1] != CLEAN}
        shares = {
            key: (share, f" ({len(rows)})")
            for key, rows in paired.items()
            if len(rows) and (share := statistics.paired_ratio(rows[:, 0], rows[:, 1]))
        }
        note = "The mean return under the condition over the same runs' clean one. Negative returns give none."
        if shares:
            title = f"Share of the clean return that is kept, {task}"
            made.append(scores.comparison_table(title, "method", shares, 2, note, "column"))
    return made

"""Reads other people's curves."""

import collections
import gzip
import json
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pisac.config import sources, tasks
from pisac.config.settings import FIELDS, TARGET
from pisac.config.syntax import format_value
from pisac.errors import InputError, describe, suggest
from pisac.report.curve import SCORE_COLUMNS, Curve
from pisac.storage.tables import MAX_TABLE_BYTES, MissingColumn, Table

# The columns of method, task, seed, frames and return: in our files, in DrQ's, and in DrQ-v2's.
_LAYOUTS = (
    SCORE_COLUMNS,
    ("agent", "env", "seed", "step", "episode_reward"),
    ("agent", "task", "seed", "frame", "episode_reward"),
)
_WINDOW = 10_000  # Frames.
_MOST_NOTES = 5


class Point(NamedTuple):
    method: str
    task: str
    seed: str
    window: float  # The points of one window are averaged.
    frames: float
    value: float


def _tidy(name: str) -> str:
    """One spelling for names that look alike. A spreadsheet may also have turned the seed 1 into 1.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFKC", name).split()))


def _from_table(path: Path) -> Iterator[Point]:
    refusals = []
    for columns in _LAYOUTS:
        try:
            table = Table(path, columns)
        except MissingColumn as refusal:
            refusals.append(refusal)
            continue
        names = zip(*(map(_tidy, table.texts(column)) for column in columns[:3]))
        numbers = zip(table.line_numbers, table.numbers(columns[3], whole=True), table.numbers(columns[4]))
        seen: dict[tuple, float] = {}
        for (method, task, seed), (line, frames, value) in zip(names, numbers):
            # DrQ's files have a row for each episode, and ours one for each evaluation.
            twice = (
                columns == SCORE_COLUMNS
                and seen.setdefault((method.lower(), task.lower(), seed, frames), value) != value
            )
            if twice or frames < 0:
                problem = f"has two returns at {frames:.0f} frames" if twice else "is below 0 frames"
                raise InputError(
                    f"{path}, line {line}: {method} on {task}, seed {seed}, {problem}. Give one row per evaluation."
                )
            yield Point(method, task, seed, frames, frames, value)
        return
    raise InputError(f"{refusals[0]} The files of DrQ, DrQ-v2 and Dreamer are read too.")


def _from_json(path: Path) -> Iterator[Point]:
    """Dreamer's. They may list single episodes, which are averaged over windows of frames."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if len(data := file.read(MAX_TABLE_BYTES + 1)) > MAX_TABLE_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_TABLE_BYTES // 10**6} MB")
        for run in json.loads(data):
            method, task, seed = (_tidy(str(run[key])) for key in ("method", "task", "seed"))
            for frames, value in zip(run["xs"], run["ys"], strict=True):
                if value is not None and math.isfinite(value):
                    yield Point(method, task, seed, math.ceil(frames / _WINDOW), float(frames), float(value))
    except (OSError, EOFError, ValueError, KeyError, TypeError, OverflowError, zlib.error) as error:
        raise InputError(f"Cannot read {path} as a list of {{task, method, seed, xs, ys}}: {describe(error)}") from None


def files_in(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the curve files in it."""
    found = []
    for path in paths:
        inside = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in (".csv", ".json", ".gz")]
        found += inside or [path]
    return list(dict.fromkeys(found))


def read(paths: Sequence[Path], ours: Sequence[Curve], notes: list[str]) -> list[Curve]:
    our_tasks = {curve.task for curve in ours}
    known_tasks = {task.lower(): task for task in (*tasks.SUITE_TASKS, *our_tasks)}
    known_methods: dict[str, str] = {}
    windows: dict[tuple[str, str, str], dict[float, list[Point]]] = collections.defaultdict(dict)
    for path in files_in(paths):
        points = list((_from_json if path.suffix.lower() in (".json", ".gz") else _from_table)(path))
        if not points:
            raise InputError(f"{path} has no rows.")
        spelled = {task: tasks.respell(task) for task in {point.task for point in points}}
        for point in points:
            method = known_methods.setdefault(point.method.lower(), point.method)
            task = known_tasks.setdefault(spelled[point.task].lower(), point.task)
            windows[method, task, point.seed].setdefault(point.window, []).append(point)
    own_names, curves = {curve.method for curve in ours}, []
    for (method, task, seed), by_window in sorted(windows.items()):
        means = [(max(p.frames for p in each), np.mean([p.value for p in each])) for each in by_window.values()]
        frames, returns = np.array(sorted(means)).T
        name = f"{method} (baseline)" if method in own_names else method
        curves.append(Curve(task, seed, frames.astype(np.int64), returns, int(frames[-1]), method=name))
    theirs, real = {curve.task for curve in curves}, [*tasks.SUITE_TASKS, *our_tasks]
    unknown = sorted(theirs - set(real))
    notes += [f"The baselines' task '{task}' matches no task. {suggest(task, real)}" for task in unknown[:_MOST_NOTES]]
    if len(unknown) > _MOST_NOTES:
        notes.append(f"Neither do {len(unknown) - _MOST_NOTES} more.")
    if curves and (lacking := our_tasks - theirs):
        notes.append(f"The baselines have no curve for {', '.join(sorted(lacking))}.")
    return curves


def protocol_notes(curves: Sequence[Curve]) -> list[str]:
    """Where our runs' images or action repeat are not the paper's."""
    affected: dict[str, list[Curve]] = collections.defaultdict(list)
    for curve in {(curve.method, curve.task): curve for curve in curves}.values():
        paper = {name: FIELDS[name].default for name in ("frame_shape", "frame_stack", "render_quality", "distractor")}
        if (task_file := sources.task_file(curve.task)) is not None:
            paper["action_repeat"] = sources.read_file(task_file).get("action_repeat")
        differences = [
            f"{name} is {ours}, not {format_value(value)}"
            for name, value in paper.items()
            if (ours := curve.settings[f"{TARGET}.{name}"]) != format_value(value)
        ]
        if differences:
            affected["; ".join(differences)].append(curve)
    return [
        f"Not the paper's protocol, so not directly comparable with the baselines: {text}. That is in "
        f"{', '.join(sorted({c.method for c in found}))}, on {', '.join(sorted({c.task for c in found}))}."
        for text, found in affected.items()
    ]

"""Reads other people's curves."""

import collections
import gzip
import itertools
import json
import math
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pisac.config import sources, tasks
from pisac.config.settings import FIELDS, TARGET
from pisac.config.syntax import format_value
from pisac.errors import InputError, describe, suggest
from pisac.report import scales
from pisac.report.curve import SCORE_COLUMNS, Curve
from pisac.storage.tables import MAX_TABLE_BYTES, Table

# The columns of method, task, seed, frames and return: in our files, in DrQ's, and in DrQ-v2's.
_LAYOUTS = (
    SCORE_COLUMNS,
    ("agent", "env", "seed", "step", "episode_reward"),
    ("agent", "task", "seed", "frame", "episode_reward"),
)
_WINDOW = 10_000  # Frames.
_MOST_NOTES = 5
_ATARI_PROTOCOL = {"frame_shape": (84, 84, 1), "frame_stack": 4, "action_repeat": 4, "distractor": None}
# (method, task, seed), the frames at the end of its window, its own frames, and the return.
Point = tuple[tuple[str, str, str], float, float, float]


def _tidy(name: str) -> str:
    """One spelling for names that look alike. A spreadsheet may also have turned the seed 1 into 1.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFKC", name).split()))


def _from_table(path: Path) -> Iterator[Point]:
    table = Table(path, *_LAYOUTS)
    columns = table.layout
    names = zip(*(map(_tidy, table.texts(column)) for column in columns[:3]))
    numbers = zip(table.line_numbers, table.numbers(columns[3], whole=True), table.numbers(columns[4]))
    seen: dict[tuple, float] = {}
    for (method, task, seed), (line, frames, value) in zip(names, numbers):
        where = f"{path}, line {line}: {method} on {task}, seed {seed},"
        if frames < 0:
            raise InputError(f"{where} is at {frames:.0f} frames. Count them from 0, action repeat included.")
        # DrQ's files have a row for each episode, and ours one for each evaluation.
        if seen.setdefault((method.lower(), task.lower(), seed, frames), value) != value and columns == SCORE_COLUMNS:
            raise InputError(f"{where} has two returns at {frames:.0f} frames. Give one row per evaluation.")
        yield (method, task, seed), frames, frames, value


def _from_json(path: Path) -> Iterator[Point]:
    """Reads Dreamer's JSON. It may list single episodes, which are averaged over windows of frames."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if len(data := file.read(MAX_TABLE_BYTES + 1)) > MAX_TABLE_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_TABLE_BYTES // 10**6} MB")
        for run in json.loads(data):
            method, task, seed = (_tidy(str(run[key])) for key in ("method", "task", "seed"))
            for frames, value in zip(run["xs"], run["ys"], strict=True):
                if frames < 0:
                    raise ValueError(f"xs holds {frames}. Count frames from 0, action repeat included.")
                if value is not None and math.isfinite(value):
                    yield (method, task, seed), _WINDOW * math.ceil(frames / _WINDOW), float(frames), float(value)
    except (OSError, EOFError, ValueError, KeyError, TypeError, OverflowError, zlib.error) as error:
        raise InputError(f"Cannot read {path} as a list of {{task, method, seed, xs, ys}}: {describe(error)}") from None


def files_in(paths: Sequence[Path]) -> list[Path]:
    """The files that `paths` name. A folder stands for the curve files in it."""
    found = []
    for path in paths:
        inside = [file for file in sorted(path.glob("[!.]*")) if file.suffix.lower() in (".csv", ".json", ".gz")]
        found += inside or [path]
    return list(dict.fromkeys(found))


def _matching(task: str, our_tasks: set[str]) -> list[str]:
    """Our tasks that a baseline's spelling stands for. One Atari game has several IDs."""
    game, spelled = scales.atari_game(task), tasks.respell(task).lower()
    return [
        ours
        for ours in sorted(our_tasks)
        if ours.lower() in (spelled, f"gym:{spelled}") or (game and game == scales.atari_game(ours))
    ]


def _curves_in(path: Path, our_tasks: set[str], spellings: dict[str, str], unmatched: set[str]) -> list[Curve]:
    """A file's curves on our tasks. It adds to the methods' `spellings`, and to the `unmatched` tasks."""
    points = list((_from_json if _is_json(path) else _from_table)(path))
    if not points:
        raise InputError(f"{path} has no rows.")
    matches = {task: _matching(task, our_tasks) for task in {task for (_, task, _), *_ in points}}
    unmatched.update(task for task, found in matches.items() if not found)
    windows: dict[tuple[str, str, str], dict[float, list]] = collections.defaultdict(dict)
    for (method, their_task, seed), window_end, *frames_and_return in points:
        method = spellings.setdefault(method.lower(), method)
        for task in matches[their_task]:
            windows[method, task, seed].setdefault(window_end, []).append(frames_and_return)
    curves = []
    for (method, task, seed), by_window in windows.items():
        means = [(np.max(each, axis=0)[0], np.mean(each, axis=0)[1]) for each in by_window.values()]
        frames, returns = np.array(sorted(means)).T
        reached = int(max(by_window))
        curves.append(Curve(task, seed, frames.astype(np.int64), returns, reached, method=method, folder=path))
    return curves


def _is_json(path: Path) -> bool:
    return path.suffix.lower() in (".json", ".gz")


def _tell_experiments_apart(curves: list[Curve]) -> None:
    """Adds its file's name to a method that two files give for one task, as from pixels and from states.

    A JSON file holds a whole experiment. CSV files may hold a seed each, and clash only if they repeat one.
    """
    files = collections.defaultdict(set)
    for curve in curves:
        files[curve.method, curve.task, None if _is_json(curve.folder) else curve.seed].add(curve.folder)
    labels = {}
    for (method, *_), paths in files.items():
        for path, other in itertools.permutations(sorted(paths), 2):
            if path.name == other.name:
                labels[method, path] = str(path)
            labels.setdefault((method, path), re.sub(r"\.(json(\.gz)?|csv)$", "", path.name, flags=re.IGNORECASE))
    for curve in curves:
        if label := labels.get((curve.method, curve.folder)):
            curve.method = f"{curve.method} ({label})"


def read(paths: Sequence[Path], ours: Sequence[Curve], notes: list[str]) -> list[Curve]:
    """The files' curves on the tasks that `ours` have."""
    our_tasks, our_methods = {curve.task for curve in ours}, {curve.method for curve in ours}
    spellings: dict[str, str] = {}
    unmatched: set[str] = set()
    curves = [curve for path in files_in(paths) for curve in _curves_in(path, our_tasks, spellings, unmatched)]
    _tell_experiments_apart(curves)
    for curve in curves:
        if curve.method in our_methods:
            curve.method += " (baseline)"
    unknown = sorted(t for t in unmatched if tasks.respell(t) not in tasks.SUITE_TASKS and not scales.atari_game(t))
    real = [*tasks.SUITE_TASKS, *our_tasks]
    notes += [
        f"The baselines' task '{task}' matches no task. {suggest(task, real)}".strip() for task in unknown[:_MOST_NOTES]
    ]
    if len(unknown) > _MOST_NOTES:
        notes.append(f"Neither do {len(unknown) - _MOST_NOTES} more.")
    if paths and (lacking := our_tasks - {curve.task for curve in curves}):
        notes.append(f"The baselines have no curve for {', '.join(sorted(lacking))}.")
    return sorted(curves, key=lambda curve: (curve.method, curve.task, curve.seed))


def _usual_protocol(task: str) -> dict[str, Any]:
    """The settings that published scores on this task have, where those are known."""
    if scales.atari_game(task):
        return _ATARI_PROTOCOL
    if task not in tasks.SUITE_TASKS:
        return {}
    usual = {name: FIELDS[name].default for name in ("frame_shape", "frame_stack", "render_quality", "distractor")}
    if task_file := sources.task_file(task):
        usual["action_repeat"] = sources.read_file(task_file).get("action_repeat")
    return usual


def protocol_notes(ours: Sequence[Curve], others: Sequence[Curve]) -> list[str]:
    """Notes on runs whose images or action repeat are not the usual ones, on the tasks that have baselines."""
    compared = {curve.task for curve in others}
    affected: dict[str, list[Curve]] = collections.defaultdict(list)
    for curve in {(curve.method, curve.task): curve for curve in ours if curve.task in compared}.values():
        differences = [
            f"{name} is {curve.settings[f'{TARGET}.{name}']}, not {format_value(value)}"
            for name, value in _usual_protocol(curve.task).items()
            if curve.settings[f"{TARGET}.{name}"] != format_value(value)
        ]
        if differences:
            affected["; ".join(differences)].append(curve)
    return [
        f"Not the usual protocol, so not directly comparable with the baselines: {text}. That is in "
        f"{', '.join(sorted({c.method for c in found}))}, on {', '.join(sorted({c.task for c in found}))}."
        for text, found in affected.items()
    ]

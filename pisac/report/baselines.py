"""Reads other people's curves."""

import collections
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pisac.config import sources, tasks
from pisac.config.settings import FIELDS, TARGET
from pisac.config.syntax import format_value
from pisac.errors import InputError
from pisac.report.curve import SCORE_COLUMNS, Curve
from pisac.storage.tables import Table


def _tidy(name: str) -> str:
    """One spelling for names that look alike. A spreadsheet may also have turned the seed 1 into 1.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(unicodedata.normalize("NFKC", name).split()))


def read_baselines(path: Path, ours: Sequence[Curve]) -> list[Curve]:
    table = Table(path, SCORE_COLUMNS)
    known_tasks = {task.lower(): task for task in (*tasks.SUITE_TASKS, *(curve.task for curve in ours))}
    known_methods: dict[str, str] = {}
    points: dict[tuple[str, str, str], dict[float, float]] = collections.defaultdict(dict)
    names = zip(*(map(_tidy, table.texts(column)) for column in SCORE_COLUMNS[:3]))
    numbers = zip(table.numbers("frames", whole=True), table.numbers("return"))
    for line, (method, task, seed), (frames, value) in zip(table.line_numbers, names, numbers):
        method, task = known_methods.setdefault(method.lower(), method), known_tasks.setdefault(task.lower(), task)
        if points[method, task, seed].setdefault(frames, value) != value or frames < 0:
            problem = "is below 0 frames" if frames < 0 else f"has two returns at {frames:.0f} frames"
            raise InputError(
                f"{path}, line {line}: {method} on {task}, seed {seed}, {problem}. Give one row per evaluation."
            )
    if not points:
        raise InputError(f"{path} has a header and no rows.")
    own_names = {curve.method for curve in ours}
    curves = []
    for (method, task, seed), by_frames in sorted(points.items()):
        steps, returns = np.array(sorted(by_frames.items())).T
        name = f"{method} (baseline)" if method in own_names else method
        curves.append(Curve(task, seed, steps.astype(np.int64), returns, int(steps[-1]), method=name))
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

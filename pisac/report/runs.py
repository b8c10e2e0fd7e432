"""Reads runs and other people's curves, and sorts them into methods."""

import collections
import dataclasses
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pisac.config import sources, tasks
from pisac.config.settings import FIELDS, TARGET, changes_learning
from pisac.config.syntax import format_value
from pisac.errors import InputError
from pisac.storage import logs
from pisac.storage.run_dir import RunDir
from pisac.storage.tables import Table

SCORE_COLUMNS = ("method", "task", "seed", "frames", "return")
_NOT_OF_A_METHOD = {f"{TARGET}.{name}" for name in ("random_seed", "domain_name", "task_name")}
_DATA_FOLDERS = {"episodes", "images", "videos", "checkpoints", "snapshots", "plugins"}


@dataclasses.dataclass
class Curve:
    """One seed's evaluations."""

    task: str
    seed: int | str
    frames: np.ndarray
    returns: np.ndarray  # Each the mean of an evaluation's episodes.
    reached: int  # The frames that the run got to, which may lie past its last evaluation.
    hours: np.ndarray | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # Those that set methods apart.
    variant: str | None = None
    grid: dict[str, str] = dataclasses.field(default_factory=dict)
    method: str = ""

    def position_at(self, frames: int) -> int | None:
        """Of the last evaluation at or before `frames`, if the run got that far."""
        position = int(np.searchsorted(self.frames, frames, side="right")) - 1
        return position if self.reached >= frames and position >= 0 else None


def find(folders: Iterable[Path]) -> list[Path]:
    found, visited = set(), set()
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Name a run, or a folder with runs in it.")
        for place, subfolders, files in os.walk(folder, followlinks=True):
            real = Path(place).resolve()
            if "run.json" in files:
                found.add(real)
                subfolders[:] = set(subfolders) - _DATA_FOLDERS
            if real in visited:
                subfolders.clear()
            visited.add(real)
    return sorted(found)


def _read_run(folder: RunDir) -> Curve | None:
    record = folder.read_record()
    if not (folder.eval_csv.exists() and folder.config.exists()):
        return None
    log = logs.read(folder.eval_csv)
    frames, position, episodes = np.unique(log["frames"], return_inverse=True, return_counts=True)
    if not len(frames):
        return None
    returns, seconds = (np.bincount(position, log[name]) / episodes for name in ("return", "seconds"))
    stored = sources.read_stored(folder.config)
    # Sampled and greedy returns measure different things, although the policy is the same.
    keys = {key for key in stored if changes_learning(key)} - _NOT_OF_A_METHOD | {f"{TARGET}.greedy_eval_policy"}
    return Curve(
        task=record.get("task") or tasks.join_task(stored[f"{TARGET}.domain_name"], stored[f"{TARGET}.task_name"]),
        seed=record.get("seed", stored[f"{TARGET}.random_seed"]),
        frames=frames.astype(np.int64),
        returns=returns,
        reached=max(int(frames[-1]), record.get("frames", 0)),
        hours=seconds / 3600,
        settings={key: format_value(stored[key]) for key in sorted(keys)},
        variant=record.get("variant"),
        grid={name: str(value) for name, value in (record.get("grid") or {}).items()},
    )


def read_runs(folders: Sequence[Path]) -> tuple[list[Curve], list[str]]:
    """The runs' curves with their methods named, and notes on what was left out."""
    groups: dict[tuple, dict[Any, Curve]] = collections.defaultdict(dict)
    empty, repeats = [], 0
    for path in find(folders):
        if (curve := _read_run(RunDir(path))) is None:
            empty.append(path.name)
            continue
        by_seed = groups[curve.task, tuple(curve.settings.items())]
        if twin := by_seed.get(curve.seed):
            repeats += 1
            labelled = max(twin, curve, key=_label_rank)
            curve = dataclasses.replace(
                max(twin, curve, key=lambda c: c.frames[-1]), variant=labelled.variant, grid=labelled.grid
            )
        by_seed[curve.seed] = curve
    if not groups:
        raise InputError(
            f"No run with an evaluation is under {', '.join(map(str, folders))}. A run is a folder with run.json."
        )
    _name_methods([list(by_seed.values()) for by_seed in groups.values()])
    notes = [f"{len(empty)} runs have no evaluation and are left out: {', '.join(empty[:10])}."] * bool(empty)
    notes += [f"{repeats} runs repeat another's settings and seed. Only the longer of each pair counts."] * bool(
        repeats
    )
    curves = [curve for by_seed in groups.values() for curve in by_seed.values()]
    return sorted(curves, key=lambda curve: (curve.method, curve.task, curve.seed)), notes


def _label_rank(curve: Curve) -> tuple:
    return curve.variant is not None, len(curve.grid), str(curve.variant), str(curve.grid)


def _name_methods(groups: list[list[Curve]]) -> None:
    """A group takes its sweep's label, and whatever else it takes to tell it from others of its task."""
    leaders = [max(group, key=_label_rank) for group in groups]
    labels = [" ".join(filter(None, [c.variant, *(f"{k}={v}" for k, v in sorted(c.grid.items()))])) for c in leaders]
    telling: dict[str, set[str]] = collections.defaultdict(set)  # By label, over all tasks, so that names agree.
    for task, label in {(leader.task, label) for leader, label in zip(leaders, labels)}:
        rivals = [c.settings for c, other in zip(leaders, labels) if c.task == task and label in ("", other)]
        telling[label] |= _distinguishing(rivals)
    taken = set()
    for group, leader, label in zip(groups, leaders, labels):
        extra = [f"{sources.short_key(key)}={leader.settings.get(key, 'unset')}" for key in sorted(telling[label])]
        name = " ".join(filter(None, [label, *extra])) or _plain_name(leader)
        while (leader.task, name) in taken:
            name += " (other)"
        taken.add((leader.task, name))
        for curve in group:
            curve.method, curve.variant, curve.grid = name, leader.variant, leader.grid


def _plain_name(curve: Curve) -> str:
    """For runs with no label and nothing to be told from."""
    return "pisac" if curve.settings[f"{TARGET}.learn_ceb"] == "True" else "learn_ceb=False"


def _distinguishing(rivals: list[dict[str, str]]) -> set[str]:
    """The keys that differ. A part's keys vanish when it is off, which its switch already says."""
    keys = {key for settings in rivals for key in settings}
    values = {key: {settings.get(key) for settings in rivals} for key in keys}
    telling = {key for key in keys if len(values[key] - {None}) > 1}
    if len({tuple(settings.get(key) for key in sorted(telling)) for settings in rivals}) == len(rivals):
        return telling
    return {key for key in keys if len(values[key]) > 1}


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

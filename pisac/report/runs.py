"""Finds runs, reads their evaluations, and sorts them into methods."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pisac.config import schedules, sources, tasks
from pisac.config.settings import FIELDS, TARGET, changes_learning
from pisac.config.syntax import format_value
from pisac.errors import InputError, warn
from pisac.report import methods
from pisac.report.curve import SCORE_COLUMNS, Curve
from pisac.storage import logs, results
from pisac.storage.run_dir import RunDir, find_runs

_NOT_OF_A_METHOD = {f"{TARGET}.{name}" for name in ("random_seed", "domain_name", "task_name")}
_MOST_NAMES = 10
_LEFT_TO_HARDWARE = {f"{TARGET}.precision": "auto", f"{TARGET}.use_xla": None}


def _what_ran(own: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    """The settings that decide what was learned, with the hardware's choices and the contents behind paths."""
    stored = sources.part_defaults() | own  # A run from before a setting existed ran with its default.
    # Sampled and greedy returns measure different things, although the policy is the same.
    keys = {key for key in stored if changes_learning(key)} - _NOT_OF_A_METHOD | {f"{TARGET}.greedy_eval_policy"}
    settings = {key: stored[key] for key in keys}
    settings[f"{TARGET}.precision"] = record.get("precision", stored[f"{TARGET}.precision"])
    settings[f"{TARGET}.use_xla"] = record.get("compiler") == "XLA" or bool(stored[f"{TARGET}.use_xla"])
    hashes = dict(record.get("contents", {}))
    if "episodes_hash" in record:
        hashes[f"{TARGET}.episodes"] = record["episodes_hash"]
    settings |= {key: f"#{digest[:8]}" for key, digest in hashes.items()}
    if schedules.follow_the_budget(own):
        settings["budget"] = record.get("budget_frames", record.get("budget_updates"))
    return settings


def _read_run(folder: RunDir, record: dict[str, Any]) -> Curve | None:
    evaluations = results.evaluations(folder, record)
    frames = evaluations["frames"]
    if not len(frames):
        return None
    stored = sources.without_hooks(sources.read_stored(folder.config), record.get("observers", []))
    repeat, steps, count = (
        stored[f"{TARGET}.{name}"] for name in ("action_repeat", "eval_env_interval", "num_eval_episodes")
    )
    interval = stored[f"{TARGET}.frames_per_eval"] if steps is None else steps * repeat
    short = (interval and len(frames) < frames[-1] // interval) or evaluations["episodes"].min() < count
    return Curve(
        task=record.get("task") or tasks.join_task(stored[f"{TARGET}.domain_name"], stored[f"{TARGET}.task_name"]),
        seed=record.get("seed", stored[f"{TARGET}.random_seed"]),
        frames=frames,
        returns=evaluations["return"],
        outcomes={name: evaluations[name] for name in logs.OUTCOMES if name in evaluations},
        reached=max(int(frames[-1]), record.get(results.axis(record), 0)),
        hours=evaluations["seconds"] / 3600,
        settings={key: format_value(value) for key, value in sorted(_what_ran(stored, record).items())},
        left_to_hardware={key for key, value in _LEFT_TO_HARDWARE.items() if stored[key] == value},
        variant=record.get("variant"),
        grid={name: str(value) for name, value in (record.get("grid") or {}).items()},
        folder=folder.root,
        axis=results.axis(record),
        trained_clean=not stored[f"{TARGET}.distractor"],
        modules=record.get("modules", {}),
        # With a checksum in run.json, it is known that no row was lost.
        has_gaps=bool(short and "eval_log" not in record and record.get("latest_return") is not None),
    )


def read_runs(folders: Sequence[Path]) -> tuple[list[Curve], list[str]]:
    """The runs' curves with their methods named, and notes on all that a reader should know of them."""
    found, problems, remarks = [], [], collections.defaultdict(list)
    for path in find_runs(folders):
        try:
            record = RunDir(path).read_record()
            curve = _read_run(RunDir(path), record)
        except InputError as error:
            problems.append(f"{path.name} is left out. {error}")
            continue
        said = list(record.get("warnings", ()))
        if record.get("status") == "failed":
            said.append(f"The run failed: {record.get('reason')}")
        if curve is None:
            said.append("There is no evaluation, so the run is left out.")
        else:
            found.append(curve)
            if curve.has_gaps:
                said.append("eval.csv lacks rows that the settings call for, so it has no mean.")
        for remark in said:
            remarks[remark].append(path.name)
    if not found:
        raise InputError(
            f"No run with an evaluation is under {', '.join(map(str, folders))}. "
            + " ".join(problems[:3] or ["A run is a folder with run.json."])
        )
    notes = [*problems, *(f"{_listed(names)}: {remark}" for remark, names in remarks.items())]
    notes += _drop_newer_settings(found) + _pool_across_hardware(found)
    groups = _group(found)
    methods.name(groups)
    curves = sorted((curve for group in groups for curve in group), key=lambda c: (c.method, c.task, c.seed))
    if repeats := len(found) - len(curves):
        notes.append(f"{repeats} runs repeat another's settings and seed. Only the longer of each pair counts.")
    return curves, notes + _code_notes(curves)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _drop_newer_settings(curves: list[Curve]) -> list[str]:
    """Ignores settings from a later release that have one value in all runs, which is most likely their default."""
    known = {*sources.part_defaults(), *(f"{TARGET}.{name}" for name in FIELDS)}
    keys = {key for curve in curves for key in curve.settings if key.startswith(("pisac.", TARGET))} - known
    dropped = sorted(key for key in keys if len({c.settings[key] for c in curves if key in c.settings}) == 1)
    uneven = [sources.short_key(key) for key in dropped if any(key not in curve.settings for curve in curves)]
    for curve in curves:
        curve.settings = {key: value for key, value in curve.settings.items() if key not in dropped}
    note = f"This pisac does not know {_listed(uneven)}, and takes the value in some runs as the default."
    return [note] if uneven else []


def _pool_across_hardware(curves: list[Curve]) -> list[str]:
    """Makes one method of runs that differ only in what the hardware chose for them, and says so."""
    notes = []
    for key, automatic in _LEFT_TO_HARDWARE.items():
        alike = collections.defaultdict(list)
        for curve in curves:
            alike[curve.task, tuple(item for item in curve.settings.items() if item[0] != key)].append(curve)
        names = collections.defaultdict(list)
        for group in alike.values():
            if len({curve.settings[key] for curve in group if key in curve.left_to_hardware}) > 1:
                for curve in group:
                    names[curve.settings[key]].append(curve.folder.name)
                    curve.settings[key] = format_value(automatic)
        if names:
            sides = "; ".join(f"{value} in {_listed(runs)}" for value, runs in sorted(names.items()))
            notes.append(f"Runs are pooled whose hardware chose another {sources.short_key(key)}: {sides}.")
    return notes


def _group(curves: list[Curve]) -> list[list[Curve]]:
    groups: dict[tuple, dict[Any, Curve]] = collections.defaultdict(dict)
    for curve in curves:
        by_seed = groups[curve.task, tuple(curve.settings.items())]
        if twin := by_seed.get(curve.seed):
            labelled, longer = max(twin, curve, key=methods.label_rank), max(twin, curve, key=lambda c: c.frames[-1])
            curve = dataclasses.replace(longer, variant=labelled.variant, grid=labelled.grid)
        by_seed[curve.seed] = curve
    return [list(by_seed.values()) for by_seed in groups.values()]


def _code_notes(curves: list[Curve]) -> list[str]:
    versions: dict[tuple[str, str], dict[str, list[str]]] = collections.defaultdict(dict)
    for curve in curves:
        for module, digest in curve.modules.items():
            versions[curve.method, module].setdefault(digest, []).append(curve.folder.name)
    return [
        f"The method {method} pools runs of different code of {module}: "
        f"{'; against '.join(map(_listed, by_digest.values()))}."
        for (method, module), by_digest in versions.items()
        if len(by_digest) > 1
    ]


def score_rows(curves: Sequence[Curve]) -> list[tuple]:
    """A row of SCORE_COLUMNS for each run and evaluation."""
    return [(c.method, c.task, c.seed, *point) for c in curves for point in zip(c.frames.tolist(), c.returns.tolist())]


def load_scores(folder: str | os.PathLike) -> dict[str, np.ndarray]:
    """The report's scores.csv by column, for the runs under `folder`. `pandas.DataFrame` takes it as it is."""
    curves, notes = read_runs([Path(folder)])
    for note in notes:
        warn(note)
    return dict(zip(SCORE_COLUMNS, map(np.array, zip(*score_rows(curves)))))

"""Names groups of runs as methods, and says what sets them apart."""

import collections
import re
from collections.abc import Sequence

from pisac.config import sources
from pisac.config.settings import TARGET
from pisac.errors import InputError, suggest
from pisac.report.curve import Curve
from pisac.report.markup import TextTable

_LONGEST_NAME = 60
_OF_TASK_FILES = {f"{TARGET}.{name}" for name in ("action_repeat", "initial_collect_steps", "initial_feature_step")}


def label_rank(curve: Curve) -> tuple:
    return curve.variant is not None, len(curve.grid), str(curve.variant), str(curve.grid)


def name(groups: list[list[Curve]]) -> None:
    """Names each group by its sweep's label and the settings that set it apart, or by a number if those are many."""
    leaders = [max(group, key=label_rank) for group in groups]
    labels = [" ".join(filter(None, [_arm(c), *(f"{k}={v}" for k, v in sorted(c.grid.items()))])) for c in leaders]
    telling: dict[str, set[str]] = collections.defaultdict(set)  # By label, over all tasks, so that names agree.
    for task, label in {(leader.task, label) for leader, label in zip(leaders, labels)}:
        rivals = [c.settings for c, other in zip(leaders, labels) if c.task == task and label in ("", other)]
        telling[label] |= _distinguishing(rivals)
    numbers: dict[tuple[str, str], int] = {}
    taken = set()
    for group, leader, label in zip(groups, leaders, labels):
        extra = _spelled(leader, telling[label])
        method = f"{label} {extra}".strip() or _plain_name(leader)
        if len(extra) > _LONGEST_NAME:
            number = numbers.setdefault((label, _spelled(leader, telling[label] - _OF_TASK_FILES)), len(numbers) + 1)
            method = f"{label or _plain_name(leader)} #{number}"
        while (leader.task, method) in taken:
            method += " (other)"
        taken.add((leader.task, method))
        for curve in group:
            curve.method, curve.variant, curve.grid = method, leader.variant, leader.grid


def _arm(curve: Curve) -> str | None:
    """The sweep's variant. A plain run of another agent is no PI-SAC, and goes by that agent."""
    agent = curve.settings[f"{TARGET}.agent_ctor"].rpartition(".")[2].lstrip("@")
    return agent if curve.variant in (None, "pisac") and agent != "SacAgent" else curve.variant


def _spelled(curve: Curve, keys: set[str]) -> str:
    return " ".join(f"{sources.short_key(key)}={curve.settings.get(key, 'unset')}" for key in sorted(keys))


def _plain_name(curve: Curve) -> str:
    """The name of a method that has no label and no rival."""
    return "pisac" if curve.settings[f"{TARGET}.learn_ceb"] == "True" else "learn_ceb=False"


def _distinguishing(rivals: list[dict[str, str]]) -> set[str]:
    """The keys that differ. A part's keys vanish when it is off, which its switch already says."""
    keys = {key for settings in rivals for key in settings}
    values = {key: {settings.get(key) for settings in rivals} for key in keys}
    telling = {key for key in keys if len(values[key] - {None}) > 1}
    if len({tuple(settings.get(key) for key in sorted(telling)) for settings in rivals}) == len(rivals):
        return telling
    return {key for key in keys if len(values[key]) > 1}


def differences(curves: Sequence[Curve]) -> list[TextTable]:
    """A table of settings for each task on which a method goes by a number."""
    tables = []
    for task in sorted({curve.task for curve in curves if " #" in curve.method}):
        settings = {curve.method: curve.settings for curve in curves if curve.task == task}
        keys = sorted({key for each in settings.values() for key in each})
        rows = [[sources.short_key(key), *(each.get(key, "unset") for each in settings.values())] for key in keys]
        rows = [row for row in rows if len(set(row[1:])) > 1]
        tables.append(TextTable(f"What sets the methods apart on {task}", ["setting", *settings], rows))
    return tables


def rename(curves: Sequence[Curve], renames: Sequence[str]) -> None:
    """Applies each OLD=NEW of `renames`. Both names may hold a `=` of their own."""
    names, new = sorted({curve.method for curve in curves}, key=len, reverse=True), {}
    for text in renames:
        old = next((name for name in names if re.match(rf"\s*{re.escape(name)}\s*=\s*\S", text)), None)
        if old is None:
            raise InputError(f"--rename {text!r} must be a method, =, and its new name. {suggest(text, names)}")
        new[old] = text.strip()[len(old) :].partition("=")[2].strip()
    pairs = {(curve.task, curve.method) for curve in curves}
    if len({(task, new.get(method, method)) for task, method in pairs}) < len(pairs):
        raise InputError("--rename would give two methods one name. Choose different names.")
    for curve in curves:
        curve.method = new.get(curve.method, curve.method)

"""From curves to the numbers that tables and figures show."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pisac.report import scales, statistics
from pisac.report.curve import Curve
from pisac.report.markup import TextTable
from pisac.report.statistics import Estimate

_MOST_POINTS = 100
_MOST_PAIRS = 24
INTERVALS = "Mean over seeds [95% t interval] (seeds)."

# By (method, task).
Groups = dict[tuple[str, str], list[Curve]]


def group(curves: Sequence[Curve]) -> Groups:
    groups = collections.defaultdict(list)
    for curve in curves:
        groups[curve.method, curve.task].append(curve)
    return dict(groups)


class Band(NamedTuple):
    """A mean curve. Each point has only the seeds that got there."""

    x: np.ndarray
    estimate: Estimate
    seeds: np.ndarray
    values: np.ndarray  # [seeds, points], with NaN where a seed did not get there.


def band(curves: Sequence[Curve], by_hours: bool = False, limit: float = np.inf) -> Band:
    """The mean over seeds. A seed is interpolated between its evaluations, and drops out after its last."""
    own = [curve.hours if by_hours and curve.hours is not None else curve.frames for curve in curves]
    x = np.unique(np.concatenate(own))
    if by_hours:
        # Seeds run at their own speeds. Outside this span one of them is missing, and the mean would jump.
        start, end = max(xs[0] for xs in own), min(xs[-1] for xs in own)
        if start > end:  # They share no span, so each counts with its last evaluation.
            last = np.array([curve.returns[-1:] for curve in curves])
            hours = np.array([np.mean([xs[-1] for xs in own])])
            return Band(hours, statistics.mean([last]), np.array([len(curves)]), last)
        x = x[(start <= x) & (x <= end)]
    x = x[x <= limit]
    x = x[np.unique(np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).astype(int))]
    values = np.array([np.interp(x, xs, curve.returns, left=np.nan, right=np.nan) for xs, curve in zip(own, curves)])
    result = np.full((3, len(x)), np.nan)
    for present in np.unique(np.isfinite(values), axis=1).T if len(x) else ():
        columns = (np.isfinite(values) == present[:, None]).all(axis=0)
        result[:, columns] = statistics.mean([values[present][:, columns]])
    return Band(x, Estimate(*result), np.isfinite(values).sum(axis=0), values)


@dataclasses.dataclass
class Measure:
    """One score per run, such as the return at 100k frames."""

    name: str  # For file names.
    title: str
    note: str
    scores: dict[tuple[str, str], np.ndarray]  # By (method, task); only runs that have the score.
    marks: dict[tuple[str, str], str]
    caution: str = ""  # For comparisons across tasks, which have no place for marks.

    def table(self, quantity: str = "return") -> TextTable:
        """The scores by task and method. The highest of a row is bold, unless they are costs."""
        methods = list(dict.fromkeys(method for method, _ in self.scores))
        cells = {
            (task, method): (statistics.mean([seeds]), f" ({len(seeds)}){self.marks.get((method, task), '')}")
            for (method, task), seeds in sorted(self.scores.items(), key=lambda item: item[0][1])
        }
        title = self.title.replace("return", quantity).replace("Return", quantity.capitalize())
        digits = 2 if max(np.abs(seeds).max() for seeds in self.scores.values()) <= 1 else 1
        table = comparison_table(title, "task", cells, digits, f"{INTERVALS} {self.note}", "row", methods)
        return table._replace(best=frozenset()) if quantity == "cost" else table

    def human_normalized(self) -> "Measure":
        """The same for the Atari games alone, on the scale from random play to a human's."""
        scores = {}
        for (method, task), returns in self.scores.items():
            if ends := scales.ATARI_SCALES.get(scales.atari_game(task) or ""):
                scores[method, task] = 100 * (returns - ends[0]) / (ends[1] - ends[0])
        title, note = f"{self.title}, human-normalised", f"In percent: 0 is random play, and 100 a human. {self.note}"
        return dataclasses.replace(self, title=title, note=note, scores=scores)


def comparison_table(
    title: str,
    corner: str,
    cells: dict[tuple[str, str], tuple[Estimate, str]],
    digits: int,
    note: str,
    best_in: Literal["row", "column"],
    columns: Sequence[str] = (),
) -> TextTable:
    """A table of estimates, with the best in each row or column marked.

    `cells` holds an estimate and the text after it, by (row, column).
    """
    names, columns = list(dict.fromkeys(row for row, _ in cells)), columns or list(dict.fromkeys(c for _, c in cells))
    text = {key: format_estimate(estimate, digits) + after for key, (estimate, after) in cells.items()}
    rivals, side = collections.defaultdict(list), 0 if best_in == "row" else 1
    for key, (estimate, _) in cells.items():
        rivals[key[side]].append(float(estimate.value))
    best = {
        (names.index(key[0]), 1 + columns.index(key[1]))
        for key, (estimate, _) in cells.items()
        if min(rivals[key[side]]) < estimate.value == max(rivals[key[side]])
    }
    rows = [[name, *(text.get((name, column), "–") for column in columns)] for name in names]
    if any(np.isnan(estimate.low) for estimate, _ in cells.values()):
        note += " One seed has no interval, and nor have seeds that all score the same."
    return TextTable(title, [corner, *columns], rows, note, frozenset(best))


def frames_label(frames: int) -> str:
    return str(frames) if frames % 1000 else f"{frames // 1000}k"


def format_estimate(estimate: Estimate, digits: int = 1) -> str:
    value, low, high = (f"{float(number):.{digits}f}" for number in estimate)
    return value if np.isnan(estimate.low) else f"{value} [{low}, {high}]"


def format_ratio(estimate: Estimate | None) -> str:
    return "–" if estimate is None else format_estimate(estimate, 2)


def _scores(groups: Groups, score: Callable[[Curve], float | None]) -> dict[tuple[str, str], np.ndarray]:
    found = {key: [value for value in map(score, curves) if value is not None] for key, curves in groups.items()}
    return {key: np.array(values) for key, values in found.items() if values}


def at_frames(groups: Groups, frames: int, unit: str = "frames") -> Measure:
    def score(curve: Curve) -> float | None:
        position = curve.position_at(frames)
        return None if position is None else curve.returns[position]

    early = [
        key for key, curves in groups.items() if any(score(c) is not None and frames not in c.frames for c in curves)
    ]
    note = "Runs that did not get this far are left out."
    if early:
        note += " † Some runs have no evaluation right here, and score their last one before it."
    label = frames_label(frames)
    return Measure(label, f"Return at {label} {unit}", note, _scores(groups, score), dict.fromkeys(early, "†"))


def mean_up_to(groups: Groups, frames: int, unit: str = "frames") -> Measure:
    def score(curve: Curve) -> float | None:
        counted = curve.returns[(curve.frames > 0) & (curve.frames <= frames)]
        return counted.mean() if curve.reached >= frames and len(counted) and not curve.has_gaps else None

    label, note = frames_label(frames), "It rewards learning early. Runs that did not get this far are left out."
    return Measure(
        f"mean_to_{label}", f"Mean return over the evaluations up to {label} {unit}", note, _scores(groups, score), {}
    )


def at_end(groups: Groups) -> Measure:
    marks = {}
    for key, curves in groups.items():
        ends = sorted({int(curve.frames[-1]) for curve in curves})
        marks[key] = f" at {ends[0]:,}" + (f"–{ends[-1]:,}" if len(ends) > 1 else "")
    note = "Each run's last evaluation, with its frames. Runs may differ in length."
    lengths = {(task, curve.frames[-1]) for (_, task), curves in groups.items() for curve in curves}
    unequal = len(lengths) > len({task for _, task in groups})
    caution = " Runs of one task ended at different frames, which favours the longer ones." if unequal else ""
    return Measure("end", "Return at the end", note, _scores(groups, lambda curve: curve.returns[-1]), marks, caution)


@dataclasses.dataclass
class Aggregate:
    """A measure across our tasks, for the methods that have a score on every one."""

    measure: Measure
    tasks: list[str]
    scores: dict[str, statistics.Scores]
    left_out: list[str]
    pairs: dict[tuple[str, str], float]  # The chance that a run of the first method beats one of the second.
    normalization: str  # Says how the scores were normalised. Empty if they are plain returns.

    def tables(self) -> list[TextTable]:
        cells = {}
        for method, scores in self.scores.items():
            middle = np.array([statistics.interquartile_mean(scores), np.nan, np.nan])
            cells[method, "mean"] = statistics.mean(scores), ""
            cells[method, "interquartile mean"] = Estimate(*middle), ""
        note = f"Over {', '.join(self.tasks)}. The mean has a 95% t interval if every task has several seeds."
        note += self._cautions
        if self.left_out:
            note += f" Left out for lack of a task: {', '.join(self.left_out)}."
        digits = 2 if self.normalization else 1
        table = comparison_table(f"{self.measure.title}, across tasks", "method", cells, digits, note, "column")
        rows = [[*row, str(sum(map(len, scores)))] for row, scores in zip(table.rows, self.scores.values())]
        tables = [table._replace(header=[*table.header, "runs"], rows=rows, note=note)]
        if self.pairs:
            tables.append(self._pairs_table())
        return tables

    @property
    def _cautions(self) -> str:
        return f" {self.normalization}".rstrip() + self.measure.caution

    def _pairs_table(self) -> TextTable:
        rows = [
            [x, y, f"{chance:.2f}", format_ratio(statistics.ratio_of_means(self.scores[x], self.scores[y]))]
            for (x, y), chance in self.pairs.items()
        ]
        note = (
            "P is the chance that a run of X beats a run of Y on a random task, and 0.5 is no difference. "
            "A ratio whose 95% interval includes 1 shows no difference. There is none where a score is negative."
        )
        header = ["X", "Y", "P(X > Y)", "mean of X / mean of Y"]
        return TextTable(f"{self.measure.title}, probability of improvement", header, rows, note + self._cautions)


def aggregate(measure: Measure, ours: Sequence[Curve], others: Sequence[Curve]) -> Aggregate | None:
    """Aggregates a measure over the tasks of whichever of our methods has the most."""
    our_methods = list(dict.fromkeys(curve.method for curve in ours))
    covered = [{task for other, task in measure.scores if other == method} for method in our_methods]
    widest = max(covered, key=len)
    tasks = sorted(widest)
    if not tasks:
        return None
    ends, normalization = scales.for_tasks(tasks, [*ours, *others])

    def normalized(task: str, returns: np.ndarray) -> np.ndarray:
        zero, one = ends[task]
        return (returns - zero) / ((one - zero) or 1)

    scores: dict[str, statistics.Scores] = {}
    left_out = []
    for method in dict.fromkeys(method for method, _ in measure.scores):
        if not all((method, task) in measure.scores for task in tasks):
            left_out.append(method)
        else:
            scores[method] = [normalized(task, measure.scores[method, task]) for task in tasks]
    pairs = [pair for pair in itertools.combinations(scores, 2) if pair[0] in our_methods]
    if len(pairs) > _MOST_PAIRS:
        pairs = [pair for pair in pairs if pair[0] == pairs[0][0]]
    chances = {(x, y): statistics.probability_of_improvement(scores[x], scores[y]) for x, y in pairs}
    return Aggregate(measure, tasks, scores, left_out, chances, normalization)


def sensitivities(groups: Groups, measure: Measure) -> dict[str, dict[tuple[str, str], dict[float, np.ndarray]]]:
    """The scores at each value of each numeric grid setting, by setting and then by (method's other name, task)."""
    found: dict[str, dict] = collections.defaultdict(lambda: collections.defaultdict(dict))
    for (method, task), scores in measure.scores.items():
        for name, text in groups[method, task][0].grid.items():
            try:
                value = float(text)
            except ValueError:
                continue
            rest = method.replace(f"{name}={text}", "").replace("  ", " ").strip() or "pisac"
            found[name][rest, task][value] = scores
    return {name: lines for name, lines in sorted(found.items()) if max(map(len, lines.values())) > 1}

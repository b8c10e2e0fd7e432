"""A sweep whose settings an Optuna study chooses. A trial is ordinary runs, on each of the sweep's tasks and seeds."""

import contextlib
import dataclasses
import json
import shlex
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pisac import naming, seeds, signals
from pisac.config import sources, syntax
from pisac.errors import InputError, Interrupted, announce, require, warn
from pisac.storage import ledger, results
from pisac.storage.run_dir import SEARCH_SUMMARY, RunDir
from pisac.sweep import director, status
from pisac.sweep.points import MAX_RUNS, Point
from pisac.sweep.space import Dimension

STUDY_FILE, BEST_FILE = "search.journal", "best.gin"
_RANDOM_TRIALS = 8  # Before the sampler goes by the scores.
_LEAST_TRIALS, _LEAST_EVALUATIONS = 4, 2  # Before trials are compared.


@dataclasses.dataclass
class _Trial:
    """A trial under way."""

    handle: Any  # Optuna's.
    points: list[Point]
    reported: int  # Evaluations that the study knows of.


def run(
    base: list[Point], space: list[Dimension], count: int, jobs: int | None, dask: str | None, dry_run: bool
) -> int:
    """Runs or continues the study up to `count` trials. `base` has a point for each task and seed."""
    require("optuna", "search")
    if count * len(base) > MAX_RUNS:
        raise InputError(f"This search has {count * len(base):,} runs, and the limit is {MAX_RUNS:,}. Lower --trials.")
    root = Path(base[0].folder).parent
    ledger.check_output("sweep", root, [SEARCH_SUMMARY, BEST_FILE])
    with contextlib.closing(director.make_runner(jobs, dask)) as runner:
        announce("Checking the ends of each range")
        checked = director.check(runner, _extremes(base, space))
        if dry_run:
            print(f"{count} trials of {len(base)} runs each would search {', '.join(each.name for each in space)}.")
            return 0
        with RunDir(root).lock(), signals.requests_to_stop() as received:
            study = Study(root, base, space)
            runner.start(base * count, checked["memory"])
            _direct(study, runner, count, received)
            runner.close()
    if received:
        raise Interrupted(received[0])
    return _conclude(study, root)


def _with_settings(base: Sequence[Point], label: str, settings: dict[str, str]) -> list[Point]:
    typed = [f"{name}={value}" for name, value in settings.items()]
    return [
        dataclasses.replace(
            point,
            folder=str(Path(point.folder).with_name(naming.folder_name([label, point.task, f"seed{point.seed}"]))),
            assignments=[*point.assignments, *typed],
            variant=label,
        )
        for point in base
    ]


def _extremes(base: list[Point], space: list[Dimension]) -> list[Point]:
    """Points that between them have both ends of each range and every choice, to be checked and not run."""
    points = []
    for index in range(max(len(each.values) for each in space)):
        settings = {each.name: each.values[index % len(each.values)] for each in space}
        label = " ".join(f"{name}={value}" for name, value in settings.items())
        points += [dataclasses.replace(point, grid=settings) for point in _with_settings(base, label, settings)]
    return points


class Study:
    """The Optuna study in a sweep's folder. Everything that a restart needs is there, or in the runs."""

    def __init__(self, root: Path, base: list[Point], space: list[Dimension]) -> None:
        self._optuna = optuna = require("optuna", "search")
        self._root, self.base, self._space = root, base, space
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        path = root / STUDY_FILE
        own_files = ledger.Ledger(root)
        if path.exists() and not own_files.owns(path):
            raise InputError(f"{path} was not written by `pisac sweep`. Move it, or choose another --root_dir.")
        own_files.add(path)
        journal = optuna.storages.journal
        # The folder's own lock keeps other processes out, so a lock of Optuna's can only be left from a kill.
        lock = journal.JournalFileSymlinkLock(str(path), grace_period=3)
        self._storage = journal.JournalStorage(journal.JournalFileBackend(str(path), lock))
        if not optuna.get_all_study_names(self._storage):
            optuna.create_study(storage=self._storage, study_name="pisac", direction="maximize")
        self._study = optuna.load_study(storage=self._storage, study_name="pisac")
        question = repr([[point.config().digest() for point in base], space])
        if self._study.user_attrs.get("question", question) != question:
            raise InputError(
                f"{root} holds a search with other tasks, seeds, settings or ranges, whose scores would not compare. "
                "Repeat its command, in which only --trials may change, or choose another --root_dir."
            )
        self._study.set_user_attr("question", question)

    @property
    def trials(self) -> list[Any]:
        return self._study.get_trials(deepcopy=False)

    def unfinished(self) -> list[_Trial]:
        """The trials that an earlier start left under way."""
        study_id = self._storage.get_study_id_from_name("pisac")
        numbers = [trial.number for trial in self.trials if not trial.state.is_finished()]
        ids = [self._storage.get_trial_id_from_study_id_trial_number(study_id, number) for number in numbers]
        return [self._opened(self._optuna.Trial(self._study, trial_id)) for trial_id in ids]

    def new_trial(self) -> _Trial:
        # Seeded by the trial's number, so that a restart neither repeats a draw nor changes one.
        self._study.sampler = self._optuna.samplers.TPESampler(
            seed=seeds.derive(len(self.trials)), n_startup_trials=_RANDOM_TRIALS, constant_liar=True
        )
        return self._opened(self._study.ask())

    def _opened(self, handle: Any) -> _Trial:
        settings = {each.name: each.suggest(handle) for each in self._space}
        handle.set_user_attr("settings", settings)
        points = _with_settings(self.base, f"trial{handle.number:03d}", settings)
        return _Trial(handle, points, reported=len(self.trials[handle.number].intermediate_values))

    def judge(self, trial: _Trial, states: dict[str, str]) -> bool:
        """Ends the trial if a run has failed, if all have finished, or if it is behind. Returns whether it ended."""
        outcomes = {states[point.folder] for point in trial.points}
        if "failed" in outcomes:
            return self._end(trial, "FAIL")
        by_run = _returns_so_far(trial.points, states)
        in_order = np.concatenate([[], *by_run])
        for count in range(trial.reported + 1, len(in_order) + 1):
            trial.handle.report(in_order[:count].mean(), count)
        has_news, trial.reported = len(in_order) > trial.reported, max(trial.reported, len(in_order))
        if outcomes == {"finished"}:
            return self._end(trial, "COMPLETE", float(np.mean([returns.mean() for returns in by_run])))
        return has_news and self._is_behind(in_order) and self._end(trial, "PRUNED")

    def _is_behind(self, returns: np.ndarray) -> bool:
        """Whether the mean of these evaluations is in the worst quarter of what ended trials had after as many.

        A stopped trial counts with its last mean. Optuna's pruners leave those out, and so grow ever stricter.
        """
        histories = [trial.intermediate_values for trial in self.trials if trial.state.name in ("COMPLETE", "PRUNED")]
        others = [means[min(len(returns), len(means))] for means in histories]
        enough = len(others) >= _LEAST_TRIALS and len(returns) >= _LEAST_EVALUATIONS
        return enough and returns.mean() < np.quantile(others, 0.25)

    def _end(self, trial: _Trial, state: str, score: float | None = None) -> bool:
        self._study.tell(trial.handle, score, self._optuna.trial.TrialState[state])
        self.write_results()
        return True

    def write_results(self) -> dict[str, Any]:
        """Writes best.gin, and the summary that `report` reads. Returns that summary."""
        words = {"COMPLETE": "finished", "PRUNED": "stopped early", "FAIL": "failed"}
        trials = [
            {
                "number": trial.number,
                "state": words[trial.state.name],
                "score": trial.value if trial.state.name == "COMPLETE" else None,
                "settings": trial.user_attrs["settings"],
            }
            for trial in self.trials
            if trial.state.name in words
        ]
        scored = [trial for trial in trials if trial["score"] is not None]
        best = max(scored, key=lambda trial: trial["score"], default=None)
        importance = self._importance() if len(scored) >= _LEAST_TRIALS else {}
        summary = {"trials": trials, "best": best, "importance": importance}
        contents = {SEARCH_SUMMARY: json.dumps(summary, indent=2) + "\n"}
        if best:
            contents[BEST_FILE] = _as_gin(best)
        ledger.write_output("sweep", self._root, {name: text.encode() for name, text in contents.items()})
        return summary

    def _importance(self) -> dict[str, float]:
        """How much each setting sets the best quarter of the trials apart, by PED-ANOVA. The shares add up to 1."""
        importance = self._optuna.importance
        evaluator = importance.PedAnovaImportanceEvaluator(target_quantile=0.25)
        with warnings.catch_warnings(action="ignore"):
            shares = importance.get_param_importances(self._study, evaluator=evaluator)
        return {name: float(share) for name, share in shares.items()}


def _returns_so_far(points: list[Point], states: dict[str, str]) -> list[np.ndarray]:
    """Each run's evaluations, up to the first unfinished run. So the n-th is the same one in every trial."""
    by_run = []
    for point in points:
        folder, is_finished = RunDir(point.folder), states[point.folder] == "finished"
        try:
            by_run.append(results.evaluations(folder, folder.read_record())["return"])
        except InputError:
            if is_finished:
                raise
        if not is_finished:
            break
    return by_run


def _as_gin(trial: dict[str, Any]) -> str:
    lines = [f"# Trial {trial['number']}, which scored {trial['score']:.4g}. Stack this on the search's own configs."]
    for name, value in trial["settings"].items():
        (binding,) = sources.from_assignment(f"{name}={value}").bindings
        lines.append(f"{binding.key} = {syntax.format_value(binding.value)}")
    return "\n".join(lines) + "\n"


def _direct(study: Study, runner: director.Runner, count: int, received: list[int]) -> None:
    """Keeps the runner busy until the study has `count` trials that have ended, or a signal comes."""
    points: list[Point] = []
    states: dict[str, str] = {}
    under_way: list[_Trial] = []

    def start(trial: _Trial) -> None:
        under_way.append(trial)
        points.extend(trial.points)
        states.update({point.folder: "waiting" for point in trial.points})
        runner.add(trial.points)

    for trial in study.unfinished():
        start(trial)
    with status.show(points) as show:
        while not received and (under_way or len(study.trials) < count):
            while runner.has_room() and len(study.trials) < count:
                start(study.new_trial())
            director.poll(runner, states)
            for trial in [trial for trial in under_way if study.judge(trial, states)]:
                under_way.remove(trial)
                for point in trial.points:
                    if states[point.folder] in ("waiting", "running"):
                        runner.stop(point)
                        states[point.folder] = "stopped"
            show(states)
            time.sleep(director.POLL_SECONDS)
    director.print_failures(points, states)


def _conclude(study: Study, root: Path) -> int:
    """Says what was found, and how to confirm it. Returns the exit status."""
    best = study.write_results()["best"]
    if not best:
        warn("No trial finished, so there is no best one.")
        return 1
    settings = ", ".join(f"{name}={value}" for name, value in best["settings"].items())
    print(f"Best: trial {best['number']}, with a score of {best['score']:.4g} for {settings}.")
    print(f"That score is too high, since it was chosen. Measure {root / BEST_FILE} on fresh seeds.")
    print(f"Next: pisac report {shlex.quote(str(root))} --out report")
    return 0

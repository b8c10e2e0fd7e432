"""Hooks: what a run does besides collecting and updating."""

import functools
import json
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from pisac.agents.policy import Policy
from pisac.config.settings import Settings
from pisac.core import variables
from pisac.core.types import Batch, Position, UpdateLog
from pisac.data.dataset import Sampler
from pisac.envs.pixels import PixelEnvironment
from pisac.errors import InputError, warn
from pisac.learner import Learner
from pisac.storage import files
from pisac.storage.run_dir import RunDir
from pisac.summaries import pictures
from pisac.summaries.progress import Display
from pisac.summaries.recorder import Recorder
from pisac.training import build
from pisac.training.evaluate import Evaluator
from pisac.training.loop import Interval, Plan, Trigger

_UPDATES_TO_MOVE = 50


class RunView(Protocol):
    """The run, as a hook sees it."""

    settings: Settings
    folder: RunDir
    plan: Plan
    position: Position
    learner: Learner
    policy: Policy
    sampler: Sampler
    recorder: Recorder
    display: Display

    @property
    def latest(self) -> tuple[Batch, UpdateLog] | None:
        """Of the last update, if this process made it."""

    def read_metrics(self) -> None:
        """Waits for the device, and hands the updates' metrics to the recorder. One that is not finite ends the run."""

    @property
    def frames(self) -> int: ...

    def log(self, metrics: dict[str, float]) -> None:
        """Adds scalars to TensorBoard and to the next row of train.csv."""

    def pause(self, activity: str | None = None) -> None:
        """The run may be saved and stopped here. If it is, the hook is called again when it resumes."""

    def all_settings(self) -> dict[str, Any]:
        """Every setting in force, by the name that `--set` takes."""

    def weights(self) -> dict[str, np.ndarray]: ...

    def save(self) -> None: ...


class Hook:
    """Subclass this, and either set one of the two intervals and define `__call__`, or define `write`."""

    every_frames = 0
    every_updates = 0
    at_end = False  # Also when the run ends.
    only_observes = False  # True promises to change nothing, so that runs with and without the hook are one method.
    state: dict[str, Any] = {}  # Plain JSON data that is saved with the run. Each hook gets a copy of its own.
    # A tracker that can lose points in a kill sets this in `start`: how many it still has. It then gets the rest again.
    points_kept: int | None = None

    def check(self, run: RunView) -> None:
        """Before the run starts or resumes. It may refuse the run by raising `pisac.InputError`."""

    def start(self, run: RunView) -> None:
        """When the run starts or resumes, with `state` restored."""

    def write(self, kind: str, tag: str, value: Any, step: int) -> None:
        """Gets each point of TensorBoard's once: 'scalar', 'text', 'histogram', and 'image' and 'video' as bytes."""

    def close(self) -> None:
        """However the run ends."""

    def __call__(self, run: RunView) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(run).")

    def trigger(self, name: str, run: RunView) -> Trigger:
        if self.every_frames and not run.plan.agent_steps:
            raise InputError(f"The hook {type(self).__name__} counts frames, and none pass in this run. Leave it out.")
        by_updates = bool(self.every_updates or not run.plan.agent_steps)
        interval = (
            Interval(self.every_updates, 1) if by_updates else Interval(self.every_frames, run.settings.action_repeat)
        )
        return Trigger(name, interval, functools.partial(self, run), self.at_end, by_updates)


def is_tracker(hook: Hook) -> bool:
    return type(hook).write is not Hook.write


def in_order(settings: Settings, learner: Learner, of_source: dict[str, Hook]) -> dict[str, Hook]:
    """All of a run's hooks by name. The user's come just before the checkpoint, which so holds what they did."""
    users: dict[str, Hook] = {}
    for ctor in settings.hooks:
        hook = build.part("hooks", ctor, Hook)
        intervals = [count for count in (hook.every_frames, hook.every_updates) if count]
        if (
            len(intervals) > 1
            or not (intervals or hook.at_end or is_tracker(hook))
            or not all(type(n) is int and n > 0 for n in intervals)
        ):
            raise InputError(f"The hook {type(hook).__name__} needs a whole number as every_frames or every_updates.")
        hook.state = json.loads(json.dumps(hook.state))
        # By its class, so that its state is found again when an observer is added in front of it.
        earlier = sum(type(other) is type(hook) for other in users.values())
        users[f"{type(hook).__name__}_{earlier}"] = hook
    ordered = {"summaries": Summarize(), "weights": WatchWeights(learner)}
    for name, hook in of_source.items():
        ordered |= (users if name == "checkpoint" else {}) | {name: hook}
    return ordered


class Call(Hook):
    """A function as a hook."""

    def __init__(self, function: Callable[[RunView], Any], frames: int = 0, updates: int = 0, at_end: bool = False):
        self._function, self.every_frames, self.every_updates, self.at_end = function, frames, updates, at_end

    def __call__(self, run: RunView) -> None:
        self._function(run)


def log_row(run: RunView, extra: dict[str, float]) -> None:
    run.read_metrics()
    if run.recorder.log(extra).get("Objectives/skipped", 0) > 0.5:
        warn(
            "Most updates skip the objectives, because the episodes are too short for their windows. "
            "Lower action_repeat or frame_stack. Objectives/skipped has the share."
        )


def snapshot(run: RunView) -> None:
    weights = variables.under(run.learner.snapshot_parts(), run.weights())
    path = run.folder.claim(run.folder.snapshot(run.recorder.step))
    files.write_arrays(path, {name: value for name, value in weights.items() if "_optimizer/" not in name})


class _AtSomeUpdates(Hook):
    """The loop knows at which, and so can make the updates between them in one call."""

    every_updates = 1

    def is_due(self, run: RunView, update: int) -> bool:
        raise NotImplementedError

    def trigger(self, name: str, run: RunView) -> Trigger:
        return super().trigger(name, run)._replace(only_if=functools.partial(self.is_due, run))


class Summarize(_AtSomeUpdates):
    """The updates' means and histograms, for TensorBoard."""

    def is_due(self, run: RunView, update: int) -> bool:
        return bool(run.settings.summary_interval) and (self._is_regular(run, update) or update == run.plan.updates)

    def _is_regular(self, run: RunView, update: int) -> bool:
        return update % run.settings.summary_interval == 0 or update == run.plan.pretraining_updates < run.plan.updates

    def __call__(self, run: RunView) -> None:
        if not run.latest:
            return
        s, (batch, log) = run.settings, run.latest
        histograms = {f"Gradients/{name}": gradient for name, gradient in log.gradients.items()}
        if s.summarize_grads_and_vars:
            histograms |= {f"Weights/{name}": weight for name, weight in variables.trainable(run.learner).items()}
        if s.debug_summaries:
            histograms |= log.histograms | {"Batch/x0": batch.views["x0"][:8], "Batch/actions": batch.actions}
            histograms |= {"Batch/rewards": batch.rewards, "Batch/discount": batch.discount}
        # The last point leaves the means alone, so that an extended run goes on as an unbroken one would.
        run.recorder.summarize(histograms, reset=self._is_regular(run, run.position.gradient_steps))


class DrawPictures(_AtSomeUpdates):
    """Without `image_summary_interval`, at the last update before each step in `by_default`, and at the end."""

    def __init__(self, by_default: Interval) -> None:
        self._by_default = by_default

    def is_due(self, run: RunView, update: int) -> bool:
        return run.settings.inputs != "state" and self._frames(run, update) is not None

    def _frames(self, run: RunView, update: int) -> int | None:
        """Those that the update's pictures go by. None if it gets none."""
        if (interval := run.settings.image_summary_interval) is not None:
            return run.frames if interval and update % interval == 0 else None
        if not run.plan.agent_steps:
            return run.frames if update == run.plan.updates or update in self._by_default else None
        until_next_update = range(run.position.agent_steps, run.plan.collected_before(update))
        evaluated = (n for n in until_next_update if n in self._by_default or n == run.plan.agent_steps)
        # The weights are those that the evaluation will see, so the pictures go by its frames.
        return next((n * run.settings.action_repeat for n in evaluated), None)

    def __call__(self, run: RunView) -> None:
        update = run.position.gradient_steps
        if run.latest and (frames := self._frames(run, update)) is not None:
            batch, log = run.latest
            discrete, with_ceb = run.policy.acting.discrete, "CEB" in run.learner.objectives
            drawn = pictures.of_update(run.sampler, update - 1, batch, log.images, discrete, with_ceb)
            run.recorder.pictures(drawn, frames)


class Evaluate(Hook):
    at_end = True

    def __init__(self, settings: Settings, make_environment: Callable[[], PixelEnvironment], policy: Policy) -> None:
        self.every_frames = settings.frames_between(settings.eval_env_interval, settings.frames_per_eval)
        self.evaluator = Evaluator(make_environment, policy, settings.greedy_eval_policy, settings.num_envs)

    def __call__(self, run: RunView) -> None:
        s, pause = run.settings, functools.partial(run.pause, "evaluating")
        result = self.evaluator.run(s.seed, run.recorder.step, s.num_eval_episodes, pause)
        metrics = result.metrics()
        run.recorder.evaluation(result.returns, metrics, result.video)
        run.display.say(
            f"{run.recorder.step:>9,} {'frames' if run.frames else 'updates'}: "
            f"evaluation return {metrics['AverageReturn']:.1f} ± {metrics['ReturnStddev']:.1f}"
        )
        if s.eval_metrics_callback:
            s.eval_metrics_callback(metrics, run.position.agent_steps)


class WatchWeights(Hook):
    """Warns, once all losses have had their turn, of trainable weights that are still as they started."""

    every_updates, at_end = _UPDATES_TO_MOVE, True

    def __init__(self, learner: Learner) -> None:
        self._start = variables.read(variables.trainable(learner))

    def __call__(self, run: RunView) -> None:
        step, pretraining = run.position.gradient_steps, run.plan.pretraining_updates
        if not self._start or step < min(run.plan.updates, pretraining + _UPDATES_TO_MOVE):
            return
        start, self._start = self._start, {}
        for optimizer in run.learner.optimizers.values():
            if not optimizer.learning_rate(step) or not (optimizer.count or step > pretraining):
                start = {name: value for name, value in start.items() if name not in optimizer.targets()}
        now = run.weights()
        # A bias in front of a normalisation has no gradient by design.
        still = [name for name, value in start.items() if np.array_equal(value, now[name]) and "/bias" not in name]
        if still:
            more = f" and {len(still) - 3} more" if len(still) > 3 else ""
            warn(f"These weights are not learning, since no gradient reaches them: {', '.join(still[:3])}{more}.")

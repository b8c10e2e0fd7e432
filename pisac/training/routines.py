"""The built-in hooks: summaries, pictures, logs, evaluations, snapshots and checkpoints."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pisac.agent import variables
from pisac.errors import warn
from pisac.hooks import Hook
from pisac.learner import Learner
from pisac.storage import files
from pisac.summaries import pictures
from pisac.training import evaluate
from pisac.training.plan import falls_on
from pisac.training.run import Run

_UPDATES_TO_MOVE = 50


class Routine(Hook):
    """A function as a hook."""

    def __init__(self, function: Callable[[Run], Any], frames: int = 0, updates: int = 0, at_end: bool = False) -> None:
        self._function, self.every_frames, self.every_updates, self.at_end = function, frames, updates, at_end

    def __call__(self, run: Run) -> None:
        self._function(run)


def of_updates(learner: Learner, pictures_every: int) -> dict[str, Hook]:
    """The hooks that every kind of run has. `pictures_every` counts frames, or offline updates."""
    return {
        "summaries": Routine(_summarize, updates=1),
        "weights": Routine(_weight_watcher(learner), updates=_UPDATES_TO_MOVE, at_end=True),
        "pictures": Routine(lambda run: _draw_pictures(run, pictures_every), updates=1),
    }


def _summarize(run: Run) -> None:
    """Writes the updates' means and histograms to TensorBoard."""
    s, plan, update = run.settings, run.plan, run.position.gradient_steps
    regular = falls_on(update, s.summary_interval) or update == plan.pretraining_updates < plan.updates
    if not (s.summary_interval and (regular or update == plan.updates) and run.latest):
        return
    batch, log = run.latest
    histograms = {f"Gradients/{name}": gradient for name, gradient in log.gradients.items()}
    if s.summarize_grads_and_vars:
        histograms |= {f"Weights/{name}": weight for name, weight in variables.trainable(run.learner).items()}
    if s.debug_summaries:
        histograms |= log.histograms | {"Batch/x0": batch.views["x0"][:8], "Batch/actions": batch.actions}
        histograms |= {"Batch/rewards": batch.rewards, "Batch/discount": batch.discount}
    # The last point leaves the means alone, so that an extended run goes on as an unbroken one would.
    run.recorder.summarize(histograms, reset=regular)


def _draw_pictures(run: Run, by_default: int) -> None:
    frames = _frames_of_pictures(run, by_default)
    if run.settings.inputs != "state" and frames is not None and run.latest:
        batch, log = run.latest
        discrete, with_ceb = run.source.model.spaces.discrete, "CEB" in run.learner.objectives
        drawn = pictures.of_update(run.sampler, run.position.gradient_steps - 1, batch, log.images, discrete, with_ceb)
        run.recorder.pictures(drawn, frames)


def _frames_of_pictures(run: Run, by_default: int) -> int | None:
    """The frame count in the names of the latest update's pictures, or None if it gets no pictures.

    Without `image_summary_interval`, the last update before each evaluation gets them, and they go by its frames.
    """
    s, plan, update = run.settings, run.plan, run.position.gradient_steps
    if s.image_summary_interval is not None:
        return run.frames if falls_on(update, s.image_summary_interval) else None
    if not plan.agent_steps:
        return run.frames if update == plan.updates or falls_on(update, by_default) else None
    for step in range(run.position.agent_steps, plan.collected_before(update)):
        if step == plan.agent_steps or falls_on(step, by_default, s.action_repeat):
            return step * s.action_repeat
    return None


def _weight_watcher(learner: Learner) -> Callable[[Run], None]:
    """A function that warns, once all losses have had their turn, of trainable weights that are as they started."""
    start = variables.read(variables.trainable(learner))

    def watch(run: Run) -> None:
        step, pretraining = run.position.gradient_steps, run.plan.pretraining_updates
        if not start or step < min(run.plan.updates, pretraining + _UPDATES_TO_MOVE):
            return
        idle = set[str]()
        for optimizer in learner.optimizers.values():
            if not optimizer.learning_rate(step) or not (optimizer.count or step > pretraining):
                idle |= optimizer.targets().keys()
        now = run.weights()
        # A bias in front of a normalisation has no gradient by design.
        still = [n for n in start if np.array_equal(start[n], now[n]) and n not in idle and "/bias" not in n]
        start.clear()
        if still:
            more = f" and {len(still) - 3} more" if len(still) > 3 else ""
            warn(f"These weights are not learning, since no gradient reaches them: {', '.join(still[:3])}{more}.")

    return watch


def log_row(run: Run, extra: dict[str, float] | None = None) -> None:
    """Adds a row to train.csv."""
    run.read_metrics()
    if run.recorder.log(extra or {}).get("Objectives/skipped", 0) > 0.5:
        warn(
            "Most updates skip the objectives, because the episodes are too short for their windows. "
            "Lower action_repeat or frame_stack. Objectives/skipped has the share."
        )


def evaluation(environments: evaluate.Pool, run: Run) -> None:
    s, step = run.settings, run.recorder.step
    episodes, video = evaluate.play(environments, run.policy, s, step, pause=lambda finished: run.pause("evaluating"))
    metrics = run.recorder.evaluation(episodes, video)
    outcomes = "".join(f", {name.lower()} {metrics[name]:.2f}" for name in ("Success", "Cost") if name in metrics)
    digits = 2 if abs(metrics["AverageReturn"]) <= 1 else 1
    run.display.say(
        f"{step:>9,} {'frames' if run.frames else 'updates'}: "
        f"evaluation return {metrics['AverageReturn']:.{digits}f} ± {metrics['ReturnStddev']:.{digits}f}{outcomes}"
    )
    if s.eval_metrics_callback:
        s.eval_metrics_callback(metrics, run.position.agent_steps)


def snapshot(run: Run) -> None:
    weights = variables.under([*run.learner.acting_parts(), "objectives"], run.weights())
    path = run.folder.claim(run.folder.snapshot(run.recorder.step))
    files.write_arrays(path, {name: value for name, value in weights.items() if "_optimizer/" not in name})

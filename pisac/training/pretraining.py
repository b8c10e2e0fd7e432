"""The source of a run that trains the representation alone, from stored episodes and with no simulator."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from pisac import seeds
from pisac.agent import variables
from pisac.config.registry import ActiveConfig
from pisac.data import dataset
from pisac.data.batch import Batch
from pisac.errors import InputError
from pisac.learner import seeded_noise
from pisac.storage.datasets import Dataset
from pisac.storage.run_dir import Record, RunDir
from pisac.training import build, footprint, offline, routines
from pisac.training.plan import Plan, falls_on
from pisac.training.routines import Routine
from pisac.training.run import Run, Source

_HELD_OUT_EVERY = 10
_HELD_OUT_BATCHES = 4


class Pretraining(Source):
    kind, how_to_extend = "pretrain", "A larger initial_feature_step extends it."
    length_settings = ("initial_feature_step",)

    def __init__(
        self,
        data: Dataset,
        config: ActiveConfig,
        folder: RunDir,
        stored: Record | None,
        resources: contextlib.ExitStack,
    ) -> None:
        s = self._settings = config.settings
        total, numbers = sum(data.steps), range(len(data.steps))
        if len(numbers) < 2:
            raise InputError(f"{data.folder} has one episode. Pretraining needs two, to hold one out.")
        if not s.initial_feature_step:
            raise InputError(
                "initial_feature_step is 0, so there is nothing to do. Add --set initial_feature_step=5000."
            )
        if not s.has_objectives or s.freeze_encoder or s.inputs != "pixels":
            raise InputError("Pretraining needs an auxiliary objective, freeze_encoder=False and inputs='pixels'.")
        footprint.check(footprint.estimate(s, total))
        spaces = data.own_spaces()
        plan = Plan(agent_steps=0, random_steps=0, pretraining_updates=s.initial_feature_step)
        # No agent learns here, so none is refused for the kind of its actions.
        continuous = dataclasses.replace(spaces, choices=0)
        self.model = build.model(s, continuous, total, stored["precision"] if stored else None, plan)
        spared = numbers[::-_HELD_OUT_EVERY]  # Every tenth, counting back from the last.
        trained = [number for number in numbers if number not in spared]
        self.sampler, held_out = offline.load(s, self.model, data, spaces, [trained, spared])
        self._held_out = self._whole_rows(held_out)
        self._measure = tf.function(self._objectives_on, autograph=False)
        self.facts = {"task": None, "episodes_hash": data.digest(), "budget_updates": plan.updates}
        every = s.summary_interval
        self.hooks = routines.of_updates(self.model.learner, every) | {
            "log": Routine(self._log, updates=every),
            "snapshot": Routine(routines.snapshot, updates=every, at_end=True),
            "checkpoint": Routine(Run.save, updates=every, at_end=True),
            "closing row": Routine(self._close_log, at_end=True),
        }

    def _whole_rows(self, sampler: dataset.Sampler) -> list[dict[str, Any]]:
        """A few fixed batches of held-out rows, so that the held-out loss changes only with the weights."""
        row, replay, size = sampler.row, sampler.replay, sampler.row.rows
        whole = np.flatnonzero(replay.inside(np.arange(replay.steps), self.model.learner.whole_steps)[:, -1])
        generator, batches = seeds.generator(sampler.seed, "held out"), []
        for number in range(_HELD_OUT_BATCHES):
            draws = row.draw(number, size)
            arrays = row.gather(replay, generator.choice(whole, size, replace=len(whole) < size), draws)
            batches.append(arrays | {"images": row.augment(arrays["images"], draws)})
        return batches

    def _log(self, run: Run) -> None:
        state = variables.named(self.model.learner.objectives)
        before = variables.read(state)  # A user's batch norm would learn from held-out data.
        measured = [self._measure(batch) for batch in self._held_out]
        variables.assign(state, before)
        metrics = {f"HeldOut/{tag}": float(np.mean([each[tag] for each in measured])) for tag in measured[0]}
        routines.log_row(run, metrics)
        run.display.say(f"{run.position.gradient_steps:>9,} updates: held-out loss {metrics['HeldOut/Loss']:.4f}")

    def _close_log(self, run: Run) -> None:
        """Logs the last update. This follows the last checkpoint, so an extended run drops the row again."""
        if not falls_on(run.position.gradient_steps, self._settings.summary_interval):
            self._log(run)

    def _objectives_on(self, arrays: dict[str, Any]) -> dict[str, tf.Tensor]:
        learner, noise = self.model.learner, seeded_noise(self._settings.seed, tf.constant(0, tf.int64))
        batch = Batch(learner.row, **arrays)
        loss, outputs = learner.objectives_loss(learner.forward_encoder(batch.views["x0"])[0], batch, noise)
        return {"Loss": loss} | {tag: value for output in outputs.values() for tag, value in output.metrics.items()}

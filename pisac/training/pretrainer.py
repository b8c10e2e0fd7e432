"""A run that trains the representation alone, from stored episodes and with no simulator."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pisac import seeds
from pisac.agent import variables
from pisac.agent.learner import seeded_noise
from pisac.config import sources
from pisac.config.settings import Settings
from pisac.data import dataset
from pisac.errors import InputError
from pisac.storage import episodes, results
from pisac.storage.run_dir import RunDir
from pisac.training import build, loop, memory
from pisac.training.job import Job
from pisac.training.progress import Display

_HELD_OUT_EVERY = 10
_HELD_OUT_BATCHES = 4


@dataclasses.dataclass(frozen=True)
class EpisodeFiles:
    steps: dict[Path, int]
    image_shape: tuple[int, ...]
    action_dim: int
    digest: str

    def split(self) -> tuple[list[Path], list[Path]]:
        """(training, held out). Every tenth file is held out, counting back from the last."""
        paths = list(self.steps)
        held_out = paths[::-_HELD_OUT_EVERY]
        return [path for path in paths if path not in held_out], held_out


def survey(folder: Path) -> EpisodeFiles:
    """Checks every episode file in a folder, or in a run's `episodes/`."""
    folder = RunDir(folder).episodes if RunDir(folder).record.exists() else folder
    paths = sorted(path for path in folder.glob("*") if path.suffix.lower() == ".npz" and not path.name.startswith("."))
    if len(paths) < 2:
        raise InputError(f"{folder} has {len(paths)} episode files (.npz). Pretraining needs two, to hold one out.")
    steps, digest = {}, hashlib.sha256()
    shapes: dict[str, tuple[int, ...]] = {}
    for path in paths:
        episode = episodes.read(path)
        for field, shape in (("images", episode.images.shape[1:]), ("actions", episode.actions.shape[1:])):
            if shapes.setdefault(field, shape) != shape:
                raise InputError(f"{path}: each of its '{field}' is {shape}, but {shapes[field]} in {paths[0].name}.")
        steps[path] = episode.steps
        for array in episode:
            digest.update(array.tobytes())
    return EpisodeFiles(steps, shapes["images"], shapes["actions"][0], digest.hexdigest())


def fit_config(config: sources.Config, files: EpisodeFiles) -> sources.Config:
    """The episodes decide the images' shape."""
    chosen = config.find("frame_shape")
    if chosen and not chosen.shipped and tuple(chosen.value) != files.image_shape:
        raise InputError(
            f"{chosen.origin}: frame_shape is {chosen.value}, but the episodes' 'images' are {files.image_shape}."
        )
    return config + sources.plain("the episodes", frame_shape=files.image_shape)


class Pretrainer(Job):
    kind = "pretrain"
    how_to_extend = "A larger initial_feature_step extends it."
    length_settings = ("initial_feature_step",)

    def __init__(self, files: EpisodeFiles, settings: Settings, folder: RunDir) -> None:
        super().__init__(settings, folder)
        self._files = files

    def assemble(self, precision: str | None) -> None:
        s, total = self.settings, sum(self._files.steps.values())
        if not s.initial_feature_step:
            raise InputError(
                "initial_feature_step is 0, so there is nothing to do. Add --set initial_feature_step=5000."
            )
        if not s.has_objectives or s.freeze_encoder:
            raise InputError("Pretraining needs an auxiliary objective, and freeze_encoder=False.")
        memory.check(memory.estimate(s, total))
        ones = np.ones(self._files.action_dim)
        self.model = build.model(s, -ones, ones, total, precision)
        self.plan = loop.Plan(agent_steps=0, random_steps=0, pretraining_updates=s.initial_feature_step)
        self.sampler, held_out = map(self._load, self._files.split(), ("training", "held-out"))
        self._held_out = self._whole_rows(held_out)
        self._measure = tf.function(self._objectives_on, autograph=False)

    def _load(self, paths: list[Path], role: str) -> dataset.Sampler:
        steps, row = [self._files.steps[path] for path in paths], self.model.row
        if max(steps) <= row.steps:
            raise InputError(f"The {role} episodes are too short for any CEB window: one needs over {row.steps} steps.")
        everything = loop.Plan(0, random_steps=sum(steps), pretraining_updates=2**62)
        sampler = build.sampler(self.settings, row, self._files.action_dim, sum(steps), everything)
        for path in paths:
            sampler.replay.add_episode(episodes.read(path))
        return sampler

    def _whole_rows(self, sampler: dataset.Sampler) -> list[dataset.Batch]:
        """The same few batches serve every measurement, so that its changes are the encoder's."""
        row, steps = self.model.row, np.arange(sampler.replay.steps)
        whole = steps[sampler.replay.window(steps, row.steps).length >= row.whole_steps]
        generator, size = seeds.generator(sampler.seed, "held out"), sampler.batch_size
        picks = [generator.choice(whole, size, replace=len(whole) < size) for _ in range(_HELD_OUT_BATCHES)]
        return [row.gather(sampler.replay, pick, number) for number, pick in enumerate(picks)]

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"task": None, "episodes_hash": self._files.digest}

    def _make_display(self) -> Display:
        return Display("updates", self.plan.pretraining_updates)

    def _work(self) -> None:
        closing = loop.Trigger("checkpoint", loop.Interval(0, 1), self.save, at_end=True)
        loop.run(self.plan, self.position, lambda: None, self.update, [closing], self.pause)

    def _pictures_due_by_default(self) -> bool:
        return self._report_due()

    def _report_due(self) -> bool:
        step, interval = self.position.gradient_steps, self.settings.summary_interval
        return step == self.plan.pretraining_updates or bool(interval and step % interval == 0)

    def update(self) -> None:
        super().update()
        if self._report_due():
            metrics = self._held_out_metrics()
            self.recorder.log(metrics)
            self.display.say(f"{self.position.gradient_steps:>9,} updates: held-out loss {metrics['HeldOut/Loss']:.4f}")
            self.snapshot()
            self.save()
        self.display.show(self.position.gradient_steps, None, None)

    def _objectives_on(self, batch: dataset.Batch) -> dict[str, tf.Tensor]:
        learner = self.model.learner
        features, _ = learner.forward_encoder(batch.views["x0"])
        loss, outputs = learner.objectives_loss(
            features, batch, seeded_noise(self.settings.seed, tf.constant(0, tf.int64))
        )
        return {"Loss": loss} | {tag: value for output in outputs.values() for tag, value in output.metrics.items()}

    def _held_out_metrics(self) -> dict[str, float]:
        state = variables.named(self.model.learner.objectives)
        before = variables.read(state)  # A user's batch norm would learn from held-out data.
        measured = [self._measure(batch) for batch in self._held_out]
        variables.assign(state, before)
        return {f"HeldOut/{tag}": float(np.mean([metrics[tag] for metrics in measured])) for tag in measured[0]}


def print_result(root_dir: str | os.PathLike) -> None:
    log = results.load_results(root_dir).train
    print(f"Held-out loss: {log['HeldOut/Loss'][-1]:.4f} after {log['gradient_steps'][-1]:,.0f} updates")
    print(f"Start a run from it with --set init_encoder_from={root_dir}")

"""The source of a run that trains the representation alone, from stored episodes and with no simulator."""

import contextlib
import dataclasses
import hashlib
from pathlib import Path

import numpy as np
import tensorflow as tf

from pisac.config import sources
from pisac.config.settings import Settings
from pisac.core import seeds, variables
from pisac.core.types import Batch, Spaces
from pisac.data import dataset
from pisac.errors import InputError
from pisac.learner import seeded_noise
from pisac.storage import episodes
from pisac.storage.run_dir import RunDir
from pisac.training import build, footprint, hooks, loop
from pisac.training.experience import Source
from pisac.training.hooks import Call, RunView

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
        if not episode.images.size:
            raise InputError(f"{path} has no images, since its run had inputs='state'. Pretraining needs pixels.")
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


class Pretraining(Source):
    kind, how_to_extend = "pretrain", "A larger initial_feature_step extends it."
    length_settings = ("initial_feature_step",)

    def __init__(
        self, files: EpisodeFiles, s: Settings, folder: RunDir, precision: str | None, resources: contextlib.ExitStack
    ) -> None:
        self._settings, self._files, total = s, files, sum(files.steps.values())
        if not s.initial_feature_step:
            raise InputError(
                "initial_feature_step is 0, so there is nothing to do. Add --set initial_feature_step=5000."
            )
        if not s.has_objectives or s.freeze_encoder or s.inputs != "pixels":
            raise InputError("Pretraining needs an auxiliary objective, freeze_encoder=False and inputs='pixels'.")
        footprint.check(footprint.estimate(s, total))
        ones = np.ones(files.action_dim)
        self.model = build.model(s, Spaces(-ones, ones), total, precision)
        self.plan = loop.Plan(agent_steps=0, random_steps=0, pretraining_updates=s.initial_feature_step)
        self.sampler, held_out = map(self._load, files.split(), ("training", "held-out"))
        self._held_out = self._whole_rows(held_out)
        self._measure = tf.function(self._objectives_on, autograph=False)
        self.facts = {"task": None, "episodes_hash": files.digest}
        every = s.summary_interval
        self.hooks = {
            "pictures": Call(lambda run: hooks.draw_pictures(run, loop.Interval(every, 1)), updates=1),
            "log": Call(self._log, updates=every),
            "snapshot": Call(hooks.snapshot, updates=every, at_end=True),
            "checkpoint": Call(lambda run: run.save(), updates=every, at_end=True),
            "closing row": Call(self._close_log, at_end=True),
        }

    def _load(self, paths: list[Path], role: str) -> dataset.Sampler:
        steps, row = [self._files.steps[path] for path in paths], self.model.row
        if max(steps) <= row.steps:
            raise InputError(f"The {role} episodes are too short for any CEB window: one needs over {row.steps} steps.")
        everything = loop.Plan(0, random_steps=sum(steps), pretraining_updates=2**62)
        sampler = build.sampler(self._settings, self.model, sum(steps), everything)
        for path in paths:
            sampler.replay.add_episode(episodes.read(path))
        return sampler

    def _whole_rows(self, sampler: dataset.Sampler) -> list[Batch]:
        """The same few batches serve every measurement, so that its changes are the encoder's."""
        row, steps = sampler.row, np.arange(sampler.replay.steps)
        whole = steps[sampler.replay.window(steps, row.steps).length >= row.whole_steps]
        generator, size = seeds.generator(sampler.seed, "held out"), sampler.batch_size
        picks = [generator.choice(whole, size, replace=len(whole) < size) for _ in range(_HELD_OUT_BATCHES)]
        drawn = [row.draw(number, size) for number in range(_HELD_OUT_BATCHES)]
        return [row.augment(row.gather(sampler.replay, pick, each), each) for pick, each in zip(picks, drawn)]

    def _log(self, run: RunView) -> None:
        state = variables.named(self.model.learner.objectives)
        before = variables.read(state)  # A user's batch norm would learn from held-out data.
        measured = [self._measure(batch) for batch in self._held_out]
        variables.assign(state, before)
        metrics = {f"HeldOut/{tag}": float(np.mean([each[tag] for each in measured])) for tag in measured[0]}
        hooks.log_row(run, metrics)
        run.display.say(f"{run.position.gradient_steps:>9,} updates: held-out loss {metrics['HeldOut/Loss']:.4f}")

    def _close_log(self, run: RunView) -> None:
        """It comes after the last checkpoint, so an extended run drops this row, and logs as an unbroken one."""
        if run.position.gradient_steps not in loop.Interval(self._settings.summary_interval, 1):
            self._log(run)

    def _objectives_on(self, batch: Batch) -> dict[str, tf.Tensor]:
        learner, noise = self.model.learner, seeded_noise(self._settings.seed, tf.constant(0, tf.int64))
        loss, outputs = learner.objectives_loss(learner.forward_encoder(batch.views["x0"])[0], batch, noise)
        return {"Loss": loss} | {tag: value for output in outputs.values() for tag, value in output.metrics.items()}

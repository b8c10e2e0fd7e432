"""The source of a run that learns from stored episodes, and uses the simulator only to evaluate."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pisac.config import sources
from pisac.config.registry import ActiveConfig
from pisac.config.settings import TARGET, Settings
from pisac.core.types import Spaces
from pisac.data.dataset import Sampler
from pisac.data.replay import Replay
from pisac.errors import InputError, warn
from pisac.storage import datasets
from pisac.storage.run_dir import RunDir
from pisac.summaries.progress import Display
from pisac.training import build, footprint, hooks, loop, workers
from pisac.training.experience import Source
from pisac.training.hooks import Call, RunView

_OF_THE_IMAGES = ("action_repeat", "render_quality", "distractor", "distractor_strength")
_LOADERS = ("pisac.dm_control_env.load", "pisac.gym_env.load")
_SLACK = 1e-3


def survey(folder: Path) -> datasets.Dataset:
    stack = contextlib.ExitStack()
    with contextlib.closing(stack):
        display = functools.cache(lambda files: stack.enter_context(Display("files", files)))
        return datasets.survey(folder, lambda done, files: display(files).show(done, None, "checking the episodes"))


def fit_config(config: sources.Config, data: datasets.Dataset) -> sources.Config:
    """The episodes decide the images' shape."""
    chosen = config.find("frame_shape")
    if chosen and not chosen.shipped and tuple(chosen.value) != data.image_shape:
        raise InputError(
            f"{chosen.origin}: frame_shape is {chosen.value}, but the episodes' 'images' are {data.image_shape}."
        )
    return config + sources.plain("the episodes", frame_shape=data.image_shape)


def load(s: Settings, model: build.Model, data: datasets.Dataset, parts: Sequence[Sequence[int]]) -> list[Sampler]:
    """A sampler for each list of episodes' numbers."""
    samplers, replay_of = [], dict[int, Replay]()
    for numbers in parts:
        steps = [data.steps[number] for number in numbers]
        if max(steps) <= model.row.steps:
            raise InputError(f"The episodes are too short for any CEB window: one needs over {model.row.steps} steps.")
        samplers.append(build.sampler(s, model, sum(steps), loop.Plan(0, sum(steps), pretraining_updates=2**62)))
        replay_of |= dict.fromkeys(numbers, samplers[-1].replay)
    with Display("episodes", len(data.steps)) as display:
        for number, episode in enumerate(data):
            display.show(number, None, "loading")
            replay_of[number].add_episode(episode)
    return samplers


def prepare(config: sources.Config) -> tuple[sources.Config, Callable[..., Source]]:
    """Surveys the config's `episodes`. If a run made them, its environment's settings take the place of presets'."""
    if not config.get("num_updates"):
        raise InputError("Learning from episodes needs a budget. Add --config offline, or --set num_updates=5000.")
    data = survey(Path(config.get("episodes")))
    if (maker := RunDir(data.folder.parent)).config.exists() and maker.episodes == data.folder:
        stored = sources.read_file(maker.config)
        if any(stored.get(name) != config.get(name) for name in ("domain_name", "task_name")):
            warn(f"The episodes come from {maker.read_record()['task']}, which is not this run's task.")
        copied = [
            b for b in stored.bindings if b.target in _LOADERS or b.target == TARGET and b.argument in _OF_THE_IMAGES
        ]
        own = [binding for binding in config.bindings if not binding.shipped]
        config = dataclasses.replace(config, bindings=(*config.bindings, *copied, *own))
    return fit_config(config, data), functools.partial(Offline, data)


class Offline(Source):
    kind, how_to_extend = "offline", "A larger num_updates extends it."
    length_settings = ("episodes",)  # They may move. Their hash says whether they are the same.

    def __init__(
        self,
        data: datasets.Dataset,
        config: ActiveConfig,
        folder: RunDir,
        precision: str | None,
        resources: contextlib.ExitStack,
    ) -> None:
        s, total = config.settings, sum(data.steps)
        footprint.check(footprint.estimate(s, total))
        with contextlib.closing(build.environment(s)) as environment:
            _check_fit(s, data, spaces := environment.spaces)
        self.model = build.model(s, spaces, total, precision)
        self.plan = self.model.plan
        if (agent := self.model.learner.agent).on_policy:
            raise InputError(f"{type(agent).__name__} learns only from its own fresh steps. Use --config offline.")
        (self.sampler,) = load(s, self.model, data, [range(len(data.steps))])
        evaluate = hooks.Evaluate(s, resources.enter_context(workers.environments(config)), self.model.policy)
        resources.enter_context(contextlib.closing(evaluate.evaluator))
        every = evaluate.every_updates = s.frames_per_eval if s.eval_env_interval is None else s.eval_env_interval
        evaluate.every_frames = 0
        self.hooks = {
            "pictures": hooks.DrawPictures(loop.Interval(every, 1)),
            "log": Call(lambda run: hooks.log_row(run, {}), updates=s.summary_interval),
            "evaluate": evaluate,
            "snapshot": Call(hooks.snapshot, updates=every, at_end=True),
            "checkpoint": Call(lambda run: run.save(), updates=every, at_end=True),
        }
        self.facts = {
            "renderer": build.renderer_name(s),
            "budget_updates": self.plan.updates,
            "episodes_hash": data.digest,
            "episodes_return": data.mean_return,
        }
        self._data = data

    def start(self, run: RunView) -> None:
        data = self._data
        run.display.say(f"{len(data.steps):,} episodes, {sum(data.steps):,} steps, mean return {data.mean_return:.1f}")


def _check_fit(s: Settings, data: datasets.Dataset, spaces: Spaces) -> None:
    low, high = data.action_range
    if data.action_dim != spaces.action_dim:
        raise InputError(
            f"The episodes' actions have size {data.action_dim}, and {s.task}'s {spaces.action_dim}. Name their task."
        )
    if np.any(low + _SLACK < spaces.action_minimum) or np.any(high - _SLACK > spaces.action_maximum):
        warn(f"The episodes' actions reach from {low} to {high}, outside {s.task}'s bounds.")
    if data.state_size < spaces.state_size:
        raise InputError(f"inputs={s.inputs!r} needs the task's states, which the episodes lack. Set inputs='pixels'.")

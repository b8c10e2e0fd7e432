"""The source of a run that learns from stored episodes, and uses the simulator only to evaluate."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from pisac.config import sources, syntax, tasks
from pisac.config.registry import ActiveConfig
from pisac.config.settings import TARGET, Settings
from pisac.config.syntax import Binding, Reference
from pisac.core.types import Spaces
from pisac.data.dataset import Sampler
from pisac.data.replay import Replay
from pisac.envs import atari
from pisac.errors import InputError, warn
from pisac.storage import datasets
from pisac.storage.run_dir import Record, RunDir
from pisac.summaries.progress import Display
from pisac.training import build, evaluate, footprint, record, routines, workers
from pisac.training.plan import Plan
from pisac.training.routines import Routine
from pisac.training.run import Run, Source

_OF_THE_IMAGES = ("action_repeat", "render_quality", "distractor", "distractor_strength")
_OF_THE_ENVIRONMENT = ("pisac.dm_control_env.load", "pisac.gym_env.load", "pisac.distractors.Background")
_SUITE_EPISODE_FRAMES, _LONGEST_REPEAT = 1000, 8


def survey(folder: Path) -> datasets.Dataset:
    """Checks all episode files in `folder`, with a progress bar."""
    stack = contextlib.ExitStack()
    with contextlib.closing(stack):
        display = functools.cache(lambda files: stack.enter_context(Display("files", files)))
        return datasets.survey(folder, lambda done, files: display(files).show(done, None, "checking the episodes"))


def fit_config(config: sources.Config, data: datasets.Dataset) -> sources.Config:
    """Sets `frame_shape` to that of the episodes' images."""
    if config.get("inputs") == "state":
        return config
    if not math.prod(data.image_shape):
        raise InputError(f"The episodes in {data.folder} have states and no images. Add --config state.")
    chosen = config.find("frame_shape")
    if chosen and not chosen.shipped and tuple(chosen.value) != data.image_shape:
        raise InputError(
            f"{chosen.origin}: frame_shape is {chosen.value}, but the episodes' 'images' are {data.image_shape}."
        )
    return config + sources.plain("the episodes", frame_shape=data.image_shape)


def load(
    s: Settings, model: build.Model, data: datasets.Dataset, spaces: Spaces, parts: Sequence[Sequence[int]]
) -> list[Sampler]:
    """Loads the episodes into replays. Returns a sampler for each list of episode numbers in `parts`."""
    samplers, replay_of, to_agents = [], dict[int, Replay](), data.action_map(spaces, s.task)
    for numbers in parts:
        steps = [data.steps[number] for number in numbers]
        if max(steps) <= (needed := model.learner.row.reach):
            raise InputError(f"The episodes are too short to learn from: one needs over {needed} steps.")
        samplers.append(build.sampler(s, model, sum(steps), Plan(0, sum(steps), pretraining_updates=2**62)))
        replay_of |= dict.fromkeys(numbers, samplers[-1].replay)
    with Display("episodes", len(data.steps)) as display:
        for number, episode in enumerate(data):
            display.show(number, None, "loading")
            replay, length = replay_of[number], data.steps[number]
            episode["action"] = to_agents(episode["action"])
            if s.inputs == "state":
                episode["image"] = np.zeros((length + 1, *s.image_shape), np.uint8)
            # What another agent recorded means nothing to this one.
            episode |= {name: np.zeros((length, *shape)) for name, shape in model.learner.agent.records.items()}
            episode["previous_action"] = np.pad(episode["action"][:-1], [(1, 0), (0, 0)])
            replay.add_episode(episode)
    return samplers


def prepare(config: sources.Config, resumed: RunDir | None = None) -> tuple[sources.Config, Callable[..., Source]]:
    """Surveys the config's `episodes`, and makes the environment the one that recorded them, whatever presets say."""
    if not config.get("num_updates"):
        raise InputError("Learning from episodes needs a budget. Add --config offline, or --set num_updates=5000.")
    data = survey(Path(config.get("episodes")))
    maker = RunDir(data.folder.parent)
    if resumed and resumed.config.exists():
        stored = sources.read_file(resumed.config)
        recorded = [*_environment_of(stored), *filter(None, [stored.find("replay_recency")])]
    elif maker.config.exists() and maker.episodes == data.folder:
        stored = sources.read_file(maker.config)
        if any(stored.get(name) != config.get(name) for name in ("domain_name", "task_name")):
            warn(f"The episodes come from {maker.read_record()['task']}, which is not this run's task.")
        recorded = _environment_of(stored)
    else:
        recorded = _usual_environment(config, data)
    supplied = [dataclasses.replace(binding, shipped=True, stored=False) for binding in recorded]
    chosen = [binding for binding in config.bindings if binding.chosen]
    config = dataclasses.replace(config, bindings=(*config.bindings, *supplied, *chosen))
    return fit_config(config, data), functools.partial(Offline, data)


def _environment_of(stored: sources.Config) -> list[Binding]:
    """A run's settings of its environment, and of the parts that those name."""
    plain = [b for b in stored.bindings if b.target == TARGET and b.argument in _OF_THE_IMAGES]
    parts = set(_OF_THE_ENVIRONMENT)
    for binding in [*plain, *(b for b in stored.bindings if b.target in _OF_THE_ENVIRONMENT)]:
        parts |= {leaf.name for leaf in syntax.leaves(binding.value) if isinstance(leaf, Reference)}
    return [*plain, *(binding for binding in stored.bindings if binding.target in parts)]


def _usual_environment(config: sources.Config, data: datasets.Dataset) -> list[Binding]:
    """Settings for episodes that pisac did not record: dm_control's own images, and uniform sampling."""
    usual = sources.plain("the episodes", render_quality="full", replay_recency=1.0)
    usual += sources.from_assignment("pisac.dm_control_env.load.supersample=1", "the episodes")
    usual += sources.from_assignment(f"pisac.dm_control_env.load.grayscale={data.image_shape[2] == 1}", "the episodes")
    if repeat := _action_repeat(config, data):
        usual += sources.plain("the episodes", action_repeat=repeat)
    elif not any(binding.chosen and binding.argument == "action_repeat" for binding in config.bindings):
        raise InputError(
            f"{data.folder} holds {data.summary()}, but does not tell for how many frames each action was held. "
            "Say so with --set action_repeat=N."
        )
    return list(usual.bindings)


def _action_repeat(config: sources.Config, data: datasets.Dataset) -> int | None:
    """The action repeat, if the episodes show it.

    A Control Suite episode lasts 1,000 frames, and Minari records every frame.
    """
    domain, name = config.get("domain_name"), config.get("task_name")
    if domain in tasks.FAMILIES:
        return 1 if data.layout == "minari" and not atari.looks_like_game(name.rpartition(":")[2]) else None
    if f"{domain}-{name}" in tasks.SUITE_TASKS and len(set(data.whole_steps)) == 1:
        for repeat in range(1, _LONGEST_REPEAT + 1):
            if math.ceil(_SUITE_EPISODE_FRAMES / repeat) == data.whole_steps[0]:
                return repeat
    return None


class Offline(Source):
    kind, how_to_extend = "offline", "A larger num_updates extends it."
    length_settings = ("episodes",)  # They may move. Their hash says whether they are the same.

    def __init__(
        self,
        data: datasets.Dataset,
        config: ActiveConfig,
        folder: RunDir,
        stored: Record | None,
        resources: contextlib.ExitStack,
    ) -> None:
        s, total = config.settings, sum(data.steps)
        footprint.check(footprint.estimate(s, total))
        with contextlib.closing(build.environment(s)) as environment:
            spaces = environment.spaces
        data.action_map(spaces, s.task)  # Its refusal says more than the agent's would.
        if spaces.state_size not in (0, data.state_size):
            raise InputError(
                f"inputs={s.inputs!r} needs states of {spaces.state_size} numbers, and the episodes' have "
                f"{data.state_size}. Learn from their images, with inputs='pixels'."
            )
        spaces = spaces.with_fields([name for name, field in spaces.fields.items() if data.fields.get(name) == field])
        spaces = record.with_stored_fields(spaces, stored)
        self.model = build.model(s, spaces, total, stored["precision"] if stored else None)
        agent = self.model.learner.agent
        if agent.on_policy:
            raise InputError(f"{type(agent).__name__} learns only from its own fresh steps. Use --config offline.")
        (self.sampler,) = load(s, self.model, data, spaces, [range(len(data.steps))])
        make_environment = resources.enter_context(workers.environments(config))
        pool = evaluate.pool(make_environment, resources)
        every = s.frames_per_eval if s.eval_env_interval is None else s.eval_env_interval
        self.hooks = routines.of_updates(self.model.learner, every) | {
            "log": Routine(routines.log_row, updates=s.summary_interval),
            "evaluate": Routine(functools.partial(routines.evaluation, pool), updates=every, at_end=True),
            "snapshot": Routine(routines.snapshot, updates=every, at_end=True),
            "checkpoint": Routine(Run.save, updates=every, at_end=True),
        }
        self.facts = {
            "renderer": build.renderer_name(s),
            "budget_updates": self.model.plan.updates,
            "episodes_hash": data.digest(spaces.fields),
            "episodes_return": data.mean_return,
        }
        self._data = data

    def start(self, run: Run) -> None:
        run.display.say(self._data.summary())

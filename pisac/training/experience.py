"""Where a run's experience comes from. Kinds of run differ in their source, and in the hooks that it brings."""

import contextlib
import functools
import math
from typing import Any

import numpy as np

from pisac.config import checks
from pisac.config.settings import Settings
from pisac.core.types import Spaces
from pisac.data import dataset
from pisac.envs import renderer
from pisac.storage.checkpoints import Checkpoint
from pisac.storage.episodes import Episode, EpisodeStore
from pisac.storage.run_dir import RunDir
from pisac.training import build, footprint, hooks, loop
from pisac.training.collect import Collector
from pisac.training.hooks import Call, Hook, RunView


class Source:
    """Made as `source(settings, folder, precision, resources)`. It builds the model, whose shapes it decides."""

    kind: str  # As run.json names it.
    how_to_extend: str
    length_settings: tuple[str, ...] = ()  # Settings that only say how long this kind of run is.
    model: build.Model
    plan: loop.Plan
    sampler: dataset.Sampler
    facts: dict[str, Any]  # For run.json.
    hooks: dict[str, Hook]  # By name, in order.

    def restore(self, checkpoint: Checkpoint) -> None:
        """Changes no file."""

    def start(self, run: RunView) -> None:
        """When the folder is the run's to write."""

    def collect(self, run: RunView) -> None:
        """Takes one agent step."""

    def state(self) -> tuple[Episode | None, dict[str, Any]]:
        """The unfinished episode and the counters, for a checkpoint."""
        return None, {}

    def forget(self, oldest_checkpoint: int) -> None:
        """Deletes what no checkpoint from this agent step on needs."""


class Simulation(Source):
    """The agent collects its own experience."""

    kind, how_to_extend = "train", "A larger --frames extends it."

    def __init__(self, s: Settings, folder: RunDir, precision: str | None, resources: contextlib.ExitStack) -> None:
        capacity = min(s.replay_buffer_capacity, s.agent_steps)
        footprint.check(footprint.estimate(s, capacity))
        self.environment = resources.enter_context(contextlib.closing(build.environment(s)))
        actions = self.environment.action_spec()
        spaces = Spaces(actions.minimum, actions.maximum, self.environment.state.size)
        self.model = build.model(s, spaces, capacity, precision)
        checks.check_collection(s, self.model.row.steps, self.model.row.whole_steps, self.environment.episode_steps)
        self.plan = build.plan(s)
        self.sampler = build.sampler(s, self.model, capacity, self.plan)
        policy, replay = self.model.policy, self.sampler.replay
        self.collector = Collector(self.environment, policy, replay, s.seed, self.plan.random_steps)
        evaluate = hooks.Evaluate(s, functools.partial(build.environment, s), policy)
        self.evaluator = resources.enter_context(contextlib.closing(evaluate.evaluator))
        evaluations = loop.Interval(evaluate.every_frames, s.action_repeat)
        self.hooks = {
            "pictures": Call(lambda run: hooks.draw_pictures(run, evaluations), updates=1),
            # A closing row in train.csv would set an extended run apart from an unbroken one.
            "log": Call(self._log, s.frames_between(s.log_env_interval, 1000)),
            "evaluate": evaluate,
            "snapshot": Call(hooks.snapshot, s.frames_between(s.snapshot_env_interval, 50_000), at_end=True),
            "checkpoint": Call(
                lambda run: run.save(), s.frames_between(s.checkpoint_env_interval, 10_000), at_end=True
            ),
        }
        drawn_by = "Gymnasium" if s.domain_name == "gym" else renderer.choose().name
        self.facts = {"renderer": drawn_by, "budget_frames": self.plan.agent_steps * s.action_repeat}
        self.settings, self._store = s, EpisodeStore(folder)
        self._steps_kept = dataset.steps_kept(s.replay_buffer_capacity, self.model.row, self.plan.steps_per_round)
        self._unfinished: Episode | None = None

    def restore(self, checkpoint: Checkpoint) -> None:
        replay, self._unfinished = self.sampler.replay, checkpoint.episode
        agent_steps = checkpoint.state["position"]["agent_steps"]
        end = agent_steps - (checkpoint.episode.steps if checkpoint.episode else 0)
        for first_step, episode in self._store.between(max(0, agent_steps - self._steps_kept), end):
            replay.steps = first_step
            replay.add_episode(episode)
        replay.steps = end
        self.collector.episodes = checkpoint.state["episodes"]
        self.environment.faults = checkpoint.state.get("faults", 0)

    def start(self, run: RunView) -> None:
        self._store.delete_outside(0, self.sampler.replay.steps)  # Episodes from after the checkpoint.
        if self._unfinished:
            self._keep(self.collector.resume(self._unfinished), run)
        if (s := self.settings).baseline_log_fn:
            s.baseline_log_fn(str(run.folder.root), s.domain_name, s.task_name, s.action_repeat)

    def collect(self, run: RunView) -> None:
        self._keep(self.collector.step(), run)

    def _keep(self, episode: Episode | None, run: RunView) -> None:
        if episode:
            self._store.write(run.position.agent_steps - episode.steps, episode)
            run.recorder.add_episode(float(episode.rewards.sum(dtype=np.float64)), episode.steps)

    def _log(self, run: RunView) -> None:
        counts = self.collector.episodes, run.position.agent_steps, self.environment.faults
        hooks.log_row(
            run, dict(zip(("Train/NumberOfEpisodes", "Train/EnvironmentSteps", "Train/PhysicsFaults"), counts))
        )

    def state(self) -> tuple[Episode | None, dict[str, Any]]:
        return self.collector.unfinished(), {"episodes": self.collector.episodes, "faults": self.environment.faults}

    def forget(self, oldest_checkpoint: int) -> None:
        if not self.settings.keep_episodes:
            self._store.delete_outside(max(0, oldest_checkpoint - self._steps_kept), math.inf)

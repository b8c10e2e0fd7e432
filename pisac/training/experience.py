"""Where a run's experience comes from. Kinds of run differ in their source, and in the hooks that it brings."""

import contextlib
from typing import Any

import numpy as np

from pisac.config import checks
from pisac.config.registry import ActiveConfig
from pisac.data import dataset
from pisac.data.rollouts import Rollouts
from pisac.errors import InputError
from pisac.storage.checkpoints import Checkpoint
from pisac.storage.episodes import Episode, EpisodeStore
from pisac.storage.run_dir import RunDir
from pisac.training import build, footprint, hooks, loop, workers
from pisac.training.collect import Collector, first_step
from pisac.training.hooks import Call, Hook, RunView


class Source:
    """Made as `source(config, folder, precision, resources)`. It builds the model, whose shapes it decides."""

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

    def state(self) -> tuple[dict[int, Episode], dict[str, Any]]:
        """The unfinished episodes and the counters, for a checkpoint."""
        return {}, {}

    def forget(self, oldest_checkpoint: int) -> None:
        """Deletes what no checkpoint from this agent step on needs."""


class Simulation(Source):
    """The agent collects its own experience."""

    kind, how_to_extend = "train", "A larger --frames extends it."

    def __init__(
        self, config: ActiveConfig, folder: RunDir, precision: str | None, resources: contextlib.ExitStack
    ) -> None:
        s = self.settings = config.settings
        if s.num_updates:
            raise InputError(
                "An offline run needs episodes. Add --episodes DIR, or leave out num_updates and `offline`."
            )
        capacity = min(s.replay_buffer_capacity, s.agent_steps)
        footprint.check(footprint.estimate(s, capacity))
        self.environment = resources.enter_context(contextlib.closing(build.environment(s)))
        make_environment = resources.enter_context(workers.environments(config))
        self.model = build.model(s, self.environment.spaces, capacity, precision)
        row, policy, on_policy = self.model.row, self.model.policy, self.model.learner.agent.on_policy
        self.plan = self.model.plan
        checks.check_collection(
            s, self.plan.steps_per_round, row.steps, row.whole_steps, self.environment.episode_steps
        )
        self.sampler = build.sampler(s, self.model, capacity, self.plan)
        in_workers = s.num_envs > 1
        playing = [make_environment() for _ in range(s.num_envs)] if in_workers else [self.environment]
        ahead = in_workers and not on_policy
        self.collector = Collector(playing, policy, self.sampler.replay, s.seed, self.plan.random_steps, ahead)
        evaluate = hooks.Evaluate(s, make_environment, policy)
        self.evaluator = resources.enter_context(contextlib.closing(evaluate.evaluator))
        evaluations = loop.Interval(evaluate.every_frames, s.action_repeat)
        self.hooks = {
            "pictures": hooks.DrawPictures(evaluations),
            # A closing row in train.csv would set an extended run apart from an unbroken one.
            "log": Call(self._log, s.frames_between(s.log_env_interval, 1000)),
            "evaluate": evaluate,
            "snapshot": Call(hooks.snapshot, s.frames_between(s.snapshot_env_interval, 50_000), at_end=True),
            "checkpoint": Call(
                lambda run: run.save(), s.frames_between(s.checkpoint_env_interval, 10_000), at_end=True
            ),
        }
        self.facts = {"renderer": build.renderer_name(s), "budget_frames": self.plan.agent_steps * s.action_repeat}
        self._store = EpisodeStore(folder, s.num_envs)
        drawn_from = self.sampler.capacity if on_policy else s.replay_buffer_capacity
        self._steps_kept = build.steps_kept(s, self.model, drawn_from, self.plan)
        self._resumed: tuple[dict[int, Episode], dict[str, Any]] = {}, {"episodes": 0}

    def _open_episodes(self, agent_steps: int) -> list[int]:
        """By lane, the step at which its episode that has no file yet starts."""
        lanes, unfinished = self.settings.num_envs, self._resumed[0]
        return [first_step(agent_steps, lane, lanes, unfinished.get(lane)) for lane in range(lanes)]

    def restore(self, checkpoint: Checkpoint) -> None:
        replay, self._resumed = self.sampler.replay, (checkpoint.episodes, checkpoint.state)
        agent_steps = checkpoint.state["position"]["agent_steps"]
        for end in self._open_episodes(agent_steps):
            for start, episode in self._store.between(max(0, agent_steps - self._steps_kept), end):
                replay.add_episode(episode, first_step=start)
        replay.steps = agent_steps

    def start(self, run: RunView) -> None:
        ends = self._open_episodes(run.position.agent_steps)
        self._store.delete(lambda end: end > ends[end % len(ends)])  # Episodes from after the checkpoint.
        for lane, episode in self.collector.resume(*self._resumed).items():
            self._keep(lane, episode, run)
        if (s := self.settings).baseline_log_fn:
            s.baseline_log_fn(str(run.folder.root), s.domain_name, s.task_name, s.action_repeat)

    def collect(self, run: RunView) -> None:
        if episode := self.collector.step():
            self._keep((run.position.agent_steps - 1) % self.settings.num_envs, episode, run)
        self.review()

    def review(self) -> None:
        """Shows an on-policy agent its rollout, if the latest step completed one."""
        learner, steps = self.model.learner, self.sampler.replay.steps - self.plan.random_steps
        if isinstance(self.sampler, Rollouts) and steps > 0 and steps % self.plan.steps_per_round == 0:
            learner.agent.review(self.sampler.latest(learner.features))

    def _keep(self, lane: int, episode: Episode, run: RunView) -> None:
        self._store.write(first_step(run.position.agent_steps, lane, self.settings.num_envs, episode), episode)
        run.recorder.add_episode(float(episode.rewards.sum(dtype=np.float64)), episode.steps)

    def _log(self, run: RunView) -> None:
        counts = self.collector.counts()
        values = counts["episodes"], run.position.agent_steps, counts["faults"]
        hooks.log_row(
            run, dict(zip(("Train/NumberOfEpisodes", "Train/EnvironmentSteps", "Train/PhysicsFaults"), values))
        )

    def state(self) -> tuple[dict[int, Episode], dict[str, Any]]:
        return self.collector.state()

    def forget(self, oldest_checkpoint: int) -> None:
        if not self.settings.keep_episodes:
            self._store.delete(lambda end: end <= oldest_checkpoint - self._steps_kept)

"""The source of a run whose agent collects its own experience."""

import contextlib
import functools
from typing import Any

from pisac.config import checks
from pisac.config.registry import ActiveConfig
from pisac.core.types import Episode
from pisac.data.rollouts import Rollouts
from pisac.errors import InputError
from pisac.storage import episodes
from pisac.storage.checkpoints import Checkpoint
from pisac.storage.run_dir import Record, RunDir
from pisac.training import build, evaluate, footprint, record, routines, workers
from pisac.training.collect import Collector, first_step
from pisac.training.driver import Driver
from pisac.training.routines import Routine
from pisac.training.run import Run, Source


class Online(Source):
    """Collects into the replay, and keeps the finished episodes as files, from which a resumed run refills it."""

    kind, how_to_extend = "train", "A larger --frames extends it."

    def __init__(
        self, config: ActiveConfig, folder: RunDir, stored: Record | None, resources: contextlib.ExitStack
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
        spaces = record.with_stored_fields(self.environment.spaces, stored)
        self.model = build.model(s, spaces, capacity, stored["precision"] if stored else None)
        learner, policy, plan = self.model.learner, self.model.policy, self.model.plan
        episode_steps = self.environment.episode_steps
        checks.check_collection(s, plan.steps_per_round, learner.row.reach, learner.whole_steps, episode_steps)
        self.sampler = build.sampler(s, self.model, capacity, plan)

        in_workers = s.num_envs > 1
        driver = Driver([make_environment() for _ in range(s.num_envs)] if in_workers else [self.environment], policy)
        ahead = in_workers and not learner.agent.on_policy
        self.collector = Collector(
            driver, self.sampler.replay, s.seed, plan.random_steps, ahead, s.steps_per_random_action
        )
        self.pool = evaluate.pool(make_environment, resources)
        evaluations = s.frames_between(s.eval_env_interval, s.frames_per_eval)
        self.hooks = routines.of_updates(learner, evaluations) | {
            # A closing row in train.csv would set an extended run apart from an unbroken one.
            "log": Routine(self._log, s.frames_between(s.log_env_interval, 1000)),
            "evaluate": Routine(functools.partial(routines.evaluation, self.pool), evaluations, at_end=True),
            "snapshot": Routine(routines.snapshot, s.frames_between(s.snapshot_env_interval, 50_000), at_end=True),
            "checkpoint": Routine(Run.save, s.frames_between(s.checkpoint_env_interval, 10_000), at_end=True),
        }
        self.facts = {"renderer": build.renderer_name(s), "budget_frames": plan.agent_steps * s.action_repeat}
        self._folder = folder
        drawn_from = self.sampler.capacity if learner.agent.on_policy else s.replay_buffer_capacity
        self._steps_kept = build.steps_kept(s, self.model, drawn_from, plan)
        self._unfinished, self._collector_state = self.collector.state()

    def _unfinished_starts(self, agent_steps: int) -> list[int]:
        """The agent step at which each environment's unfinished episode began."""
        num_envs = self.settings.num_envs
        lengths = {index: episodes.length(episode) for index, episode in self._unfinished.items()}
        return [first_step(agent_steps, index, num_envs, lengths.get(index, 0)) for index in range(num_envs)]

    def restore(self, checkpoint: Checkpoint) -> None:
        self._unfinished, self._collector_state = checkpoint.episodes, checkpoint.state["collector"]
        replay, agent_steps = self.sampler.replay, checkpoint.state["position"]["agent_steps"]
        oldest = max(0, agent_steps - self._steps_kept)
        for end in self._unfinished_starts(agent_steps):
            for start, episode in episodes.between(self._folder, oldest, end, replay.num_envs, replay.fields):
                replay.add_episode(episode, first_step=start)
        replay.steps = agent_steps

    def start(self, run: Run) -> None:
        s, ends = self.settings, self._unfinished_starts(run.position.agent_steps)
        episodes.delete(self._folder, lambda end: end > ends[end % len(ends)])  # Episodes from after the checkpoint.
        self.collector.resume(self._unfinished, self._collector_state, functools.partial(self._keep, run))
        if s.baseline_log_fn:
            s.baseline_log_fn(str(run.folder.root), s.domain_name, s.task_name, s.action_repeat)

    def collect(self, run: Run) -> None:
        self.collector.step(functools.partial(self._keep, run))
        steps = self.sampler.replay.steps - run.plan.random_steps
        if isinstance(self.sampler, Rollouts) and steps > 0 and steps % run.plan.steps_per_round == 0:
            run.learner.agent.review(self.sampler.latest(run.learner.features))

    def _keep(self, run: Run, episode: Episode, start: int, totals: dict[str, float]) -> None:
        episodes.write(self._folder, start, self.settings.num_envs, episode)
        run.recorder.add_episode(totals)
        run.learner.agent.end_episode(dict(totals))

    def _log(self, run: Run) -> None:
        counts: dict[str, float] = {
            "Train/NumberOfEpisodes": sum(self.collector.finished),
            "Train/EnvironmentSteps": run.position.agent_steps,
            "Train/PhysicsFaults": self.collector.faults,
        }
        routines.log_row(run, counts)

    def state(self) -> tuple[dict[int, Episode], dict[str, Any]]:
        unfinished, state = self.collector.state()
        return unfinished, {"collector": state}

    def forget(self, oldest_checkpoint: int) -> None:
        if not self.settings.keep_episodes:
            episodes.delete(self._folder, lambda end: end <= oldest_checkpoint - self._steps_kept)

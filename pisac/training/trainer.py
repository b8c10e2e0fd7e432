"""A run that collects its own experience: wires the environment, the learner and the outputs into the loop."""

import functools
import math
from typing import Any

import numpy as np

from pisac.config import checks
from pisac.data import dataset
from pisac.envs import renderer
from pisac.errors import warn
from pisac.storage import checkpoints
from pisac.storage.episodes import Episode, EpisodeStore
from pisac.training import build, loop, memory
from pisac.training.collect import Collector
from pisac.training.evaluate import Evaluator
from pisac.training.job import Job
from pisac.training.progress import Display


class Trainer(Job):
    kind = "train"
    how_to_extend = "A larger --frames extends it."

    def assemble(self, precision: str | None) -> None:
        s = self.settings
        memory.check(memory.estimate(s, build.replay_steps(s)))
        self.environment = build.environment(s)
        self.resources.callback(self.environment.close)
        spec = self.environment.action_spec()
        self.model = build.model(s, spec.minimum, spec.maximum, build.replay_steps(s), precision)
        checks.check_collection(s, self.model.row.steps, self.model.row.whole_steps, self.environment.episode_steps)
        self.plan, self._intervals = build.plan(s), build.intervals(s)
        self.sampler = build.sampler(s, self.model.row, spec.shape[0], build.replay_steps(s), self.plan)
        self.collector = Collector(
            self.environment, self.model.policy, self.sampler.replay, s.seed, self.plan.random_steps
        )
        self.evaluator = Evaluator(functools.partial(build.environment, s), self.model.policy, s.greedy_eval_policy)
        self.resources.callback(self.evaluator.close)
        self._store = EpisodeStore(self.folder.episodes)
        self._unfinished: Episode | None = None

    def facts(self) -> dict[str, Any]:
        drawn_by = "Gymnasium" if self.settings.domain_name == "gym" else renderer.choose().name
        budget = self.plan.agent_steps * self.settings.action_repeat
        return super().facts() | {"renderer": drawn_by, "budget_frames": budget}

    def is_done(self, record: dict[str, Any]) -> bool:
        return super().is_done(record) or (record["status"] == "finished" and self._reached(record["latest_return"]))

    def _reached(self, eval_return: float | None) -> bool:
        goal = self.settings.early_stop_return
        return goal is not None and eval_return is not None and eval_return >= goal

    def _first_step_needed(self, agent_steps: int) -> int:
        kept = dataset.steps_kept(self.settings.replay_buffer_capacity, self.model.row, self.plan.steps_per_round)
        return max(0, agent_steps - kept)

    def restore(self, checkpoint: checkpoints.Checkpoint) -> None:
        super().restore(checkpoint)
        replay, self._unfinished = self.sampler.replay, checkpoint.episode
        end = self.position.agent_steps - (checkpoint.episode.steps if checkpoint.episode else 0)
        for first_step, episode in self._store.between(self._first_step_needed(self.position.agent_steps), end):
            replay.steps = first_step
            replay.add_episode(episode)
        replay.steps = end
        self.collector.episodes = checkpoint.state["episodes"]

    def _make_display(self) -> Display:
        return Display("frames", self.plan.agent_steps * self.settings.action_repeat)

    def _work(self) -> None:
        s = self.settings
        self._store.delete_outside(0, self.sampler.replay.steps)  # Episodes from after the checkpoint.
        if self._unfinished and (cut_short := self.collector.resume(self._unfinished)):
            warn("The environment no longer plays the saved episode as it did. That episode ends here.")
            self._keep(cut_short)
        if s.baseline_log_fn:
            s.baseline_log_fn(str(self.folder.root), s.domain_name, s.task_name, s.action_repeat)
        actions = {"log": self._log, "evaluate": self._evaluate, "snapshot": self.snapshot, "checkpoint": self.save}
        # A closing row in train.csv would set an extended run apart from an unbroken one.
        triggers = [
            loop.Trigger(name, self._intervals[name], action, name != "log") for name, action in actions.items()
        ]
        loop.run(
            self.plan,
            self.position,
            self._collect,
            self.update,
            triggers,
            self.pause,
            stop_early=lambda: self._reached(self.recorder.eval_return),
        )

    def pause(self, activity: str | None = None) -> None:
        super().pause()
        if self.position.agent_steps < self.plan.random_steps:
            activity = activity or "acting at random"
        elif self.position.gradient_steps < self.plan.pretraining_updates:
            activity = f"pretraining {self.position.gradient_steps:,}/{self.plan.pretraining_updates:,}"
        self.display.show(self.recorder.frames, self.recorder.train_return, activity)

    def _collect(self) -> None:
        if episode := self.collector.step():
            self._keep(episode)

    def _keep(self, episode: Episode) -> None:
        self._store.write(self.position.agent_steps - episode.steps, episode)
        self.recorder.add_episode(float(episode.rewards.sum(dtype=np.float64)), episode.steps)

    def _pictures_due_by_default(self) -> bool:
        """At the last update before each evaluation."""
        step = self.position.gradient_steps
        until = self.plan.collected_before(step)  # The next update waits for this agent step.
        between = range(self.position.agent_steps, until)
        return step == self._planned()[1] or any(agent_step in self._intervals["evaluate"] for agent_step in between)

    def _log(self) -> None:
        counts = {
            "Train/NumberOfEpisodes": self.collector.episodes,
            "Train/EnvironmentSteps": self.position.agent_steps,
        }
        self.recorder.log(dict(counts))

    def _evaluate(self) -> None:
        s, frames = self.settings, self.recorder.frames
        result = self.evaluator.run(s.seed, frames, s.num_eval_episodes, functools.partial(self.pause, "evaluating"))
        self.recorder.evaluation(result)
        metrics = result.metrics()
        self.display.say(
            f"{frames:>9,} frames: evaluation return {metrics['AverageReturn']:.1f} ± {metrics['ReturnStddev']:.1f}"
        )
        if s.eval_metrics_callback:
            s.eval_metrics_callback(metrics, self.position.agent_steps)

    def save(self) -> None:
        oldest = self._write_checkpoint(self.collector.unfinished(), {"episodes": self.collector.episodes})
        if not self.settings.keep_episodes:
            self._store.delete_outside(self._first_step_needed(oldest), math.inf)

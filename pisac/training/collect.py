"""Steps the training environments and fills the replay."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pisac import seeds
from pisac.core.types import Episode, Step
from pisac.data.replay import Replay
from pisac.errors import warn
from pisac.storage import episodes
from pisac.training.driver import Driver

_REDRAWN_LEVELS = 2  # Mean grey levels by which a renderer may differ when it draws one scene twice.
_LEAST_STILL_STEPS = 20

# Gets a finished episode, the number of its first step, and its totals.
OnEpisode = Callable[[Episode, int, dict[str, float]], None]


class Collector:
    """Steps the environments in turn: agent step t belongs to environment t % num_envs.

    If `ahead`, their next actions are chosen as soon as all have stepped, so that workers play them while the learner
    updates.
    """

    def __init__(
        self,
        driver: Driver,
        replay: Replay,
        seed: int,
        random_steps: int,
        ahead: bool = False,
        steps_per_random_action: int = 1,
    ) -> None:
        self._driver, self._replay, self._seed = driver, replay, seed
        self._random_steps, self._ahead = random_steps, ahead
        self._steps_per_random_action = steps_per_random_action
        self.finished = [0] * replay.num_envs  # Episodes, by environment.
        self.faults = 0
        self._unfinished: dict[int, dict[str, list]] = {}  # By environment and field.

    def step(self, on_episode: OnEpisode = lambda *_: None) -> None:
        """Takes one agent step."""
        index = self._replay.steps % self._replay.num_envs
        if not self._driver.chosen[index]:
            self._choose_actions()
        step = self._driver.receive(index)
        self._replay.add(step)
        self.faults += step["fault"]
        for name, values in self._unfinished[index].items():
            values.append(step[name])
        if step["last"]:
            self._finish(index, self._driver.totals[index], on_episode)
        if self._ahead and index == self._replay.num_envs - 1:
            self._choose_actions()

    def _choose_actions(self) -> None:
        step, indices = self._replay.steps, range(self._replay.num_envs)
        for index in indices:
            self._open_episode(index)
        at_random = step < self._random_steps
        if at_random:  # Steps that share a generator draw the same action.
            step -= step % (self._steps_per_random_action * self._replay.num_envs)
        generators = [seeds.generator(self._seed, "exploration", step + index) for index in indices]
        self._driver.choose(generators, explore=True, at_random=at_random)

    def _start(self, index: int) -> Step:
        number = self.finished[index] * self._replay.num_envs + index
        return self._driver.start(index, seeds.derive(self._seed, "training episode", number))

    def _open_episode(self, index: int) -> None:
        if index not in self._unfinished:
            first = self._start(index)
            self._replay.start_episode(first, index)
            self.faults += first["fault"]
            fields = self._replay.fields
            self._unfinished[index] = {name: [first[name]] if fields[name].observed else [] for name in fields}

    def _episode(self, index: int) -> Episode:
        return {name: np.stack(values) for name, values in self._unfinished[index].items()}

    def _finish(self, index: int, totals: dict[str, float], on_episode: OnEpisode) -> None:
        episode, replay = self._episode(index), self._replay
        images, length = episode["image"], episodes.length(episode)
        at_random = length >= _LEAST_STILL_STEPS and replay.steps <= self._random_steps
        if at_random and images.size and (images == images[0]).all():
            warn("The image did not change in a whole episode of random actions. Check the environment's camera.")
        del self._unfinished[index]
        self.finished[index] += 1
        on_episode(episode, first_step(replay.steps, index, replay.num_envs, length), totals)

    def state(self) -> tuple[dict[int, Episode], dict[str, Any]]:
        """The unfinished episodes by environment, and the counters as JSON data."""
        unfinished = {index: self._episode(index) for index, fields in self._unfinished.items() if fields["action"]}
        return unfinished, {
            "finished": self.finished,
            "faults": self.faults,
            "chosen": [{name: values.tolist() for name, values in each.items()} for each in self._driver.chosen],
            "policy_state": self._driver.saved_policy_state(),
        }

    def resume(self, unfinished: dict[int, Episode], state: dict[str, Any], on_episode: OnEpisode) -> None:
        """Restores what `state` returned. An episode that cannot be continued is ended, and goes to `on_episode`."""
        self.finished = list(state["finished"])
        self._driver.restore_policy_state(state["policy_state"])
        for index, chosen in enumerate(state["chosen"]):
            if index in unfinished:
                self._continue(index, unfinished[index], on_episode)
            if chosen:
                self._open_episode(index)
                self._driver.send(index, {name: np.array(values, np.float32) for name, values in chosen.items()})
        self.faults = state["faults"]

    def _continue(self, index: int, episode: Episode, on_episode: OnEpisode) -> None:
        replay, length, collected = self._replay, episodes.length(episode), self._replay.steps
        same = self._play_again(index, episode)
        replay.add_episode(episode, not same, first_step(collected, index, replay.num_envs, length))
        replay.steps = collected
        self._unfinished[index] = {name: list(values) for name, values in episode.items()}
        if not same:
            warn(
                "The environment does not play the saved episode as it did, so this resume is not exact. That episode "
                "ends as at a time limit. An environment must draw all its randomness from the seed that it is "
                "reset with."
            )
            self._finish(index, {"return": float(episode["reward"].sum()), "length": length}, on_episode)

    def _play_again(self, index: int, episode: Episode) -> bool:
        """Plays the episode's actions from its seeded reset, and says whether the environment played them as before.

        Restoring the physics alone would not do, because tasks also change the model.
        """
        step = self._start(index)
        stacked_images = step["pixels"].shape[2] // step["image"].shape[2]
        length = episodes.length(episode)
        for t in range(length):
            self._driver.send(index, {"action": episode["action"][t]}, draw=length - t <= stacked_images)
            step = self._driver.receive(index)
            if step["last"] or not np.isclose(step["reward"], episode["reward"][t], 1e-3, 1e-4):
                return False
        if "state" in episode and not np.allclose(step["state"], episode["state"][-1], 1e-3, 1e-4):
            return False
        differences = np.abs(step["image"].astype(int) - episode["image"][-1])
        return differences.sum() <= _REDRAWN_LEVELS * differences.size


def first_step(collected: int, env_index: int, num_envs: int, length: int) -> int:
    """The agent step at which an environment's latest episode of `length` steps began, after `collected` in all."""
    return collected + (env_index - collected) % num_envs - num_envs * length

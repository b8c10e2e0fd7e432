"""Steps the training environments and fills the replay."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pisac.agents.policy import Policy
from pisac.core import seeds
from pisac.data.replay import Replay
from pisac.envs.pixels import PixelEnvironment, is_last
from pisac.errors import warn
from pisac.storage.episodes import Episode

_REDRAWN_LEVELS = 2  # Mean grey levels by which a renderer may differ when it draws one scene twice.
_LEAST_STILL_STEPS = 20


@dataclasses.dataclass
class _Lane:
    number: int
    environment: PixelEnvironment
    episodes: int = 0  # Finished ones.
    fields: dict[str, list] = dataclasses.field(default_factory=dict)  # Of the unfinished one.
    action: np.ndarray | None = None  # Chosen, and not yet in the replay.

    def unfinished(self) -> Episode | None:
        return Episode(*map(np.stack, self.fields.values())) if self.fields.get("actions") else None


class Collector:
    """The environments take turns, and one call of the policy chooses the next action of each.

    If `ahead`, that happens as soon as all have stepped, so that workers play them while the learner updates.
    """

    def __init__(
        self,
        environments: Sequence[PixelEnvironment],
        policy: Policy,
        replay: Replay,
        seed: int,
        random_steps: int,
        ahead: bool = False,
    ) -> None:
        self._lanes = [_Lane(*pair) for pair in enumerate(environments)]
        self._policy, self._replay, self._seed, self._random_steps = policy, replay, seed, random_steps
        self._ahead, self._earlier_faults = ahead, 0

    def step(self) -> Episode | None:
        """Takes one agent step, and returns the episode if that ended it."""
        lane = self._lanes[self._replay.steps % len(self._lanes)]
        if lane.action is None:
            self._choose_actions()
        environment, action, lane.action = lane.environment, lane.action, None
        assert action is not None
        step = environment.step(action)
        last = is_last(step)
        self._replay.add(action, step.reward, step.discount, environment.image, environment.state, last)
        for values, value in zip(
            lane.fields.values(), (environment.image, action, step.reward, step.discount, environment.state)
        ):
            values.append(value)
        finished = self._finish(lane) if last else None
        if self._ahead and lane is self._lanes[-1]:
            self._choose_actions()
        return finished

    def counts(self) -> dict[str, int]:
        faults = self._earlier_faults + sum(lane.environment.faults for lane in self._lanes)
        return {"episodes": sum(lane.episodes for lane in self._lanes), "faults": faults}

    def state(self) -> tuple[dict[int, Episode], dict[str, Any]]:
        """The unfinished episodes by lane, and plain data."""
        unfinished = {lane.number: episode for lane in self._lanes if (episode := lane.unfinished())}
        lanes = [(lane.episodes, None if lane.action is None else lane.action.tolist()) for lane in self._lanes]
        return unfinished, self.counts() | ({"lanes": lanes} if len(lanes) > 1 else {})

    def resume(self, unfinished: dict[int, Episode], state: dict[str, Any]) -> dict[int, Episode]:
        """Takes up what `state` gave. Returns, by lane, the episodes that could not be continued."""
        self._earlier_faults, closed = state.get("faults", 0), {}
        for lane, (episodes, action) in zip(self._lanes, state.get("lanes", [(state["episodes"], None)])):
            lane.episodes = episodes
            if lane.number in unfinished and not self._play_again(lane, unfinished[lane.number]):
                closed[lane.number] = self._finish(lane)
            if action is not None:
                self._open_episode(lane)
                self._begin_step(lane, np.array(action, np.float32))
        return closed

    def _play_again(self, lane: _Lane, episode: Episode) -> bool:
        """Goes back into the middle of `episode`, by playing its actions again from the seeded reset.

        Restoring the physics alone would not do, because tasks also change the model. Says whether the environment
        played it as before.
        """
        lane.fields, environment = {name: list(values) for name, values in episode._asdict().items()}, lane.environment
        self._reset(lane)
        steps = environment.fast_forward(episode.actions)
        redrawn = np.abs(environment.image.astype(int) - episode.images[-1])
        same = (
            not is_last(steps[-1])
            and np.allclose([step.reward for step in steps], episode.rewards, 1e-3, 1e-4)
            and np.allclose(environment.state, episode.states[-1], 1e-3, 1e-4)
            and redrawn.sum() <= _REDRAWN_LEVELS * redrawn.size
        )
        collected = self._replay.steps
        self._replay.add_episode(episode, not same, first_step(collected, lane.number, len(self._lanes), episode))
        self._replay.steps = collected
        if not same:
            warn(
                "The environment does not play the saved episode as it did, so this resume is not exact. That episode "
                "ends as at a time limit. An environment must draw all its randomness from the seed that it is "
                "reset with."
            )
        return bool(same)

    def _reset(self, lane: _Lane) -> None:
        number = lane.episodes * len(self._lanes) + lane.number
        lane.environment.seed(seeds.derive(self._seed, "training episode", number))
        lane.environment.reset()

    def _open_episode(self, lane: _Lane) -> None:
        if not lane.fields:
            self._reset(lane)
            image, state = lane.environment.image, lane.environment.state
            lane.fields = {field: [] for field in Episode._fields} | {"images": [image], "states": [state]}
            self._replay.start_episode(image, state, lane.number)

    def _finish(self, lane: _Lane) -> Episode:
        episode = lane.unfinished()
        assert episode
        at_random = episode.steps >= _LEAST_STILL_STEPS and self._replay.steps <= self._random_steps
        if at_random and episode.images.size and (episode.images == episode.images[0]).all():
            warn("The image did not change in a whole episode of random actions. Check the environment's camera.")
        lane.fields = {}
        lane.episodes += 1
        return episode

    def _choose_actions(self) -> None:
        for lane in self._lanes:
            self._open_episode(lane)
        spaces, step = self._lanes[0].environment.spaces, self._replay.steps
        generators = [seeds.generator(self._seed, "exploration", step + lane.number) for lane in self._lanes]
        if step < self._random_steps:
            actions = np.stack([spaces.random_action(generator) for generator in generators])
        else:
            seen = (lane.environment.current_time_step().observation for lane in self._lanes)
            noise = np.stack([generator.standard_normal(spaces.action_dim) for generator in generators])
            actions = self._policy.act(tf.nest.map_structure(lambda *x: np.stack(x), *seen), noise)
        for lane, action in zip(self._lanes, actions):
            self._begin_step(lane, action)

    def _begin_step(self, lane: _Lane, action: np.ndarray) -> None:
        lane.action = action
        lane.environment.begin_step(action)


def first_step(collected: int, lane: int, lanes: int, episode: Episode | None) -> int:
    """Where `episode` starts if it is its lane's latest after `collected` steps. Without one, where the next will."""
    return collected + (lane - collected) % lanes - (lanes * episode.steps if episode else 0)

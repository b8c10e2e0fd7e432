"""The one acting loop, which collection, evaluation and inspection share."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from pisac.agents.policy import Policy
from pisac.core.types import Step
from pisac.envs.pixels import PixelEnvironment


class Driver:
    """Plays episodes in several environments, with one call of the policy for all of them.

    Each list has an entry for each environment. The policy's state is the driver's own, so two drivers of one policy
    do not disturb each other.
    """

    def __init__(self, environments: Sequence[PixelEnvironment], policy: Policy) -> None:
        self.environments, self._policy = environments, policy
        self.policy_state = policy.get_initial_state(len(environments))
        self.latest: list[Step] = [{} for _ in environments]
        self.chosen: list[Step] = [{} for _ in environments]  # The action that is under way, and what was recorded.
        self.totals: list[dict[str, float]] = [{} for _ in environments]  # Of the current episode.

    def start(self, index: int, seed: int) -> Step:
        """Starts an episode. The policy resets its state when it sees the first step."""
        self.latest[index] = self.environments[index].start(seed)
        self.totals[index] = {"return": 0.0, "length": 0}
        return self.latest[index]

    def choose(self, generators: Sequence[np.random.Generator], explore: bool, at_random: bool = False) -> None:
        """Sends the next action to each environment whose episode goes on.

        The others stay in the policy's batch, whose size would otherwise change the rounding.
        """
        chosen: Step = {}
        if self._policy.remembers or not at_random:
            chosen, self.policy_state = self._policy.act(self.latest, self.policy_state, generators, explore)
        if at_random:
            spaces = self.environments[0].spaces
            drawn = [spaces.random_action(g, step.get("legal")) for g, step in zip(generators, self.latest)]
            chosen["action"] = np.stack(drawn)
            if "previous_action" in self.policy_state:
                self.policy_state["previous_action"] = chosen["action"]
        for index, step in enumerate(self.latest):
            if not step["last"]:
                self.send(index, {name: values[index] for name, values in chosen.items()})

    def send(self, index: int, chosen: Step, draw: bool = True) -> None:
        self.chosen[index] = chosen
        self.environments[index].send(chosen["action"], draw)

    def receive(self, index: int) -> Step:
        """Waits for that environment's step, and returns it together with the action that led to it."""
        step = self.latest[index] = self.environments[index].receive()
        chosen, self.chosen[index] = self.chosen[index], {}
        totals = self.totals[index]
        totals["return"] += float(step["reward"])
        totals["length"] += 1
        if "cost" in step:
            totals["cost"] = totals.get("cost", 0.0) + float(np.sum(step["cost"]))
        # Tasks that say `is_success` are scored by their last step, and those that say `success` by their best.
        if "is_success" in step:
            totals["success"] = float(np.mean(step["is_success"]))
        elif "success" in step:
            totals["success"] = max(totals.get("success", 0.0), float(np.mean(step["success"])))
        return step | chosen

    def saved_policy_state(self) -> list:
        """The policy's state as plain data. Playing an episode again under newer weights would not bring it back."""
        return [np.asarray(values).tolist() for values in tf.nest.flatten(self.policy_state)]

    def restore_policy_state(self, saved: list) -> None:
        likes = tf.nest.flatten(self.policy_state)
        arrays = [np.array(values, np.asarray(like).dtype) for values, like in zip(saved, likes, strict=True)]
        self.policy_state = tf.nest.pack_sequence_as(self.policy_state, arrays)

"""Finds the settings that a user gave and that have no effect in their run."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from pisac.config.settings import AGENT, CEB, FIELDS, TARGET, Settings
from pisac.config.sources import part_defaults, short_key
from pisac.config.syntax import Binding

_OF_OBJECTIVES = ("feature_lr", "feature_lr_schedule", "feature_grad_clip")
_OF_IMAGES = ("augmentations", "image_aug_type", "shift_pad", "distractor", "e_ctor")
_OF_ROUNDS = ("frames_per_update", "collect_every", "collect_steps_per_iteration")
_OF_COLLECTION = (
    *("num_frames", "num_env_steps", "initial_collect_steps", "initial_collect_frames", "replay_buffer_capacity"),
    *("frames_per_random_action", *_OF_ROUNDS),
    *("log_env_interval", "snapshot_env_interval", "checkpoint_env_interval"),
)
_UNREAD = "nothing in this run reads it"
_CANCELLED = "no other loss is weighed against it, and Adam cancels the scale of a gradient"


class Watched:
    """Stands in for the settings, and notes which of them the parts read."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.read = settings, set[str]()

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._settings, name)
        self.read.add(name)
        return value


def idle_settings(s: Settings, read: Collection[str], on_policy: bool) -> dict[str, str]:
    """The plain settings that this run does not read, and why."""
    of_parts = [name for name, field in FIELDS.items() if field.metadata["group"] in (CEB, AGENT)]
    idle = dict.fromkeys(set(of_parts) - {*read, "hooks"}, _UNREAD)
    if not s.ceb_generative_ratio:
        idle["ceb_generative_items"] = "ceb_generative_ratio is 0"
    if s.e_head_ctor is None:
        idle["ceb_action_condition"] = "e_head_ctor is None"
    if s.b_head_ctor is None:
        idle["ceb_backward_encode_rewards"] = "b_head_ctor is None"
    if s.e_head_ctor is None and s.b_head_ctor is None:
        idle["ceb_feature_dim"] = "both heads are None"
    if not s.has_objectives:
        names = ["initial_feature_step", *(() if s.shared_encoder_pass else _OF_OBJECTIVES)]
        idle |= dict.fromkeys(names, "there is no auxiliary objective")
    if s.augmentations is not None:
        idle["image_aug_type"] = "augmentations replaces it"
    elif not s.image_aug_type:
        idle["shift_pad"] = "image_aug_type is None"
    if not s.distractor:
        idle["distractor_strength"] = "there is no distractor"
    if s.inputs == "state":
        idle |= dict.fromkeys(_OF_IMAGES, "inputs='state' has no images")
    else:
        idle["encode_state"] = "it is for inputs='state'"
    if s.updates_per_call > 1:
        idle["updates_per_call"] = "each update is one call"
    if s.on_gymnasium:
        idle["render_quality"] = "Gymnasium draws its own images"
    if s.initial_collect_frames is not None:
        idle["initial_collect_steps"] = "initial_collect_frames wins over it"
    if on_policy:
        of_replay = (*_OF_ROUNDS, "replay_recency", "replay_group_size")
        idle |= dict.fromkeys(of_replay, "an on-policy agent has rollouts of its own")
    elif s.frames_per_update is not None:
        idle |= dict.fromkeys(["collect_every", "collect_steps_per_iteration"], "frames_per_update wins over it")
    if not (s.shared_encoder_pass and s.has_objectives):
        idle["agent_gradient_ratio"] = "it needs shared_encoder_pass and an auxiliary objective"
    if s.episodes:
        idle |= dict.fromkeys(_OF_COLLECTION, "an offline run collects nothing, and its budget is num_updates")
    elif s.num_frames is not None:
        idle["num_env_steps"] = "num_frames wins over it"
    return idle


def _cancelled_weights(s: Settings, bindings: dict[str, Binding]) -> list[Binding]:
    """The loss weights that change nothing: the loss is alone in its optimiser, or its gradient is rescaled."""
    losses_compete = s.shared_encoder_pass and s.has_objectives and s.use_critic_grad and s.agent_gradient_ratio is None
    cancelled = []
    if not s.gradient_clipping:
        names: tuple[str, ...] = ("actor_loss_weight", "alpha_loss_weight")
        if not losses_compete:
            names += ("critic_loss_weight", "DQN.loss_weight")
        for key, binding in bindings.items():
            if key.endswith(names) and binding.value != part_defaults().get(key, binding.value):
                cancelled.append(binding)
    listed = bindings.get(f"{TARGET}.objectives")
    if listed and len(listed.value) == 1 and isinstance(listed.value[0], tuple):
        objective, weight = listed.value[0]
        is_alone = not s.learn_ceb or objective.name.endswith(".CEB")
        if is_alone and not (losses_compete or s.feature_grad_clip):
            cancelled.append(dataclasses.replace(listed, target=objective.name, argument="weight", value=weight))
    return [binding for binding in cancelled if binding.value]  # A weight of 0 does turn its loss off.


def warnings(
    settings: Settings, bindings: dict[str, Binding], unread: Iterable[Binding], idle: dict[str, str]
) -> list[str]:
    """A warning for each binding of the user's that has no effect. `idle` is what `idle_settings` found."""
    reasons = [(binding, _UNREAD) for binding in unread]
    reasons += [(binding, _CANCELLED) for binding in _cancelled_weights(settings, bindings)]
    for name, reason in idle.items():
        binding = bindings.get(f"{TARGET}.{name}")
        if binding and binding.value is not None:
            reasons.append((binding, reason))
    return [f"{b.origin}: {short_key(b.key)} has no effect: {reason}." for b, reason in reasons if not b.shipped]

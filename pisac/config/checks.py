"""Checks that take several settings at once. Those that need a network's shapes are made where it is built."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Any

from pisac.config.settings import AGENT, CEB, FIELDS, TARGET, Settings
from pisac.config.sources import part_defaults, short_key
from pisac.config.syntax import Binding
from pisac.errors import InputError

_OF_OBJECTIVES = ("feature_lr", "feature_lr_schedule", "feature_grad_clip")
_OF_IMAGES = ("augmentations", "image_aug_type", "shift_pad", "distractor", "e_ctor")
_OF_ROUNDS = ("frames_per_update", "collect_every", "collect_steps_per_iteration")
_OF_COLLECTION = (
    *("num_frames", "num_env_steps", "initial_collect_steps", "initial_collect_frames", "replay_buffer_capacity"),
    *_OF_ROUNDS,
    *("log_env_interval", "snapshot_env_interval", "checkpoint_env_interval"),
)
_UNREAD = "nothing in this run reads it"
_CANCELLED = "no other loss is weighed against it, and Adam cancels the scale of a gradient"


def check_networks(settings: Settings) -> None:
    """Refuses settings from which no update can be built."""
    s = settings
    if not s.has_encoder and (s.has_objectives or s.init_encoder_from):
        raise InputError(
            "Objectives and init_encoder_from need an encoder. With inputs='state', set encode_state=True."
        )
    if s.inputs == "state" and s.use_augmented_q:
        raise InputError(
            "use_augmented_q shifts images, and inputs='state' has none. Leave it out, or set inputs='both'."
        )
    if s.use_augmented_q and not (s.image_aug_type and s.shift_pad if s.augmentations is None else s.augmentations):
        raise InputError("use_augmented_q needs random shifts. Set image_aug_type='random_shifting' and a shift_pad.")
    if s.has_objectives and s.batch_size < 2:
        raise InputError("batch_size=1 leaves an auxiliary objective no negatives. Use at least 2.")
    if s.profile_steps and s.profile_steps[0] > s.profile_steps[1]:
        raise InputError(f"profile_steps={s.profile_steps} ends before it starts. Give (first, last).")
    if s.use_xla and not s.use_tf_functions:
        raise InputError("use_xla=True needs use_tf_functions=True.")
    if s.num_devices > 1 and (s.use_xla or s.batch_size % s.num_devices):
        raise InputError(f"num_devices={s.num_devices} needs a batch_size that it divides, and no use_xla=True.")


def check_collection(
    settings: Settings, round_steps: int, row_steps: int, whole_steps: int, episode_steps: int
) -> None:
    """Refuses a budget or episodes that leave nothing to learn from. See `RowFormat` for the step counts."""
    s = settings
    random_setting = "initial_collect_steps" if s.initial_collect_frames is None else "initial_collect_frames"
    first_update = s.random_steps + round_steps
    if s.agent_steps < first_update:
        raise InputError(
            f"The budget of {s.agent_steps * s.action_repeat:,} frames ends before training starts at "
            f"{first_update * s.action_repeat:,}. Frames count the action repeat, which is {s.action_repeat}. "
            f"Raise --frames, or lower {random_setting}."
        )
    if s.random_steps < (least := row_steps * s.num_envs):
        raise InputError(f"{random_setting} gives {s.random_steps} agent steps, and one row takes {least}. Raise it.")
    if s.has_objectives and episode_steps < whole_steps:
        raise InputError(
            f"Episodes of {episode_steps} agent steps are too short for the objectives, which need {whole_steps}. "
            "Raise episode_length, or lower action_repeat or frame_stack."
        )


def check_agent_options(
    settings: Settings, bindings: dict[str, Binding], read: Collection[str], copies: Collection[str]
) -> None:
    """Refuses DrQ's or SVEA's change to the critics' loss where this agent would not make it."""
    if settings.use_augmented_q and "use_augmented_q" not in read:
        raise InputError("use_augmented_q, which the `drq` preset sets, changes only SAC. Leave it out for this agent.")
    strong = [binding for binding in bindings.values() if binding.argument == "strong_augmentations" and binding.value]
    if strong and not copies:
        raise InputError(
            f"{strong[0].origin} sets strong_augmentations, as SVEA does, and this agent does not use them. "
            "Leave that out, or take an agent with a Q-function."
        )


class Watched:
    """Stands in for the settings, and notes which of them the parts read."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self.read = settings, set[str]()

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._settings, name)
        self.read.add(name)
        return value


def idle_settings(s: Settings, read: Collection[str]) -> dict[str, str]:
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
    if s.domain_name == "gym":
        idle["render_quality"] = "Gymnasium draws its own images"
    if s.initial_collect_frames is not None:
        idle["initial_collect_steps"] = "initial_collect_frames wins over it"
    if not s.episodes and "round" not in read:
        idle |= dict.fromkeys(_OF_ROUNDS + ("replay_recency",), "an on-policy agent has rollouts of its own")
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
    """The weights on a loss that is alone in its optimiser, or whose share `agent_gradient_ratio` fixes."""
    summed = s.shared_encoder_pass and s.has_objectives and s.use_critic_grad and s.agent_gradient_ratio is None
    cancelled = []
    if not s.gradient_clipping:
        names = ["actor_loss_weight", "alpha_loss_weight"]
        names += [] if summed else ["critic_loss_weight", "DQN.loss_weight"]
        defaults = part_defaults()
        cancelled += [
            b for key, b in bindings.items() if key.endswith(tuple(names)) and defaults.get(key, b.value) != b.value
        ]
    listed = bindings.get(f"{TARGET}.objectives")
    if listed and len(listed.value) == 1 and isinstance(listed.value[0], tuple) and not (summed or s.feature_grad_clip):
        part, weight = listed.value[0]
        if not s.learn_ceb or part.name.endswith(".CEB"):
            cancelled.append(dataclasses.replace(listed, target=part.name, argument="weight", value=weight))
    return [binding for binding in cancelled if binding.value]  # A weight of 0 does turn its loss off.


def warnings(
    settings: Settings, bindings: dict[str, Binding], unread: Iterable[Binding], read: Collection[str]
) -> list[str]:
    """A line for each binding of the user's that has no effect. `read` names the plain settings that parts read."""
    reasons = [(binding, _UNREAD) for binding in unread]
    reasons += [(binding, _CANCELLED) for binding in _cancelled_weights(settings, bindings)]
    for name, reason in idle_settings(settings, read).items():
        if (binding := bindings.get(f"{TARGET}.{name}")) and binding.value is not None:
            reasons.append((binding, reason))
    return [f"{b.origin}: {short_key(b.key)} has no effect: {reason}." for b, reason in reasons if not b.shipped]

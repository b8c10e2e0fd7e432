"""Checks that take several settings at once. Those that need a network's shapes are made where it is built."""

from collections.abc import Collection

from pisac.config.settings import Settings
from pisac.config.syntax import Binding
from pisac.errors import InputError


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

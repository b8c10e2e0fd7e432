"""Brings runs of formats 1 and 2 up to format 3 as they are read. No other module knows the earlier formats."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_SMALL_RECIPE = ("feature_lr_schedule", "actor_lr_schedule", "critic_lr_schedule", "differences")
_CHANGED_FOR_ALL = ("episode_length", "always_render")
_CHANGED_BY_PRESET = {
    "tuned": (*_SMALL_RECIPE, "noise_steps", "saturation_penalty", "rollout_steps"),
    "cpu": (
        *_SMALL_RECIPE,
        *("action_repeat", "frame_shape", "render_quality", "supersample"),
        *("initial_collect_steps", "initial_collect_frames", "initial_feature_step"),
        *("collect_steps_per_iteration", "frames_per_update", "replay_recency", "batch_size", "shift_pad"),
        *("e_ctor", "b_ctor", "filters", "strides", "kernels", "output_tanh_activation", "gain", "precision"),
        *("objectives", "agent_gradient_ratio", "use_target_encoder", "critic_loss_weight", "noise_steps"),
        *("critic_joint_fc_layers", "layer_norm", "pessimism", "extra_updates", "target_update_tau"),
        *("initial_log_alpha", "rollout_steps", "adam_beta_2", "heuristic_target_entropy_type", "replay_group_size"),
    ),
    "dqn": (
        *_SMALL_RECIPE,
        *("epsilon_steps", "final_epsilon", "shift_pad", "n_step", "gamma", "target_update_tau", "use_target_encoder"),
        *("precision", "layer_norm", "initial_collect_steps", "frames_per_random_action"),
    ),
    "ppo": (
        *_SMALL_RECIPE,
        *("image_aug_type", "shift_pad", "gamma", "num_envs", "gradient_clipping", "precision", "rollout_steps"),
        *("kernel_initializer", "min_std"),
    ),
    "offline": _SMALL_RECIPE,
    "drqv2": (
        *("replay_buffer_capacity", "noise_steps", "n_step", "batch_size", "conv_feature_dim"),
        *("actor_learning_rate", "critic_learning_rate", "feature_lr"),
    ),
    "atari": (
        *("atari_100k", "evaluation_epsilon", "final_epsilon", "epsilon_steps", "initial_collect_steps", "batch_size"),
        *("collect_steps_per_iteration", "n_step", "feature_lr", "critic_learning_rate", "differences"),
        *("filters", "kernels", "strides", "conv_feature_dim", "critic_joint_fc_layers", "target_update_tau"),
        *("feature_lr_schedule", "critic_lr_schedule"),
    ),
    "spr": ("objectives",),
    "curl": ("objectives",),
    "svea": ("strong_augmentations",),
}


def config_text(text: str) -> str:
    """Upgrades config.gin. An agent on Gymnasium always saw `render()`, which now takes a setting."""
    if "pisac.gym_env.load." in text and "pisac.gym_env.load.always_render" not in text:
        return f"{text}\npisac.gym_env.load.always_render = True\n"
    return text


def presets_explain(differences: dict[str, tuple[Any, Any]], presets: Iterable[str]) -> bool:
    """Whether a command differs from a stored run only in what its presets have changed since, given as (then, now).

    The earlier formats do not record the command, so this is how a run's own command is recognised.
    """
    changed = set(_CHANGED_FOR_ALL)
    for preset in presets:
        changed.update(_CHANGED_BY_PRESET.get(preset, ()))
    names = {key.rpartition(".")[2]: values for key, values in differences.items()}
    if names.get("action_repeat") == (4, 2):  # A task without a file of its own had 4.
        changed.add("action_repeat")
    return names.keys() <= changed


def files_of_run(root: Path, frames: int, updates: int) -> Iterator[Path]:
    """The files that a run with no ledger wrote: those named exactly as its own, within its length."""
    for folder, pattern, largest_number in (
        ("videos", r"(\d{9})\.gif", frames),
        ("snapshots", r"(\d{9})\.npz", max(frames, updates)),
        ("checkpoints", r"(\d{9})-\d{9}\.npz", frames),
        ("episodes", r"(\d{9})-\d{9}\.npz", frames),
        ("images", r"(\d{9})_(ceb|replay|curl|Decoder|PixelDecoder)_\w+\.png", float("inf")),
    ):
        for path in (root / folder).glob("*"):
            match = re.fullmatch(pattern, path.name.removesuffix(".partial"))
            if match and int(match[1]) <= largest_number:
                yield path.with_name(match[0])


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrades run.json. A task had no further fields, and an action was at most one choice."""
    choices = int(stored.get("discrete_actions") is True)
    return {"state_size": 0, "action_choices": choices, "fields": {}, "state_fields": []} | stored


def checkpoint_state(state: dict[str, Any]) -> dict[str, Any]:
    """Upgrades a checkpoint's counters. A policy had no state, and an episode's totals were a pair."""
    if "hooks" not in state:  # Such a checkpoint came after all else in its update.
        position, state["hooks"] = state["position"], {}
        if not position["agent_steps"]:
            position["fired"] = dict.fromkeys(["log", "snapshot", "checkpoint"], position["gradient_steps"])
    if "episodes" in state:
        counts_and_actions = state.pop("lanes", [(state["episodes"], None)])
        state["collector"] = {
            "finished": [count for count, _ in counts_and_actions],
            "chosen": [{} if action is None else {"action": action} for _, action in counts_and_actions],
            "faults": state.pop("faults", 0),
            "policy_state": [],
        }
        del state["episodes"]
    recorder = state["recorder"]
    recorder["recent_episodes"] = [
        totals if isinstance(totals, dict) else dict(zip(("return", "length"), totals))
        for totals in recorder.get("recent_episodes", [])
    ]
    return state

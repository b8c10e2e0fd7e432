"""Brings what formats 1 and 2 stored into the shape of format 3, as it is read. No other module knows of them."""

from typing import Any


def record(stored: dict[str, Any]) -> dict[str, Any]:
    """run.json, in which a task had no further fields, and an action was at most one choice."""
    choices = int(stored.get("discrete_actions") is True)
    return {"state_size": 0, "action_choices": choices, "fields": {}, "state_fields": []} | stored


def checkpoint_state(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's counters, among which a policy had no state, and an episode's totals were a pair."""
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

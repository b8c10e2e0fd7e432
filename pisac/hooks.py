"""Hooks, under the names by which users import them."""

from pisac.training.hooks import Hook, RunView
from pisac.training.resets import Resets
from pisac.training.trackers import WandB

__all__ = ["Hook", "Resets", "RunView", "WandB"]

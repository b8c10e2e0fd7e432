"""Hooks, under the names by which users import them."""

from pisac.training.hooks import Hook, RunView
from pisac.training.resets import Resets

__all__ = ["Hook", "Resets", "RunView"]

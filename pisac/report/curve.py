"""One seed's learning curve."""

import dataclasses
from pathlib import Path

import numpy as np

SCORE_COLUMNS = ("method", "task", "seed", "frames", "return")


@dataclasses.dataclass
class Curve:
    """One seed's evaluations."""

    task: str
    seed: int | str
    frames: np.ndarray
    returns: np.ndarray  # Each the mean of an evaluation's episodes.
    reached: int  # The frames that the run got to, which may lie past its last evaluation.
    hours: np.ndarray | None = None
    outcomes: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # Success and cost, like `returns`.
    settings: dict[str, str] = dataclasses.field(default_factory=dict)  # Those that set methods apart.
    left_to_hardware: set[str] = dataclasses.field(default_factory=set)  # Those of them that the run did not fix.
    variant: str | None = None
    grid: dict[str, str] = dataclasses.field(default_factory=dict)
    method: str = ""
    folder: Path = Path()  # The run's, or a baseline's file.
    modules: dict[str, str] = dataclasses.field(default_factory=dict)  # Hashes of the code that ran.
    axis: str = "frames"  # The logs' column that `frames` comes from: gradient_steps for an offline run.
    trained_clean: bool = False  # With no distractor.
    has_gaps: bool = False  # It lacks evaluations that its settings call for.

    def position_at(self, frames: int) -> int | None:
        """The index of the last evaluation at or before `frames`, if the run got that far."""
        position = int(np.searchsorted(self.frames, frames, side="right")) - 1
        return position if self.reached >= frames and position >= 0 else None

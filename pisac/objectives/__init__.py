"""Auxiliary objectives: losses that train the encoder beside the critic's."""

from pisac.objectives.ceb import CEB
from pisac.objectives.curl import CURL
from pisac.objectives.interface import Context, Objective, Output

__all__ = ["CEB", "CURL", "Context", "Objective", "Output"]

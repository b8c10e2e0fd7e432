"""Auxiliary objectives: losses that train the encoder beside the agent's."""

from pisac.objectives.ceb import CEB
from pisac.objectives.curl import CURL
from pisac.objectives.interface import Context, Objective, Output
from pisac.objectives.prediction import InverseDynamics, RewardPrediction
from pisac.objectives.spr import SPR

__all__ = ["CEB", "CURL", "SPR", "Context", "InverseDynamics", "Objective", "Output", "RewardPrediction"]

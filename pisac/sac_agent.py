"""Gin files import SAC under this module's name."""

from pisac.agents.projection import sac_normal_projection_net
from pisac.agents.sac import SacAgent

__all__ = ["SacAgent", "sac_normal_projection_net"]

"""Gin files import the actor's last layer under this module's name."""

from pisac.agents.projection import TanhNormalProjectionNetwork

__all__ = ["TanhNormalProjectionNetwork"]

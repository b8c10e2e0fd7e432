"""Agents: what turns features into actions, and learns to do that better."""

from pisac.agents.drqv2 import DrQV2
from pisac.agents.interface import Agent, AgentContext, Group, Update
from pisac.agents.networks import Actor, Critic
from pisac.agents.sac import SacAgent

__all__ = ["Actor", "Agent", "AgentContext", "Critic", "DrQV2", "Group", "SacAgent", "Update"]

"""Agents: what turns features into actions, and learns to do that better."""

import sys

from pisac.agents import projection, sac
from pisac.agents.dqn import DQN
from pisac.agents.drqbc import DrQBC
from pisac.agents.drqv2 import DrQV2
from pisac.agents.interface import Agent, AgentContext, Group, OnPolicy, Update
from pisac.agents.networks import Actor, Critic
from pisac.agents.ppo import PPO
from pisac.agents.recurrent import Recurrent
from pisac.agents.sac import SacAgent
from pisac.data.rows import Copy, Span

# The authors' gin file imports these two under the names that they have in its release.
sys.modules.update({"pisac.sac_agent": sac, "pisac.tanh_normal_projection_network": projection})

__all__ = [
    "DQN",
    "PPO",
    "Actor",
    "Agent",
    "AgentContext",
    "Copy",
    "Critic",
    "DrQBC",
    "DrQV2",
    "Group",
    "OnPolicy",
    "Recurrent",
    "SacAgent",
    "Span",
    "Update",
]

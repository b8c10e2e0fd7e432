"""Soft Actor-Critic and the update that trains it together with the auxiliary objectives."""

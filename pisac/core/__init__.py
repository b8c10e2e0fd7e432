"""What all layers share: losses, the optimiser, schedules, variables, random streams and types."""

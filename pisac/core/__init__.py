"""What all layers share: the optimiser, schedules, graphs, devices and types."""

"""Builds LeRobot checkpoints of well-known policies, with random weights and no download."""

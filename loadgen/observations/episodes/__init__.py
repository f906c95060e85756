"""Recorded episodes, in place of generated inputs."""

"""Untimed requests that show whether each reply is computed for its own observation."""

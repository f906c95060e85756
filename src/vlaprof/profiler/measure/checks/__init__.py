"""The named checks of a run."""

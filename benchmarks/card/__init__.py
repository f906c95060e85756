"""The parts of gpu.py. It runs before any wheel is installed, so what it imports uses only the standard library."""

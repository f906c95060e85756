"""The drivers. Each is a short loop that owns its launches, and ends by sealing them into records."""

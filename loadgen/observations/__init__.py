"""The observations that are sent: generated, made from the user's frames, or replayed from recorded episodes."""

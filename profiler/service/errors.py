"""Refusals that are no fault of the request, so that sending it again later may work."""


class QueueFullError(Exception):
    pass


class NoRoomError(Exception):
    """The disk is full or read-only."""

"""Holds every reply to the same rules, whichever client brought it."""

import numpy as np

from vlaprof.protocols.errors import PolicyError


class ReplyValidator:
    def __init__(self) -> None:
        self.shape: tuple[int, int] | None = None
        """(actions, action_dim), from the first reply."""
        self._last = b""

    def check(self, actions: np.ndarray) -> bool:
        """Returns whether the reply repeats the one before."""
        shape = _chunk_shape(actions.shape)
        if self.shape not in (None, shape):
            raise PolicyError(
                f"The policy's reply changed shape, from {self.shape} to {shape}. "
                "Return a whole chunk of the same shape every time."
            )
        if not np.isfinite(actions).all():
            kind = "NaN" if np.isnan(actions).any() else "infinity"
            raise PolicyError(
                f"The policy returned {kind} among its actions. Check its weights and normalisation "
                "statistics, or try a wider --precision."
            )
        self.shape, last, self._last = shape, self._last, actions.tobytes()
        return last == self._last


def _chunk_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if 0 not in shape:
        match shape:
            case (action_dim,):
                return 1, action_dim
            case (horizon, action_dim) | (1, horizon, action_dim):
                return horizon, action_dim
    raise PolicyError(f"The policy returned actions of shape {shape}. Return (horizon, action_dim).")

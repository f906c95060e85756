"""What the load generator needs of a server, whatever its API, and the checks that every reply must pass."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from vlaprof.common.errors import PolicyError
from vlaprof.common.messages import message
from vlaprof.protocols.control import Description
from vlaprof.protocols.observation import Observation

MAX_REPLY_BYTES = 64 * 2**20


def oversized_reply() -> PolicyError:
    return PolicyError(f"The reply is larger than {MAX_REPLY_BYTES // 2**20} MiB. Have the server return actions only.")


@dataclass(frozen=True)
class Reply:
    actions: np.ndarray
    request_bytes: int
    stage_ms: dict[str, float] = field(default_factory=dict)
    cuda_stage_ms: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Greeting:
    """What a client learns about a server when it connects."""

    description: Description = field(default_factory=Description)
    can_reset: bool = False
    verifies_its_resets: bool = False
    """The API answers from a buffer, and its client fails any request that did not follow a reset."""
    buffers_single_actions: bool = False
    """The API answers with a single action only from a buffer, which a reset empties."""


class Client(Protocol):
    """Its methods raise PolicyError, and never retry."""

    def infer(self, observation: Observation, timeout_s: float) -> Reply: ...

    def reset(self, timeout_s: float) -> None: ...


class ReplyValidator:
    def __init__(self) -> None:
        self.shape: tuple[int, int] | None = None
        """(actions, action_dim), from the first reply."""
        self.last = np.zeros(0)
        """The last reply, flattened."""

    def check(self, actions: np.ndarray) -> float:
        """Returns how far the reply is from the one before."""
        shape = _chunk_shape(actions.shape)
        if self.shape not in (None, shape):
            raise PolicyError(
                f"The policy's reply changed shape, from {self.shape} to {shape}. "
                "Return a whole chunk of the same shape every time."
            )
        _require_finite(actions)
        previous = self.last
        self.shape = shape
        self.last = actions.astype(np.float64).ravel()
        if previous.size == 0:
            return 0.0
        return float(np.abs(self.last - previous).sum())


def _require_finite(actions: np.ndarray) -> None:
    if np.isfinite(actions).all():
        return
    raise PolicyError(
        message(
            "The policy returned {value} among its actions. Check its weights and normalisation "
            "statistics, or try a wider {--precision}.",
            value="NaN" if np.isnan(actions).any() else "infinity",
        )
    )


def _chunk_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if 0 not in shape:
        match shape:
            case (action_dim,):
                return 1, action_dim
            case (horizon, action_dim) | (1, horizon, action_dim):
                return horizon, action_dim
    raise PolicyError(f"The policy returned actions of shape {shape}. Return (horizon, action_dim).")

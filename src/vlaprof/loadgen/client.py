"""What the load generator needs of a server, whatever its API."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from vlaprof.protocols.control import Description
from vlaprof.protocols.errors import PolicyError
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
    description: Description = field(default_factory=Description)
    can_reset: bool = False
    buffers_single_actions: bool = False
    """The API answers with a single action only from a buffer, which a reset empties."""


class Client(Protocol):
    """Its methods raise PolicyError, and never retry."""

    def infer(self, observation: Observation, timeout_s: float) -> Reply: ...

    def reset(self, timeout_s: float) -> None: ...

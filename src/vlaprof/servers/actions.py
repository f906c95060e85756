"""Brings whatever a policy returns to the host, as one array."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from vlaprof.protocols.errors import PolicyError

_EXPECTED = "Return an array of shape (horizon, action_dim), or {'actions': array}."


def to_actions(output: Any) -> np.ndarray:
    """A copy: under CUDA graphs or a reused buffer, the next call overwrites the original."""
    if isinstance(output, Mapping):
        if "actions" not in output:
            raise PolicyError(f"The policy returned the keys {list(output)[:10]} and no 'actions'. {_EXPECTED}")
        output = output["actions"]
    torch = sys.modules.get("torch")
    if torch and isinstance(output, torch.Tensor):
        output = output.detach().cpu().float().numpy()
    try:
        array = np.asarray(output)
    except (ValueError, TypeError):
        array = np.asarray(None)
    if not np.can_cast(array.dtype, np.float32, "same_kind"):
        raise PolicyError(f"The policy returned {type(output).__name__}, not an array of numbers. {_EXPECTED}")
    return array.astype(np.float32)


def wait_for_jax(output: Any) -> None:
    if jax := sys.modules.get("jax"):
        jax.block_until_ready(output)

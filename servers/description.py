"""Reads and checks what a policy's `describe()` returns."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from vlaprof.common.errors import PolicyError
from vlaprof.common.messages import message
from vlaprof.common.validation import explain
from vlaprof.protocols.control import Description


def describe_policy(policy: Any) -> Description:
    reported = policy.describe() if hasattr(policy, "describe") else {}
    if not isinstance(reported, Mapping):
        raise PolicyError(f"describe() returned {type(reported).__name__}. Return a dict.")
    # The way through JSON leaves only plain values, with NaN and infinity as text.
    plain = json.loads(json.dumps(dict(reported), default=_as_json_value), parse_constant=str)
    fields = {}
    details = {}
    for key, value in plain.items():
        if key in Description.model_fields and key != "details":
            fields[key] = value
        else:
            details[key] = value
    for key in ("weights", "overwritten_weights"):
        fields[key] = _absolute_paths(fields.get(key) or [])
    try:
        return Description(**fields, details=details)
    except ValidationError as error:
        raise PolicyError(message("The policy's describe() is not valid: {why}.", why=explain(error))) from error


def _absolute_paths(paths: object) -> list[str]:
    """The server must do this, because the policy may have changed the working folder."""
    listed = paths if isinstance(paths, list) else [paths]
    return [str(Path(str(path)).expanduser().absolute()) for path in listed]


def _as_json_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, type):
        return value.__name__
    return str(value)

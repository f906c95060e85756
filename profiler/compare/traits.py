"""What can tell one record from another of the same name."""

import hashlib
from collections.abc import Iterable

from vlaprof.common.model import Model
from vlaprof.profiler.compare.comparability import conditions
from vlaprof.profiler.compare.environment import environment_of
from vlaprof.profiler.record.schema import Evidence

_HASH_DIGITS = 8


class Traits(Model):
    """Values as text, by their names. What a record does not state has no key."""

    conditions: dict[str, str]
    """Those that must be equal for latency to be compared."""
    policy: dict[str, str]
    """Its source, and a short hash of its weights and of its code."""
    environment: dict[str, str]
    """The server's variables, threads, packages and machine."""

    @classmethod
    def of(cls, record: Evidence) -> "Traits":
        policy = record.policy
        code_hashes = [file.sha256 for file in policy.source_files] or [policy.file_sha256]
        identity = {
            "policy": policy.source,
            "weights": _short_hash(file.sha256 for file in record.weights.files),
            "code": _short_hash(code_hashes),
        }
        return cls(
            conditions=_as_text(conditions(record).items()),
            policy=_as_text(identity.items()),
            environment=_as_text(environment_of(record).items()),
        )


def _as_text(values: Iterable[tuple[str, object]]) -> dict[str, str]:
    return {name: str(value) for name, value in values if value is not None}


def _short_hash(hashes: Iterable[str | None]) -> str | None:
    """That of a single file is the start of its own SHA-256, so that it can be looked up."""
    known = sorted({each for each in hashes if each})
    if not known:
        return None
    if len(known) == 1:
        return known[0][:_HASH_DIGITS]
    return hashlib.sha256(" ".join(known).encode()).hexdigest()[:_HASH_DIGITS]

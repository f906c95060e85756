"""Where a record holds text from a user, a policy or a server. The rest is our own, and is never rewritten."""

from collections.abc import Iterator
from typing import Any

from vlaprof.common.privacy import Quoted, Redactor
from vlaprof.profiler.record.schema import Evidence

_NAMES_AND_SETTINGS = (
    "fault", "name", "command", "environment", "runtime_settings", "scoring.version",
    "protocol.name", "protocol.instruction", "protocol.frames", "protocol.episodes", "protocol.layout",
    "training.run", "weights.link_target", "policy.source", "policy.options",
    "policy.details", "policy.source_files.path",
    "weights.files.path", "weights.skipped.path", "weights.skipped.reason", "workload.replay.names",
    "breakdown.next_steps", "breakdown.modules.path", "breakdown.parts.path", "breakdown.memory.part",
    "breakdown.operators.name",
)  # fmt: skip
_PROSE = (
    "policy.warnings", "breakdown.notes",
    "weights.absent_reason.values", "samples.actions.absent_reason.values",
)  # fmt: skip
"""What a policy or a server said, in which even a short secret is looked for. A fault has lost those already."""


def publishable(evidence: Evidence, redactor: Redactor) -> Evidence:
    document = evidence.model_dump()
    document["policy"]["details"] = redactor.hide_in_reported(document["policy"]["details"])
    for place in _PROSE:
        for holder, key in _find(document, place.split(".")):
            holder[key] = _with_secrets_hidden(holder[key], redactor)
    for place in (*_PROSE, *_NAMES_AND_SETTINGS):
        for holder, key in _find(document, place.split(".")):
            holder[key] = redactor.publish(holder[key])
    return Evidence.model_validate(document)


def _find(node: Any, keys: list[str]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each map that has a value at the end of these keys, with the last key. A list on the way is gone through."""
    if isinstance(node, list):
        for item in node:
            yield from _find(item, keys)
    elif node and node.get(keys[0]):
        if len(keys) == 1:
            yield node, keys[0]
        else:
            yield from _find(node[keys[0]], keys[1:])


def _with_secrets_hidden(prose: Any, redactor: Redactor) -> Any:
    if isinstance(prose, str):
        return redactor.hide(Quoted(prose))
    if isinstance(prose, list):
        return [_with_secrets_hidden(item, redactor) for item in prose]
    if isinstance(prose, dict):
        return {key: _with_secrets_hidden(item, redactor) for key, item in prose.items()}
    return prose

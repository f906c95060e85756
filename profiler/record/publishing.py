"""Where a record holds text from a user, a policy or a server. The rest is our own, and is never rewritten."""

from typing import Any

from vlaprof.common.privacy import Redactor
from vlaprof.profiler.record.schema import Evidence

_FREE_TEXT = (
    "name", "fault", "command", "environment", "runtime_settings", "scoring.version",
    "protocol.name", "protocol.instruction", "protocol.frames", "protocol.episodes", "protocol.layout",
    "policy.source", "policy.options", "policy.details", "policy.warnings", "policy.source_files.path",
    "weights.files.path", "weights.skipped.path", "weights.skipped.reason", "weights.absent_reason.values",
    "workload.replay.names", "samples.actions.absent",
    "breakdown.notes", "breakdown.next_steps", "breakdown.modules.path",
    "breakdown.parts.path", "breakdown.memory.part", "breakdown.operators.name",
)  # fmt: skip
_PROSE = ("fault", "warnings", "absent", "notes")


def publishable(evidence: Evidence, redactor: Redactor) -> Evidence:
    def redact(node: Any, key: str, *deeper: str) -> None:
        for each in (each for each in (node if isinstance(node, list) else [node]) if each and each.get(key)):
            if deeper:
                redact(each[key], *deeper)
            else:
                each[key] = redactor.publish(hide(each[key]) if key in _PROSE else each[key])

    def hide(prose: Any) -> Any:
        return [*map(redactor.hide, prose)] if isinstance(prose, list) else redactor.hide(prose)

    document = evidence.model_dump()
    for place in _FREE_TEXT:
        redact(document, *place.split("."))
    return Evidence.model_validate(document)

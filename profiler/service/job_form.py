"""The form for a job. Its fields are the spec's settings."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from starlette.datastructures import FormData

from vlaprof.common.errors import InputError
from vlaprof.common.privacy import REDACTED
from vlaprof.profiler.measure.policy_source import find_policy
from vlaprof.profiler.measure.server import protocol_of
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.service.job_store import JobRequest
from vlaprof.profiler.spec.labels import respell
from vlaprof.profiler.spec.rules import RULE_SETTINGS, Rules, read_rules
from vlaprof.profiler.spec.run import SETTINGS, Spec, read_spec
from vlaprof.profiler.spec.setting import Setting

_FIRST = ("policy", "checkpoint", "protocol", "device", "name", "options", "breakdown")
_NEW_SIDE = {
    "new_policy": Setting(
        label="NEW policy", help="Leave it as it is to compare two checkpoints or settings of one policy."
    ),
    "new_checkpoint": Setting(label="NEW checkpoint", help="The weights under test."),
    "new_settings": Setting(label="NEW settings", help="One on each line, such as steps=4 or options.cache=on."),
}
_HELP = {
    "policy": "The demo, a Python file with a load function, or a LeRobot checkpoint.",
    "checkpoint": "The weights that a policy file loads.",
    "options": "Settings of the policy's own: one KEY=VALUE on each line.",
    "device": "With auto, any free GPU, or else the CPU.",
    "episodes": "A LeRobot dataset, or HDF5 or .npz files, to replay.",
    "vary": "Differences between the two that are meant, such as cameras.",
}
_UNITS = {"MS": "ms", "GIB": "GiB", "HZ": "Hz", "SECONDS": "s", "PERCENT": "%"}
_NEXT_PAIR = re.compile(r"""[,\s]+(?=[\w.-]+=)(?=(?:[^"]*"[^"]*")*[^"]*$)(?!(?<=\w )[^']*\w'(?:,|\s|$))""")


class FormField(NamedTuple):
    key: str
    label: str
    help: str
    default: str
    is_tick: bool


def groups() -> Iterator[tuple[str, list[FormField]]]:
    offered = [key for key, setting in SETTINGS.items() if setting.for_jobs and key not in _FIRST]
    workload, budgets = ([key for key in offered if (SETTINGS[key].panel or "").startswith(each)] for each in "WB")
    for title, keys in (
        ("What to measure", _FIRST),
        ("Budgets", budgets),
        ("Workload", workload),
        ("Compare it with a NEW version, in turns", [*_NEW_SIDE, *RULE_SETTINGS]),
        ("Other settings", [key for key in offered if key not in (*workload, *budgets)]),
    ):
        yield title, [_field(key) for key in keys]


def _field(key: str) -> FormField:
    setting = (SETTINGS | RULE_SETTINGS | _NEW_SIDE)[key]
    default = field.default if (field := (Spec.model_fields | Rules.model_fields).get(key)) else None
    label = setting.label + (f", {_UNITS[setting.metavar]}" if setting.metavar in _UNITS else "")
    return FormField(key, label, _HELP.get(key, respell(setting.help, "label")), str(default or ""), default is False)


def values_of(form: FormData) -> dict[str, list[str]]:
    return {key: [text.strip() for text in map(str, form.getlist(key)) if text.strip()] for key in form}


def values_from(request: Any) -> dict[str, list[str]]:
    """A job's settings as the form has them."""
    given = request.model_dump(exclude_defaults=True)
    new = dict(given.pop("new", None) or {})
    is_pair = request.new is not None
    given |= {"new_policy": new.pop("policy", request.policy if is_pair and not new else None)}
    given |= {"new_checkpoint": new.pop("checkpoint", None)}
    given["new_settings"] = {f"options.{key}": each for key, each in new.pop("options", {}).items()} | new

    def texts(value: Any) -> list[str]:
        if isinstance(value, dict):
            return ["\n".join(f"{key}={_quoted(str(each))}" for key, each in value.items())]
        return [
            f"{each:g}" if isinstance(each, float) else str(each)
            for each in (value if isinstance(value, list) else [value])
        ]

    return {key: texts(value) for key, value in given.items() if value or value == 0}


def _quoted(text: str) -> str:
    return text if len(_NEXT_PAIR.split(text)) == 1 and text == text.strip(" ,\"'") else f'"{text}"'


def _pairs(texts: list[str]) -> list[str]:
    """One on each line. People also put several on one, with commas between them, and quotes around a value."""
    pairs = []
    for written in (each for text in texts for line in text.splitlines() for each in _NEXT_PAIR.split(line.strip())):
        key, equals, value = (part.strip() for part in written.rstrip(", ").partition("="))
        is_quoted = len(value) > 1 and value[0] + value[-1] in ('""', "''", "“”")
        pairs += [key + equals + (value[1:-1] if is_quoted else value)] * bool(written)
    return pairs


def request_from(values: Mapping[str, list[str]]) -> Any:
    known = {field.key for _, fields in groups() for field in fields}
    given: dict[str, Any] = {
        key: each if key == "checkpoint" else each[0] for key, each in values.items() if each and key in known
    }
    if any(REDACTED in text for texts in values.values() for text in texts):
        raise InputError(f"A secret is not kept after its job has ended. Type it again in place of {REDACTED}.")
    if not all("=" in pair for pair in _pairs(values.get("new_settings", []))):
        raise InputError("Write each of the NEW settings as KEY=VALUE.")
    new: dict[str, Any] = dict(pair.split("=", 1) for pair in _pairs(values.get("new_settings", [])))
    new |= {key: given[f"new_{key}"] for key in ("policy", "checkpoint") if f"new_{key}" in given}
    spec = read_spec(
        {key: each for key, each in given.items() if key in SETTINGS} | {"options": _pairs(values.get("options", []))}
    )
    rules = read_rules({key: each for key, each in given.items() if key in RULE_SETTINGS})
    settings = spec.model_dump(exclude_defaults=True) | rules.model_dump(exclude_defaults=True)
    return JobRequest.model_validate(settings | {"new": new or None})


def refuse_the_hopeless(spec: Spec, is_pair: bool) -> None:
    find_policy(spec)
    protocol = protocol_of(spec)
    budgets = [key for key in ("max_p95_ms", "min_d", "max_memory_gib") if getattr(spec, key) is not None]
    if is_pair and budgets:
        raise InputError("A comparison is judged by its --tolerance, and not by budgets. Leave those empty.")
    count = (protocol.requests or LEAST_SCORED_REQUESTS) * (spec.launches or 1)
    if count < LEAST_SCORED_REQUESTS and budgets[:1] not in ([], ["max_memory_gib"]) and spec.robots != "auto":
        raise InputError(
            f"--{budgets[0].replace('_', '-')} needs {LEAST_SCORED_REQUESTS} timed requests, and this job has {count}. "
            "Raise --requests, or leave it empty."
        )
    if spec.min_d is not None and (spec.link or spec.robots not in (None, 1)):
        raise InputError("--min-d cannot be met, since a run with --robots or a --link has no D.")

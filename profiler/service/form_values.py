"""From what was typed into the form to a job's request, and back."""

import math
import re
from typing import Any

from starlette.datastructures import FormData

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message, setting_name
from vlaprof.common.privacy import REDACTED, Redactor
from vlaprof.profiler.measure.order import limits_of
from vlaprof.profiler.measure.policy_source import find_policy
from vlaprof.profiler.measure.server import protocol_of
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.record.statistics import LEAST_FOR_UPPER_END
from vlaprof.profiler.service import job_form
from vlaprof.profiler.service.job import JobRequest
from vlaprof.profiler.service.job_secrets import OPTION_PREFIX, option_pairs
from vlaprof.profiler.spec.rules import RULE_SETTINGS, read_rules
from vlaprof.profiler.spec.run import SETTINGS, Spec, read_spec
from vlaprof.profiler.spec.search import SEARCH_SETTINGS, Search
from vlaprof.profiler.spec.setting import read_settings

FormValues = dict[str, list[str]]
"""The texts of each field, by its key."""

_FIELDS_OF_PAIRS = ("options", "new_settings")
_QUOTES = ('""', "''", "“”")
_BETWEEN_PAIRS = re.compile(
    r"""
    [,\s]+
    (?=[\w.-]+=)                        # The next KEY= follows,
    (?=(?:[^"]*"[^"]*")*[^"]*$)         # outside double quotes,
    (?!(?<=\w[ ])[^']*\w'(?:,|\s|$))    # and outside single quotes.
    """,
    re.VERBOSE,
)


def values_of_form(form: FormData) -> FormValues:
    values = {}
    for key in form:
        texts = [str(text).strip() for text in form.getlist(key)]
        values[key] = [text for text in texts if text]
    return values


def values_of_request(request: JobRequest) -> FormValues:
    given = request.model_dump(exclude_defaults=True, exclude={"new"})
    if request.new is not None:
        given |= _fields_of_new(request)
    # These have one field each, which takes them with commas between.
    for key in given.keys() & {"speedups", "try_steps"}:
        given[key] = ",".join(map(str, given[key]))
    return {key: _texts(value) for key, value in given.items() if value not in (None, "", [], {})}


def _fields_of_new(request: JobRequest) -> dict[str, Any]:
    # A policy can be compared with itself. The form knows that it is a comparison only if NEW has some value.
    new = dict(request.new or {"policy": request.policy})
    policy = new.pop("policy", None)
    checkpoint = new.pop("checkpoint", None)
    options = {OPTION_PREFIX + name: value for name, value in option_pairs(new.pop("options", None))}
    return {"new_policy": policy, "new_checkpoint": checkpoint, "new_settings": options | new}


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return ["\n".join(f"{key}={_quoted(str(each))}" for key, each in value.items())]
    items = value if isinstance(value, list) else [value]
    return [f"{item:g}" if isinstance(item, float) else str(item) for item in items]


def _quoted(text: str) -> str:
    """In quotes, if `_pairs` would otherwise split or trim it."""
    if _BETWEEN_PAIRS.search(text) or text != text.strip(" ,\"'"):
        return f'"{text}"'
    return text


def _pairs(texts: list[str]) -> list[str]:
    """Each KEY=VALUE. People put one on each line, or several with commas between them, and quote some values."""
    pairs = []
    for line in "\n".join(texts).splitlines():
        for typed in _BETWEEN_PAIRS.split(line.strip()):
            if typed:
                key, equals, value = typed.rstrip(", ").partition("=")
                pairs.append(key.strip() + equals + _unquoted(value.strip()))
    return pairs


def _unquoted(value: str) -> str:
    if len(value) > 1 and value[0] + value[-1] in _QUOTES:
        return value[1:-1]
    return value


def values_without_secrets(values: FormValues) -> FormValues:
    """For a form that is refused and shown again. A field that has no secret stays as it was typed."""
    public = dict(values)
    for key in _FIELDS_OF_PAIRS:
        pairs = option_pairs(_pairs(values.get(key, [])))
        redactor = Redactor(pairs)
        public_pairs = redactor.publish(dict(pairs))
        if any(REDACTED in value for value in public_pairs.values()):
            public[key] = _texts(public_pairs)
    return public


def request_from(values: FormValues) -> JobRequest:
    for texts in values.values():
        if any(REDACTED in text for text in texts):
            raise InputError(f"The service never shows a secret. Type it again in place of {REDACTED}.")
    new = _new_side(values)
    known = job_form.labels()
    given: dict[str, Any] = {key: texts[0] for key, texts in values.items() if texts and key in known}
    given["checkpoint"] = values.get("checkpoint", [])
    given["options"] = _pairs(values.get("options", []))
    spec = read_spec({key: value for key, value in given.items() if key in SETTINGS})
    rules = read_rules({key: value for key, value in given.items() if key in RULE_SETTINGS})
    settings = spec.model_dump(exclude_defaults=True) | rules.model_dump(exclude_defaults=True)
    search = read_settings(Search, {key: value for key, value in given.items() if key in SEARCH_SETTINGS})
    settings |= search.model_dump(exclude_defaults=True)
    return JobRequest.model_validate(settings | {"new": new or None, "optimize": "optimize" in given})


def _new_side(values: FormValues) -> dict[str, str]:
    new = {}
    for pair in _pairs(values.get("new_settings", [])):
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError("Write each of the NEW settings as KEY=VALUE.")
        new[key] = value
    for key in ("policy", "checkpoint"):
        texts = values.get(f"new_{key}")
        if texts:
            new[key] = texts[0]
    return new


def validate_spec(spec: Spec) -> None:
    """Refuses a job that is sure to fail, while its form is still open."""
    find_policy(spec)
    _validate_budgets(spec)


def _validate_budgets(spec: Spec) -> None:
    least_requests = {"max_p95_ms": LEAST_SCORED_REQUESTS, "min_d": LEAST_SCORED_REQUESTS}
    # Several launches may bound L95 by their spread, with fewer requests.
    if (spec.launches or 1) == 1:
        least_requests["must_keep_up"] = math.ceil(LEAST_FOR_UPPER_END)
    requests = (protocol_of(spec).requests or LEAST_SCORED_REQUESTS) * (spec.launches or 1)
    limits = limits_of(spec)
    for budget, least in least_requests.items():
        if budget in limits and requests < least and spec.robots != "auto":
            raise InputError(
                message(
                    "{budget} needs {least} timed requests, and this job has {requests}. "
                    "Raise {--requests}, or leave it empty.",
                    budget=setting_name(budget),
                    least=least,
                    requests=requests,
                )
            )
    if spec.min_d is not None and (spec.link or spec.robots not in (None, 1)):
        raise InputError(message("{--min-d} cannot be met, since a run with {--robots} or a {--link} has no D."))

"""Hides the secrets of a job. Each side of an `ab` may have its own."""

from collections.abc import Mapping
from typing import Any

from vlaprof.common.privacy import Redactor
from vlaprof.profiler.service.job import JobRequest, StoredJob
from vlaprof.profiler.spec.values import as_list

OPTION_PREFIX = "options."


def option_pairs(given: Any) -> list[tuple[str, str]]:
    """The names and values in a map, or in KEY=VALUE texts. It refuses nothing, since bad input has secrets too."""
    if isinstance(given, dict):
        return [(name, str(value)) for name, value in given.items()]
    texts = as_list(given)
    if not isinstance(texts, list):
        return []
    pairs = []
    for text in texts:
        name, _, value = str(text).partition("=")
        pairs.append((name.strip(), value))
    return pairs


def redactor_of(request: JobRequest) -> Redactor:
    """It reads the request and not its order, because a request that is refused has no order."""
    options = list(request.options.items())
    for key, value in (request.new or {}).items():
        if key == "options":
            options += option_pairs(value)
        elif key.startswith(OPTION_PREFIX):
            options.append((key.removeprefix(OPTION_PREFIX), str(value)))
    return Redactor(options)


def public_request(request: JobRequest) -> JobRequest:
    redactor = redactor_of(request)
    public = request.changed(options=redactor.publish(request.options), name=redactor.publish(request.name))
    if request.new is None:
        return public
    return public.changed(new=_public_new_side(request.new, redactor))


def without_secrets(job: StoredJob) -> StoredJob:
    request = public_request(job.request)
    if job.error is None:
        return job.changed(request=request)
    redactor = redactor_of(job.request)
    # Publishing alone would leave a short secret in a sentence.
    error = job.error.with_text(redactor.hide).with_text(redactor.publish)
    return job.changed(request=request, error=error)


def _public_new_side(new: Mapping[str, Any], redactor: Redactor) -> dict[str, Any]:
    public = {}
    for key, value in new.items():
        if key == "options":
            options = value if isinstance(value, dict) else dict(option_pairs(value))
            public[key] = {name: _public_option(name, each, redactor) for name, each in options.items()}
        elif key.startswith(OPTION_PREFIX):
            public[key] = _public_option(key.removeprefix(OPTION_PREFIX), value, redactor)
        else:
            public[key] = redactor.publish(value)
    return public


def _public_option(name: str, value: Any, redactor: Redactor) -> Any:
    """A password may be sent as a number, so each value is judged as text."""
    text = str(value)
    (public_text,) = redactor.publish({name: text}).values()
    if public_text == text:
        return value
    return public_text

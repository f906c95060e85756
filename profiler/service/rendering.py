"""Answers as pages for people, and as JSON for programs. Only here are the settings in a message spelt."""

from pathlib import Path
from typing import Any

from fastapi import Response
from fastapi.responses import HTMLResponse, JSONResponse

from vlaprof.common.errors import printable
from vlaprof.common.messages import Message, as_key, as_message
from vlaprof.profiler.measure.progress import duration
from vlaprof.profiler.report.html import template_environment
from vlaprof.profiler.spec.labels import as_label

_PATHS_FOR_PROGRAMS = ("/api/", "/metrics", "/healthz", "/openapi.json")


def _labelled(text: str | Message) -> str:
    if isinstance(text, Message):
        return text.spelled(as_label)
    return text


_TEMPLATES = template_environment(Path(__file__).with_name("templates"))
_TEMPLATES.filters.update(labelled=_labelled, duration=duration)


def render(template: str, **values: Any) -> str:
    return printable(_TEMPLATES.get_template(template).render(**values))


def page(template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(render(template, **values), status_code)


def refusal(path: str, status_code: int, cause: str | Message) -> Response:
    if path.startswith(_PATHS_FOR_PROGRAMS):
        return JSONResponse({"detail": printable(as_message(cause).spelled(as_key))}, status_code)
    return page("message.html", status_code, message=cause)

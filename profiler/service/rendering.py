"""Answers as pages for people, and as JSON for programs."""

import re
from pathlib import Path
from typing import Any

from fastapi import Response
from fastapi.responses import HTMLResponse, JSONResponse

from vlaprof.common.errors import printable
from vlaprof.profiler.measure.progress import duration
from vlaprof.profiler.report.html import template_environment
from vlaprof.profiler.spec.labels import respell
from vlaprof.profiler.spec.rules import RULE_SETTINGS
from vlaprof.profiler.spec.run import SETTINGS

_FOR_PROGRAMS = ("/api/", "/metrics", "/healthz", "/openapi.json")


def _with_labels(message: str) -> str:
    """A stored message names settings by their keys, and a record's by their flags."""
    labels = {f"`{key}`": f"“{setting.label}”" for key, setting in (SETTINGS | RULE_SETTINGS).items()}
    return re.sub(r"`\w+`", lambda match: labels.get(match[0], match[0]), respell(message, "label"))


_TEMPLATES = template_environment(Path(__file__).with_name("templates"))
_TEMPLATES.filters.update(labelled=_with_labels, duration=duration)


def render(template: str, **values: Any) -> str:
    return printable(_TEMPLATES.get_template(template).render(**values))


def page(template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(render(template, **values), status_code)


def refusal(path: str, status_code: int, message: str) -> Response:
    if path.startswith(_FOR_PROGRAMS):
        return JSONResponse({"detail": printable(respell(message, "key"))}, status_code)
    return page("message.html", status_code, message=message)

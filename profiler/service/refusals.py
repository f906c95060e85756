"""Turns each type of error into a status code and a cause."""

from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException

from vlaprof.common.errors import InputError, VlaprofError
from vlaprof.common.messages import Message, joined, message, setting_name
from vlaprof.common.validation import ConflictError
from vlaprof.profiler.service.errors import NoRoomError, QueueFullError
from vlaprof.profiler.service.rendering import refusal
from vlaprof.profiler.spec.run import SETTINGS

_MOST_PROBLEMS_SHOWN = 5


def answer_errors(app: FastAPI) -> None:
    for kind in (VlaprofError, NoRoomError, QueueFullError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)


async def read_form(request: Request) -> FormData:
    try:
        return await request.form()
    # Starlette lets the errors of its multipart parser, and of an unknown encoding, through.
    except (ValueError, LookupError) as error:
        raise InputError("The body is not a valid form.") from error


async def _refuse(request: Request, error: Exception) -> Response:
    status_code, cause = _explained(error)
    response = refusal(request.url.path, status_code, cause)
    if isinstance(error, HTTPException) and error.headers:
        response.headers.update(error.headers)
    return response


def _explained(error: Exception) -> tuple[int, str | Message]:
    if isinstance(error, RequestValidationError):
        problems = error.errors()[:_MOST_PROBLEMS_SHOWN]
        return 422, joined([_describe(problem) for problem in problems], separator="; ")
    if isinstance(error, HTTPException):
        # Starlette's own refusal of an unknown path.
        if error.detail == HTTPStatus.NOT_FOUND.phrase:
            return error.status_code, "There is no such page."
        return error.status_code, error.detail
    if isinstance(error, VlaprofError):
        return 422, error.message
    if isinstance(error, QueueFullError):
        return 429, str(error)
    if isinstance(error, NoRoomError):
        return 507, str(error)
    return 500, f"The service failed with {type(error).__name__}. Its own output has the cause."


def _describe(problem: dict[str, Any]) -> str | Message:
    # The location begins with the part of the request, such as "body" or "query".
    key = ".".join(str(part) for part in problem["loc"][1:])
    if problem["type"] == "extra_forbidden" and key in SETTINGS:
        return message("A job cannot set {setting}", setting=setting_name(key))
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, ConflictError):
        return cause.message
    return f"{key or 'The body'}: {problem['msg']}"

"""What is wrong with a value that a user gave, in the user's words."""

import difflib
import re
from collections.abc import Collection

from pydantic import BeforeValidator, ValidationError
from pydantic_core import ErrorDetails

from vlaprof.common.messages import Message, as_message, joined, message, quotation, setting_name
from vlaprof.common.privacy import Redactor

_MOST_PROBLEMS_SHOWN = 5
_PLAIN_WORDS = {
    "int_parsing": "it must be a whole number",
    "float_parsing": "it must be a number",
    "bool_parsing": "it must be true or false",
}


class ConflictError(ValueError):
    """For a validator of a whole model, whose complaint names settings."""

    def __init__(self, message: Message) -> None:
        self.message = message
        super().__init__(str(message))


def _refuse_marks(given: object) -> object:
    if isinstance(given, str) and re.fullmatch(r"\s*\d{1,3}([.,]\d{3})+\s*", given):
        raise ValueError(f"write it without a mark, as {re.sub('[.,]', '', given)} if that is what you mean")
    return given


WHOLE = BeforeValidator(_refuse_marks)
"""For a whole number that people type: 1.000 is a thousand in many countries."""


def explain(error: ValidationError, known_keys: Collection[str] = (), keys_are_settings: bool = False) -> Message:
    settings = known_keys if keys_are_settings else ()
    problems = error.errors()[:_MOST_PROBLEMS_SHOWN]
    return joined([_explain_one(problem, known_keys, settings) for problem in problems], separator="; ")


def _explain_one(problem: ErrorDetails, known_keys: Collection[str], settings: Collection[str]) -> str | Message:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        suggestion = "" if "." in key else suggest(key, known_keys)
        return f"unknown key '{key}'{suggestion}"
    if problem["type"] == "missing":
        return f"'{key}' is missing"
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, ConflictError):
        return cause.message
    complaint = _PLAIN_WORDS.get(problem["type"], problem["msg"] if cause is None else str(cause))
    if not key:
        return complaint
    head, dot, rest = key.partition(".")
    name = setting_name(head) if head in settings else as_message(head)
    complaint = complaint[:1].lower() + complaint[1:]
    if head == "options":
        # Any option may be a password, and in one that is malformed nothing shows where that ends.
        return message("{name}{inner_key} is wrong: {complaint}", name=name, inner_key=dot + rest, complaint=complaint)
    given = quotation(Redactor().hide(repr(problem["input"])[:20_000])[:60])
    return message(
        "{name}{inner_key} is {given}: {complaint}", name=name, inner_key=dot + rest, given=given, complaint=complaint
    )


def suggest(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.57)
    if close:
        return f" (did you mean '{close[0]}'?)"
    if known:
        return f" (known: {', '.join(known)})"
    return ""

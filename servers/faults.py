"""Turns a policy's exception into one line for the user. The traceback goes to the log."""

import re
import sys
import traceback
from pathlib import Path

from vlaprof.common.errors import VlaprofError, shortened

_OUT_OF_MEMORY = re.compile(r"out of memory|RESOURCE_EXHAUSTED|can't allocate memory|ALLOC_FAILED", re.I)
_NOT_THE_USERS = (
    "site-packages",
    "<frozen",
    str(Path(__file__).parent),
    str(Path(traceback.__file__).parent),
)


def explain_fault(error: BaseException, doing: str) -> str:
    if isinstance(error, SystemExit):
        # No traceback, which would push what it printed about the cause out of sight.
        return f"The policy ended itself while {doing}, with SystemExit: {error.code}{_place(error)}. See its output."
    traceback.print_exception(error)
    if isinstance(error, VlaprofError):
        return str(error)
    text = shortened(str(error)).rstrip(".")
    cause = f"{type(error).__name__}{': ' if text else ''}{text}{_place(error)}"
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
        return (
            f"The policy ran out of memory while {doing}: {cause}. "
            "Try a lower --precision, fewer or smaller cameras, or a larger device."
        )
    if isinstance(error, ImportError):
        return (
            f"The policy failed while {doing}: {cause}. It ran in {sys.executable}; install what it needs "
            "there, or name the policy's own interpreter with --python."
        )
    return f"The policy failed while {doing}: {cause}."


def _place(error: BaseException) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not any(part in frame.filename for part in _NOT_THE_USERS):
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""

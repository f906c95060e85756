"""Turns a policy's exception into an error of ours, with one line for the user. The traceback goes to the log."""

import re
import sys
import traceback
from pathlib import Path

from vlaprof.common.errors import OutOfMemoryError, PolicyError, VlaprofError, shortened
from vlaprof.common.messages import message

# How torch, JAX, cuBLAS and the like say it. Most of them raise a plain RuntimeError.
_OUT_OF_MEMORY = re.compile(r"out of memory|RESOURCE_EXHAUSTED|can't allocate memory|ALLOC_FAILED", re.I)
_LIBRARY_PATH_PARTS = (
    "site-packages",
    "<frozen",
    str(Path(__file__).parent),
    str(Path(traceback.__file__).parent),
)


def explain_fault(error: BaseException, doing: str) -> PolicyError:
    if isinstance(error, SystemExit):
        # A traceback would push what the policy printed about the cause out of sight.
        return PolicyError(
            f"The policy ended itself while {doing}, with SystemExit: {error.code}{_place(error)}. See its output."
        )
    traceback.print_exception(error)
    if isinstance(error, PolicyError):
        return error
    if isinstance(error, VlaprofError):
        return PolicyError(error.message)

    text = shortened(str(error)).rstrip(".")
    cause = type(error).__name__
    if text:
        cause += f": {text}"
    cause += _place(error)
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
        return OutOfMemoryError(
            message(
                "The policy ran out of memory while {doing}: {cause}. "
                "Try a lower {--precision}, fewer or smaller cameras, or a larger device.",
                doing=doing,
                cause=cause,
            )
        )
    if isinstance(error, ImportError):
        return PolicyError(
            message(
                "The policy failed while {doing}: {cause}. It ran in {interpreter}; install what it needs "
                "there, or name the policy's own interpreter with {--python}.",
                doing=doing,
                cause=cause,
                interpreter=sys.executable,
            )
        )
    return PolicyError(f"The policy failed while {doing}: {cause}.")


def with_gpu_advice(fault: PolicyError, gpu_problem: str) -> PolicyError:
    text = message(
        "{fault} It was given a GPU, but {problem}. Install a CUDA build, or pass {--device} cpu.",
        fault=fault.message,
        problem=gpu_problem,
    )
    return type(fault)(text)


def _place(error: BaseException) -> str:
    """The last line of the user's own code that ran, in brackets, or nothing if there was none."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not any(part in frame.filename for part in _LIBRARY_PATH_PARTS):
            return f" ({Path(frame.filename).name}, line {frame.lineno})"
    return ""

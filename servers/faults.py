"""Turns a policy's exception into an error of ours, with one line for the user. The traceback goes to the log."""

import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from vlaprof.common.errors import OutOfMemoryError, PolicyError, SpeedupError, VlaprofError, quoted, shortened
from vlaprof.common.messages import Message, message

# How torch, JAX, cuBLAS and the like say it. Most of them raise a plain RuntimeError.
_OUT_OF_MEMORY = re.compile(r"out of memory|RESOURCE_EXHAUSTED|can't allocate memory|ALLOC_FAILED", re.I)
# How torch says that it has no graph to differentiate. It raises a plain RuntimeError.
_NO_GRADIENTS = re.compile(r"(does not|doesn't|don't) require grad|requires_grad=False|not have been used in the graph")
_LIBRARY_PATH_PARTS = (
    "site-packages",
    "<frozen",
    str(Path(__file__).parent),
    str(Path(traceback.__file__).parent),
)


def explain_fault(error: BaseException, doing: str, turned_gradients_off: bool) -> PolicyError:
    if isinstance(error, SystemExit):
        # A traceback would push what the policy printed about the cause out of sight.
        return PolicyError(
            message(
                "The policy ended itself while {doing}, with SystemExit: {code}{place}. See its output.",
                doing=doing,
                code=quoted(str(error.code)),
                place=_place(error),
            )
        )
    if isinstance(error, SpeedupError) and error.__cause__ is None:
        return error
    traceback.print_exception(error)
    if isinstance(error, VlaprofError):
        # A policy may raise one of our errors, with words of its own.
        words = error.message if _was_raised_by_us(error) else quoted(str(error))
        return error.with_message(words) if isinstance(error, PolicyError) else PolicyError(words)

    text = shortened(str(error)).rstrip(".")
    cause = message("{kind}{place}", kind=type(error).__name__, place=_place(error))
    if text:
        cause = message("{kind}: {text}{place}", kind=type(error).__name__, text=quoted(text), place=_place(error))
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
        return OutOfMemoryError(
            message(
                "The policy ran out of memory while {doing}: {cause}. "
                "Try a lower {--precision}, fewer or smaller cameras, or a larger device.",
                doing=doing,
                cause=cause,
            )
        )
    failure = message("The policy failed while {doing}: {cause}.", doing=doing, cause=cause)
    if isinstance(error, ImportError):
        return PolicyError(message("{failure} {advice}", failure=failure, advice=_import_advice(error)))
    if turned_gradients_off and _NO_GRADIENTS.search("".join(traceback.format_exception(error))):
        return PolicyError(
            message(
                "{failure} vlaprof turns torch's gradients off before each request. If the policy needs them, as "
                "guidance does, put @torch.enable_grad() above its infer(), and any other method that uses them.",
                failure=failure,
            )
        )
    return PolicyError(failure)


def _import_advice(error: ImportError) -> Message:
    folder = _folder_with_missing_module(error)
    if folder:
        return message(
            "That module is in {folder}, where Python does not look. Add that folder to PYTHONPATH.", folder=folder
        )
    return message(
        "It ran in {interpreter}; install what it needs there, or name the policy's own interpreter with {--python}.",
        interpreter=sys.executable,
    )


def _folder_with_missing_module(error: ImportError) -> Path | None:
    """A project's own scripts are run from its root, and so find modules that a file further down does not."""
    if not isinstance(error, ModuleNotFoundError) or not error.name or not error.name.isidentifier():
        return None
    frame = _users_last_frame(error)
    above = Path(frame.filename).absolute().parents if frame else ()
    for folder in (*above, Path.cwd()):
        # A folder with no code in it, such as the logs in `wandb`, is not the module.
        with suppress(OSError):
            if (folder / f"{error.name}.py").is_file() or any((folder / error.name).glob("*.py")):
                return folder
    return None


def with_gpu_advice(fault: PolicyError, gpu_problem: str) -> PolicyError:
    text = message(
        "{fault} It was given a GPU, but {problem}. Install a CUDA build, or pass {--device} cpu.",
        fault=fault.message,
        problem=gpu_problem,
    )
    return fault.with_message(text)


def _place(error: BaseException) -> str:
    """The last line of the user's own code that ran, in brackets, or nothing if there was none."""
    frame = _users_last_frame(error)
    if frame is None:
        return ""
    return f" ({Path(frame.filename).name}, line {frame.lineno})"


def _users_last_frame(error: BaseException) -> traceback.FrameSummary | None:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not any(part in frame.filename for part in _LIBRARY_PATH_PARTS):
            return frame
    return None


def _was_raised_by_us(error: BaseException) -> bool:
    return traceback.extract_tb(error.__traceback__)[-1].filename.startswith(str(Path(__file__).parents[1]))

"""Errors meant for the user. Each message names the cause and the next step, and logic goes by the type alone."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from vlaprof.common.messages import Message, as_key, as_message, quotation
from vlaprof.common.model import Model

_LONGEST_QUOTE = 500
AnyError = TypeVar("AnyError", bound="VlaprofError")


def printable(text: str) -> str:
    """A name in another encoding reaches us with halves of characters, which UTF-8 cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def shortened(text: str) -> str:
    """Another program's text, fit for a message. It is cut between words, so that no secret is left in part."""
    line = " ".join(text[: 10 * _LONGEST_QUOTE].split())
    if len(line) <= _LONGEST_QUOTE:
        return line
    return re.sub(r"[^ ,]{0,300}$", "...", line[:_LONGEST_QUOTE], count=1)


def quoted(text: str) -> Message:
    """Another program's text, as a value for `message`."""
    return quotation(shortened(text))


class VlaprofError(Exception):
    exit_code: int
    record: Any = None
    """From the Python API: the incomplete record, if the run got far enough to leave one."""
    output: str = ""
    """From the Python API: the last lines that a policy which failed printed."""

    def __init__(self, message: str | Message = "") -> None:
        self.message = as_message(message)
        super().__init__(str(message))

    def with_message(self: AnyError, message: Message) -> AnyError:
        """A copy of the same type and with the same attributes, whatever its constructor takes."""
        copy = type(self).__new__(type(self), str(message))
        copy.__dict__.update(self.__dict__, message=message)
        return copy


@contextmanager
def in_keywords() -> Iterator[None]:
    """For the Python API, whose errors name the settings as keywords."""
    try:
        yield
    except VlaprofError as error:
        error.args = (error.message.spelled(as_key),)
        raise error from None


class CheckError(VlaprofError):
    """A check or a verification failed."""

    exit_code = 1


class InputError(VlaprofError):
    """Bad usage or input."""

    exit_code = 2


class PolicyError(VlaprofError):
    """The policy or its server failed."""

    exit_code = 3


class OutOfMemoryError(PolicyError):
    """The policy could not get the memory that it asked for, or was killed as the kernel does for want of memory."""


class SpeedupError(PolicyError):
    """A speed-up did not take effect, or the policy failed with it."""

    def __init__(self, message: str | Message, speedup: str) -> None:
        super().__init__(message)
        self.speedup = speedup


class NoReplyError(PolicyError):
    """The server did not answer in time."""


class ConnectionLostError(PolicyError):
    """The server refused or dropped the connection."""


class NotListeningError(ConnectionLostError):
    """The server is not up, or not yet."""


class WrongApiError(PolicyError):
    """The server's answer does not belong to the API that it was addressed in."""


class ErrorReport(Model):
    """An error on its way from one process to another, with its type and the settings that it names."""

    kind: Literal["input", "out_of_memory", "policy"]
    message: Message
    speedup: str | None = None

    @classmethod
    def of(cls, error: VlaprofError) -> "ErrorReport":
        message = error.message.with_text(printable)
        if isinstance(error, InputError):
            return cls(kind="input", message=message)
        if isinstance(error, SpeedupError):
            return cls(kind="policy", message=message, speedup=error.speedup)
        if isinstance(error, OutOfMemoryError):
            return cls(kind="out_of_memory", message=message)
        return cls(kind="policy", message=message)

    def as_error(self) -> VlaprofError:
        if self.speedup:
            return SpeedupError(self.message, self.speedup)
        error_types = {"input": InputError, "out_of_memory": OutOfMemoryError, "policy": PolicyError}
        return error_types[self.kind](self.message)

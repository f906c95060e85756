"""The types of the settings' values. Each takes a value as it is typed on a command line, in Python or in YAML."""

import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from vlaprof.common.validation import WHOLE
from vlaprof.loadgen.link_settings import Link
from vlaprof.protocols.protocol import MAX_REQUESTS, PRECISIONS, precision_name
from vlaprof.protocols.speedups import in_order

MOST_ROBOTS = 256


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; is a shell variable unset?")
    if "\0" in text or len(text) > 10_000:
        raise ValueError("it must be text of at most 10,000 characters")
    return text


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | os.PathLike) else value


def as_options(value: Any) -> Any:
    """Takes a map, or KEY=VALUE as on the command line."""
    if isinstance(value, dict):
        _refuse_nested_options(value)
        return value
    pairs = as_list(value)
    if not isinstance(pairs, list) or not all(isinstance(pair, str) for pair in pairs):
        return value
    options: dict[str, str] = {}
    for pair in pairs:
        typed_key, equals, text = pair.partition("=")
        key = typed_key.strip()
        if not key or not equals:
            raise ValueError("write each one as KEY=VALUE")
        if key in options and options[key] != text:
            raise ValueError(f"{key} is given twice, with different values")
        options[key] = text
    return options


def _refuse_nested_options(options: dict[Any, Any]) -> None:
    for key, value in options.items():
        if isinstance(value, list | dict):
            raise ValueError(
                f"an option is text, so quote the value of {key}; values to try in turn go under a sweep's matrix"
            )


def _as_precision(spelling: str) -> str:
    name = precision_name(spelling)
    if name not in PRECISIONS:
        raise ValueError(f"choose from {', '.join(PRECISIONS)}")
    return name


def _as_robots(given: Any) -> int | str:
    text = str(given).strip().lower()
    if text == "auto":
        return text
    if not text.isdecimal() or not 1 <= int(text) <= MOST_ROBOTS:
        raise ValueError(f"give auto, or a number from 1 to {MOST_ROBOTS}")
    return int(text)


def _as_client_kind(given: Any) -> str:
    kind = str(given).strip().lower()
    if kind == "async":
        return "asynchronous"
    if kind not in ("blocking", "asynchronous"):
        raise ValueError("choose blocking or asynchronous")
    return kind


def _as_link(given: Any) -> str:
    text = ",".join(f"{key}={value}" for key, value in given.items()) if isinstance(given, dict) else str(given)
    return str(Link.parse(text))


def _as_speedups(given: Any) -> Any:
    """Takes a list, or names with commas between them. `none` overrides those of a settings file."""
    texts = as_list(given)
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        return given
    names = ",".join(texts).replace(",", " ").split()
    return in_order(name for name in names if name.lower() != "none")


def as_percent(given: Any) -> float:
    """A bare 0.05 could mean 5% or a twentieth of one, so it is refused."""
    percent = float(str(given).strip().removesuffix("%"))
    if 0 < percent < 1 and "%" not in str(given):
        raise ValueError(f"that is ambiguous. Write {percent * 100:g}% or {percent:g}%")
    return percent


Text = Annotated[str, BeforeValidator(_as_text), AfterValidator(_check_text)]
OptionValue = Annotated[str, BeforeValidator(_as_text)]
Positive = Annotated[float, Field(gt=0, le=1e6)]
Count = Annotated[int, Field(ge=1, le=MAX_REQUESTS), WHOLE]
PrecisionName = Annotated[str, AfterValidator(_as_precision)]
RobotCount = Annotated[int | Literal["auto"], BeforeValidator(_as_robots)]
ClientKindName = Annotated[Literal["blocking", "asynchronous"], BeforeValidator(_as_client_kind)]
LinkText = Annotated[str, BeforeValidator(_as_link)]
SpeedupNames = Annotated[list[str], BeforeValidator(_as_speedups)]

"""Puts the times of repeated episodes in order."""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timezone

from pydantic import TypeAdapter

from vlaprof.common.errors import InputError
from vlaprof.profiler.success.results import Results, as_number

_ISO_DATE = TypeAdapter(datetime)
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_CLOCK = (
    r"(?:(?:,? |t| at )(?P<hour>\d\d?):(?P<minute>\d\d)(?P<seconds>:\d\d(?:[.,]\d+)?)?"
    r" ?(?P<half>am|pm)? ?(?:z|utc|gmt)?(?P<offset>[+-]\d\d:?\d\d)?)?"
)
# 01/03/2026 is left out, because it is in March in some countries and in January in others.
_DATES = (
    r"(?P<year>\d{4})[/.-](?P<month>\d\d?)[/.-](?P<day>\d\d?)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    _DAY + r"\.?[ /-](?P<month>[a-z]{3,9})[.,]?[ /-](?P<year>\d{4})",
    r"(?P<month>[a-z]{3,9})\.? " + _DAY + r",? (?P<year>\d{4})",
)
_FORMS = [re.compile(_WEEKDAY + date + _CLOCK) for date in _DATES]
# The years 2001 to 2286. A spreadsheet's day number, 20260301 and milliseconds all fall outside.
_LEAST_UNIX_TIME_S = 1e9
_MOST_UNIX_TIME_S = 1e10


class Times:
    """A time is read only when it decides something, so a column of any other form does no harm until then."""

    def __init__(self, tables: Sequence[Results]) -> None:
        self._tables = tables

    def moments(self, times: Sequence[str]) -> list[float]:
        """For each time, a number that puts it in order among these."""
        numbers = {time: _finite_number(time) for time in times}
        has_dates = None in numbers.values()
        moments = {}
        for time, number in numbers.items():
            if number is None:
                moments[time] = self._unix_time_s(time)
            elif has_dates and not _LEAST_UNIX_TIME_S <= number < _MOST_UNIX_TIME_S:
                raise self._refusal(time, "is a number, and a repeat of that episode has a date. Write both as dates")
            else:
                moments[time] = number
        return [moments[time] for time in times]

    def _unix_time_s(self, time: str) -> float:
        try:
            date = _ISO_DATE.validate_python(_in_iso_form(time))
        except ValueError as error:
            raise self._refusal(
                time, "is neither a number nor a date that can be read in only one way. Write it as 2026-12-31 14:05"
            ) from error
        if date.tzinfo is None:
            date = date.replace(tzinfo=timezone.utc)
        return date.timestamp()

    def _refusal(self, time: str, problem: str) -> InputError:
        table = next(table for table in self._tables if time in table.read("time", str, default=""))
        row = table.read("time", str, default="").index(time)
        return table.refusal("time", table.columns["time"][row], f"'{time[:40]}' {problem}")


def _finite_number(text: str) -> float | None:
    try:
        number = as_number(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _in_iso_form(time: str) -> str:
    for form in _FORMS:
        match = form.fullmatch(time.lower())
        if match:
            return f"{match['year']}-{_month(match['month']):02}-{int(match['day']):02}T{_clock(match)}"
    return time


def _month(text: str) -> int:
    if text.isdecimal():
        return int(text)
    for number, name in enumerate(_MONTHS, start=1):
        if name.startswith(text):
            return number
    raise ValueError(text)


def _clock(match: re.Match[str]) -> str:
    hour = int(match["hour"] or 0)
    if match["half"] == "am" and hour == 12:
        hour = 0
    if match["half"] == "pm" and hour < 12:
        hour += 12
    return f"{hour:02}:{match['minute'] or '00'}{match['seconds'] or ''}{match['offset'] or ''}"

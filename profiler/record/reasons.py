"""A reason is a code with its values. Logic goes by the code, and the words are made only when someone reads them."""

from typing import TypeAlias

from vlaprof.common.messages import Message, as_message, joined, message
from vlaprof.common.model import Model
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.findings import Finding

Code = Absence | Finding
Value: TypeAlias = "int | float | str | list[Reason]"
_CODES: dict[str, Code] = {code.name.lower(): code for table in (Absence, Finding) for code in table}


class Reason(Model):
    code: str
    values: "dict[str, int | float | str | list[Reason]]" = {}

    def has_code(self, code: Code) -> bool:
        return _CODES.get(self.code) is code

    def message(self, otherwise: str | None = None) -> Message:
        """Another release may have stored a code that this one lacks. Then `otherwise`, its stored words, stand."""
        values = {name: _shown(value) for name, value in self.values.items()}
        try:
            return message(_CODES[self.code].value, **values)
        except (KeyError, ValueError, TypeError, OverflowError):
            return as_message(otherwise or f"The reason is '{self.code}'.")

    def __str__(self) -> str:
        return str(self.message())


def because(code: Code, /, **values: Value) -> Reason:
    # A missing value is a mistake of ours, and must not pass for a code of another release.
    message(code.value, **{name: _shown(value) for name, value in values.items()})
    return Reason(code=code.name.lower(), values=values)


def _shown(value: Value) -> object:
    if isinstance(value, list):
        return joined(reason.message() for reason in value)
    return value


def all_of(reasons: list[Reason]) -> Reason:
    """One reason that says each of these in turn."""
    if len(reasons) == 1:
        return reasons[0]
    return because(Finding.SEVERAL, reasons=reasons)

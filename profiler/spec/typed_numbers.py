"""Numbers as people type them: with a decimal comma, with spaces between the thousands, or with a unit."""

import re
import unicodedata
from collections.abc import Mapping

UNIT_BYTES = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "kB": 10**3, "MB": 10**6, "GB": 10**9}
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+")
_COMMA_OF_EITHER_KIND = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}( \d{3})+([.,]\d+)?")
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_AMOUNT_AND_UNIT = re.compile(r"(.*[\d.]) ?(%|[A-Za-z]+)")
_LONGEST = 64


def split_amount(typed: str, example: str) -> tuple[str, str]:
    """The amount as `float` reads it, and its unit, which may be empty. Raises ValueError with what to write."""
    # This turns a no-break space, and the wide digits of an Asian keyboard, into plain ones.
    amount = " ".join(unicodedata.normalize("NFKC", typed).split())
    if len(amount) > _LONGEST:
        raise ValueError(f"write a number, such as {example}")
    unit = ""
    with_unit = _AMOUNT_AND_UNIT.fullmatch(amount)
    if with_unit:
        amount, unit = with_unit.groups()
    if _COMMA_OF_EITHER_KIND.fullmatch(amount):
        raise ValueError(f"that is ambiguous. Write {amount.replace(',', '')} or {amount.replace(',', '.')}")
    if _SPACED_THOUSANDS.fullmatch(amount):
        amount = amount.replace(" ", "")
    if _DECIMAL_COMMA.fullmatch(amount):
        amount = amount.replace(",", ".")
    if not _PLAIN.fullmatch(amount):
        raise ValueError(f"write a number, such as {example}")
    return amount, unit


def read_number(given: object, example: str, units: Mapping[str, float] | None = None) -> object:
    """For a validator. `units` has what each unit multiplies the amount by. What is not text is left as it is."""
    if not isinstance(given, str):
        return given
    amount, unit = split_amount(given, example)
    if not unit:
        return float(amount)
    for known, factor in (units or {}).items():
        if known.lower() == unit.lower():
            return float(amount) * factor
    if units:
        raise ValueError(f"its unit must be one of {', '.join(units)}")
    raise ValueError(f"write a number with no unit, such as {example}")

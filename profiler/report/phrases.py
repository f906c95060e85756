"""Small pieces of English."""

from collections.abc import Sequence


def count_of(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 file" or "3 files"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {plural or noun + 's'}"


def listed(items: Sequence[str]) -> str:
    """Such as "W, M and D"."""
    if len(items) == 1:
        return items[0]
    return f"{', '.join(items[:-1])} and {items[-1]}"


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the other letters as they are."""
    return text[:1].upper() + text[1:]

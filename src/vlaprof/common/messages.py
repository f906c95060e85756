"""Text for people that names settings, so that each reader can be shown a setting as they typed it.

One setting is `--max-time` on the command line, `max_time` in Python, a job and a sweep, and "Time limit" on a form.
"""

from collections.abc import Callable, Iterable
from string import Formatter

from vlaprof.common.model import Model
from vlaprof.common.privacy import Quoted

Spelling = Callable[[str], str]
"""Turns a setting's key into what one kind of reader calls it."""


def as_flag(key: str) -> str:
    if key == "options":
        return "--option"
    return "--" + key.replace("_", "-")


def as_key(key: str) -> str:
    return f"`{key}`"


class SettingName(Model):
    setting: str
    """The setting's key, such as `max_time`."""


class Quotation(Model):
    quoted: str
    """What a policy or a server said."""


_Part = str | SettingName | Quotation


class Message(Model):
    """Pieces of text, and the settings that stand between them. `str()` spells the settings as flags."""

    parts: tuple[_Part, ...]

    def spelled(self, spelling: Spelling) -> str:
        return "".join(_spelled(part, spelling) for part in self.parts)

    def with_text(self, change: Callable[[str], str]) -> "Message":
        """A copy in which each piece of text has been changed, for instance to hide secrets."""
        return Message(parts=tuple(_changed(part, change) for part in self.parts))

    def __str__(self) -> str:
        return self.spelled(as_flag)


def _spelled(part: _Part, spelling: Spelling) -> str:
    if isinstance(part, SettingName):
        return spelling(part.setting)
    if isinstance(part, Quotation):
        return part.quoted
    return part


def _changed(part: _Part, change: Callable[[str], str]) -> _Part:
    if isinstance(part, SettingName):
        return part
    if isinstance(part, Quotation):
        return Quotation(quoted=change(Quoted(part.quoted)))
    return change(part)


def quotation(text: str) -> Message:
    """Marks another program's words, so that even a short secret is hidden in them, and not in ours around them."""
    return Message(parts=(Quotation(quoted=text),))


def setting_name(key: str) -> Message:
    return Message(parts=(SettingName(setting=key),))


def as_message(text: str | Message) -> Message:
    """A string is taken as it is. Nothing in it is read as a setting."""
    if isinstance(text, Message):
        return text
    return Message(parts=(text,))


def message(template: str, /, **values: object) -> Message:
    """Fills in a template as `str.format` does, except that `{--max-time}` names a setting.

    The template must be a literal and never an f-string, so that a user's text cannot be read as a part of it.
    """
    pieces: list[str | Message] = []
    for text, field, number_format, _ in Formatter().parse(template):
        pieces.append(text)
        if field is None:
            continue
        if field.startswith("--"):
            pieces.append(setting_name(_key_of(field)))
            continue
        value = values[field]
        pieces.append(value if isinstance(value, Message) else format(value, number_format or ""))
    return joined(pieces, separator="")


def joined(pieces: Iterable[str | Message], separator: str = " ") -> Message:
    parts: list[_Part] = []
    for number, piece in enumerate(pieces):
        if number > 0:
            _append(parts, separator)
        for part in as_message(piece).parts:
            _append(parts, part)
    return Message(parts=tuple(parts))


def _append(parts: list[_Part], part: _Part) -> None:
    """Neighbouring text is merged, so that whoever looks for a secret sees it beside its name."""
    if isinstance(part, str) and parts and isinstance(parts[-1], str):
        parts[-1] += part
    elif part:
        parts.append(part)


def _key_of(flag: str) -> str:
    if flag == "--option":
        return "options"
    return flag.removeprefix("--").replace("-", "_")

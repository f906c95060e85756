"""What is said about a setting besides its type, and what every table of settings shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ConfigDict, ValidationError, model_validator

from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message, Spelling, as_message, message
from vlaprof.common.model import AnyModel, Model
from vlaprof.common.validation import explain


@dataclass(frozen=True, kw_only=True)
class Setting:
    label: str
    """On the service's form."""
    help: str | Message
    metavar: str = "N"
    panel: str | None = None
    """The heading that `--help` lists it under."""
    commands: tuple[str, ...] = ("run", "attach")
    in_ab: Literal["each_side", "both_sides", "never"] = "each_side"
    """Whether each side of an `ab` may have its own value, both must have the same, or neither can have one."""
    for_jobs: bool = True
    """Whether a client of the service may set it."""
    changes_figures: bool = True
    """If not, a sweep keeps a cell's record when the setting changes."""

    def help_text(self, spelling: Spelling) -> str:
        return as_message(self.help).spelled(spelling)


class Settings(Model):
    """A value of None means the default."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        values = {key: value for key, value in given.items() if value is not None}
        # A job and a sweep file may write the options as their flag is written.
        if "option" in values:
            values["options"] = values.pop("option")
        return values


def settings_of(model: type[Settings]) -> dict[str, Setting]:
    settings = {}
    for key, field in model.model_fields.items():
        (settings[key],) = (each for each in field.metadata if isinstance(each, Setting))
    return settings


def read_settings(model: type[AnyModel], values: Mapping[str, Any]) -> AnyModel:
    try:
        return model.model_validate(dict(values))
    except ValidationError as error:
        raise InputError(_as_a_sentence(explain(error, model.model_fields, keys_are_settings=True))) from error


def _as_a_sentence(problems: Message) -> Message:
    first, *rest = problems.parts
    if isinstance(first, str):
        problems = Message(parts=(first[0].upper() + first[1:], *rest))
    if str(problems).endswith((".", "?")):
        return problems
    return message("{problems}.", problems=problems)

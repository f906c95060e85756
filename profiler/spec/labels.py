"""Settings as someone who fills in a form knows them."""

import re

from vlaprof.common.messages import as_flag
from vlaprof.profiler.spec.rules import RULE_SETTINGS
from vlaprof.profiler.spec.run import SETTINGS

ALL_SETTINGS = SETTINGS | RULE_SETTINGS


def as_label(key: str) -> str:
    """A record of another release may name a setting that this one lacks."""
    if key not in ALL_SETTINGS:
        return as_flag(key)
    return f"“{ALL_SETTINGS[key].label}”"


def respell(message: object, spelling: str) -> str:
    keys = {as_flag(key): key for key in ALL_SETTINGS}

    def spelled(match: re.Match[str]) -> str:
        if (key := keys.get(match[0])) is None:
            return match[0]
        return f"`{key}`" if spelling == "key" else as_label(key)

    text, mark, command = str(message).partition("run: ")
    return re.sub(r"(?<![\w-])--[a-z][a-z0-9-]*", spelled, text) + mark + command

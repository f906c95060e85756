"""Settings as someone who fills in a form knows them."""

from vlaprof.common.messages import as_flag, message
from vlaprof.profiler.spec.rules import RULE_SETTINGS
from vlaprof.profiler.spec.run import SETTINGS
from vlaprof.profiler.spec.search import SEARCH_SETTINGS
from vlaprof.profiler.spec.setting import Setting

_OPTIMIZE = Setting(
    label="Optimize",
    help=message(
        "Search for the fastest settings whose actions stay within {--max-action-error}. It ends within {--max-time}, "
        "or else 15 minutes."
    ),
    commands=(),
)
"""A job and the form have this in place of the command's name."""
ALL_SETTINGS = SETTINGS | RULE_SETTINGS | SEARCH_SETTINGS | {"optimize": _OPTIMIZE}


def as_label(key: str) -> str:
    """A setting that the form lacks goes by its flag. A record of another release may even name an unknown one."""
    if key not in ALL_SETTINGS or not ALL_SETTINGS[key].for_jobs:
        return as_flag(key)
    return f"“{ALL_SETTINGS[key].label}”"

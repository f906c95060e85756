"""Settings as someone who fills in a form knows them."""

from vlaprof.common.messages import as_flag
from vlaprof.profiler.spec.rules import RULE_SETTINGS
from vlaprof.profiler.spec.run import SETTINGS
from vlaprof.profiler.spec.search import SEARCH_SETTINGS

ALL_SETTINGS = SETTINGS | RULE_SETTINGS | SEARCH_SETTINGS


def as_label(key: str) -> str:
    """A record of another release may name a setting that this one lacks."""
    if key not in ALL_SETTINGS:
        return as_flag(key)
    return f"“{ALL_SETTINGS[key].label}”"

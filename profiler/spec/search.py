"""The settings that only `optimize` has."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message, setting_name
from vlaprof.profiler.spec.rules import LEAST_ACTION_SAMPLES, RULE_SETTINGS, Rules, read_rules
from vlaprof.profiler.spec.run import Spec, read_spec
from vlaprof.profiler.spec.setting import Setting, Settings, read_settings, settings_of
from vlaprof.profiler.spec.values import Count

NOT_FOR_OPTIMIZE = (
    "settings", "speedups", "robots", "breakdown", "prometheus_file", "tolerance", "memory_tolerance", "stat", "vary",
)  # fmt: skip


def _as_numbers(given: Any) -> Any:
    """Takes a number, a list, or numbers with commas between them."""
    if isinstance(given, str):
        return given.replace(",", " ").split()
    if isinstance(given, list | tuple):
        return [number for item in given for number in _as_numbers(item)]
    return [given]


class Search(Settings):
    """What `optimize` may change besides the speed-ups and the threads."""

    try_steps: Annotated[
        list[Count],
        BeforeValidator(_as_numbers),
        Field(max_length=16),
        Setting(
            label="Steps to try",
            help="Also try these numbers of denoising or flow steps, such as 2,4.",
            metavar="A,B",
            commands=("optimize",),
        ),
    ] = []


SEARCH_SETTINGS = settings_of(Search)


def read_search(values: Mapping[str, Any]) -> tuple[Spec, Rules, Search]:
    for key in NOT_FOR_OPTIMIZE:
        if values.get(key):
            raise InputError(
                message(
                    "The search for faster settings cannot take {setting}. Leave it out.", setting=setting_name(key)
                )
            )
    rules = read_rules({key: value for key, value in values.items() if key in RULE_SETTINGS})
    search = read_settings(Search, {key: value for key, value in values.items() if key in SEARCH_SETTINGS})
    spec = read_spec({key: value for key, value in values.items() if key not in RULE_SETTINGS | SEARCH_SETTINGS})
    if spec.policy is None:
        raise InputError("Only a policy that vlaprof starts itself can be made faster, so name one in place of a URL.")
    action_samples = spec.action_samples or LEAST_ACTION_SAMPLES
    if action_samples < LEAST_ACTION_SAMPLES:
        raise InputError(
            message("{--action-samples} must be at least {least} for any trial to pass.", least=LEAST_ACTION_SAMPLES)
        )
    return spec.changed(action_samples=action_samples), rules, search

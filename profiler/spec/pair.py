"""The settings of an `ab`: those that both sides share, and each side's own."""

import difflib
from collections.abc import Mapping
from typing import Any

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message, setting_name
from vlaprof.profiler.spec.rules import RULE_SETTINGS, Rules, read_rules, with_action_samples_for
from vlaprof.profiler.spec.run import SETTINGS, Spec, checked_settings_file, read_spec

OPTION_PREFIX = "options."


def read_pair(values: Mapping[str, Any], old: Mapping[str, Any], new: Mapping[str, Any]) -> tuple[Spec, Spec, Rules]:
    """`values` holds what both sides share, and the rules. A side's own key may be `options.NAME`."""
    rules = read_rules({key: value for key, value in values.items() if key in RULE_SETTINGS})
    shared = {key: value for key, value in values.items() if key not in RULE_SETTINGS}
    # First without either side's own settings, so that a mistake in a shared one is not blamed on a side.
    _read_side(shared, {"policy": old["policy"]} if "policy" in old else {})
    old_spec = with_action_samples_for(_read_labelled_side("OLD", shared, old), rules.max_action_error)
    new_spec = with_action_samples_for(_read_labelled_side("NEW", shared, new), rules.max_action_error)
    states_its_own_step = any(key.replace("-", "_") == "training_step" for key in (*old, *new))
    has_other_weights = _weights_of(old_spec) != _weights_of(new_spec)
    if has_other_weights and shared.get("training_step") is not None and not states_its_own_step:
        raise InputError(message("OLD and NEW have different weights, so give each its own {--training-step}."))
    return old_spec, new_spec, rules


def _weights_of(spec: Spec) -> list[str | None]:
    return [*spec.checkpoint] or [spec.policy]


def _read_labelled_side(label: str, shared: Mapping[str, Any], own: Mapping[str, Any]) -> Spec:
    try:
        return _read_side(shared, own)
    except InputError as error:
        raise InputError(message("In {label}'s own settings: {cause}", label=label, cause=error.message)) from error


def _read_side(shared: Mapping[str, Any], own: Mapping[str, Any]) -> Spec:
    own_settings = {}
    single_options = {}
    for key, value in own.items():
        if key.startswith(OPTION_PREFIX):
            single_options[key.removeprefix(OPTION_PREFIX)] = value
        else:
            own_settings[key.replace("-", "_")] = value
    own_keys = list(own_settings)
    if own_settings.get("settings"):
        own_keys += checked_settings_file(str(own_settings["settings"])).values
    for key in own_keys:
        _require_a_setting_of_one_side(key)
    options = _options_in(shared) | _options_in(own_settings) | single_options
    settings = {key: value for key, value in {**shared, **own_settings}.items() if key != "option"}
    spec = read_spec({**settings, "options": options})
    for key in spec.given():
        if SETTINGS[key].in_ab == "never":
            raise InputError(
                message(
                    "A comparison of two policies cannot take {setting}. Measure each policy on its own for that.",
                    setting=setting_name(key),
                )
            )
    return spec


def _require_a_setting_of_one_side(key: str) -> None:
    if key in SETTINGS:
        if SETTINGS[key].in_ab == "both_sides":
            raise InputError(
                message(
                    "Both sides must have the same {setting}, so give it once, for both.", setting=setting_name(key)
                )
            )
    # A misspelt setting is left to the spec, which suggests the right one.
    elif not difflib.get_close_matches(key, SETTINGS, cutoff=0.8):
        raise InputError(f"There is no setting '{key}'. For an option of the policy's own, write options.{key}.")


def _options_in(settings: Mapping[str, Any]) -> dict[str, str]:
    given = {key: settings.get(key) for key in ("options", "option")}
    return read_spec({"policy": "demo", **given}).options

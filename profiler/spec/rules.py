"""The settings of a comparison."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from vlaprof.profiler.spec.run import Spec
from vlaprof.profiler.spec.setting import Setting, Settings, read_settings, settings_of
from vlaprof.profiler.spec.values import Text, as_list, as_percent

LEAST_ACTION_SAMPLES = 32
"""Actions that were compared on fewer observations never pass a limit."""
_COMPARING = ("compare", "ab")
_JUDGING = "The verdict"
_UNIT_BYTES = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "kB": 10**3, "MB": 10**6, "GB": 10**9}
_AMOUNT_AND_UNIT = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+) *(%|[A-Za-z]+)")
_USUAL_MEMORY_TOLERANCES = ("5%", "128MiB")
"""The larger applies."""


def _as_memory_tolerance(given: Any) -> str:
    text = str(given).strip()
    if text == "0":
        return "0%"
    units = {unit.lower(): unit for unit in ("%", *_UNIT_BYTES)}
    match = _AMOUNT_AND_UNIT.fullmatch(text)
    if match is None or match[2].lower() not in units:
        raise ValueError("write a percentage or a size, such as 10% or 256MiB")
    return match[1] + units[match[2].lower()]


def _as_bytes(tolerance: str, old_bytes: float) -> float:
    match = _AMOUNT_AND_UNIT.fullmatch(tolerance)
    assert match
    if match[2] == "%":
        return old_bytes * float(match[1]) / 100
    return float(match[1]) * _UNIT_BYTES[match[2]]


class Rules(Settings):
    """How two records are compared."""

    tolerance: Annotated[
        float,
        Field(ge=0, le=1000),
        BeforeValidator(as_percent, json_schema_input_type=float | str),
        PlainSerializer(lambda percent: f"{percent:g}%", return_type=str),
        Setting(
            label="Tolerance",
            help="How much slower NEW may be, in percent.",
            metavar="PERCENT",
            panel=_JUDGING,
            commands=_COMPARING,
        ),
    ] = 5
    memory_tolerance: Annotated[
        Annotated[str, BeforeValidator(_as_memory_tolerance)] | None,
        Setting(
            label="Memory tolerance",
            help="How much NEW's M may grow, such as 10% or 256MiB. By default, the larger of 5% and 128MiB.",
            metavar="SIZE",
            panel=_JUDGING,
            commands=_COMPARING,
        ),
    ] = None
    stat: Annotated[
        Literal["p95", "p50"],
        Setting(
            label="Statistic",
            help="What decides: p95, or p50 for the steadier median.",
            metavar="p95|p50",
            panel=_JUDGING,
            commands=_COMPARING,
        ),
    ] = "p95"
    max_action_error: Annotated[
        Annotated[float, Field(ge=0)] | None,
        Setting(
            label="Action error",
            help="Fail if the RMSE between the two's actions is above this.",
            metavar="X",
            panel=_JUDGING,
            commands=_COMPARING,
        ),
    ] = None
    vary: Annotated[
        list[Text],
        BeforeValidator(as_list),
        Setting(
            label="Compare across",
            help="Compare anyway, across this difference, such as steps.",
            metavar="KEY",
            panel=_JUDGING,
            commands=_COMPARING,
        ),
    ] = []

    def memory_allowance_bytes(self, old_bytes: float) -> float:
        """How much M may grow from this."""
        if self.memory_tolerance:
            return _as_bytes(self.memory_tolerance, old_bytes)
        return max(_as_bytes(tolerance, old_bytes) for tolerance in _USUAL_MEMORY_TOLERANCES)


RULE_SETTINGS = settings_of(Rules)


def read_rules(values: Mapping[str, Any]) -> Rules:
    return read_settings(Rules, values)


def with_action_samples_for(spec: Spec, max_action_error: float | None) -> Spec:
    """Enough of them for the limit, if there is one and the user gave no number."""
    if max_action_error is None or spec.action_samples:
        return spec
    return spec.changed(action_samples=LEAST_ACTION_SAMPLES)

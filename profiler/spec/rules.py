"""The settings of a comparison."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from vlaprof.profiler.spec.run import Spec
from vlaprof.profiler.spec.setting import Setting, Settings, read_settings, settings_of
from vlaprof.profiler.spec.typed_numbers import UNIT_BYTES, read_number, split_amount
from vlaprof.profiler.spec.values import Text, as_list, as_percent

LEAST_ACTION_SAMPLES = 32
"""Actions that were compared on fewer observations never pass a limit."""
_COMPARING = ("compare", "ab")
_JUDGING = "The verdict"
_MOST_TOLERANCE_PERCENT = 1000
_MEMORY_EXAMPLE = "10% or 256MiB"
_USUAL_MEMORY_TOLERANCES = ("5%", "128MiB")
"""The larger applies."""


def _as_tolerance(given: Any) -> float:
    amount, unit = split_amount(str(given), "5% or 2.5%")
    if unit not in ("", "%"):
        raise ValueError("write a percentage, such as 5% or 2.5%")
    if not 0 <= float(amount) <= _MOST_TOLERANCE_PERCENT:
        raise ValueError(f"it must be from 0% to {_MOST_TOLERANCE_PERCENT}%")
    return as_percent(amount + unit)


def _as_memory_tolerance(given: Any) -> str:
    amount, unit = split_amount(str(given), _MEMORY_EXAMPLE)
    if float(amount) == 0 and not unit:
        return "0%"
    units = {known.lower(): known for known in ("%", *UNIT_BYTES)}
    if unit.lower() not in units or not 0 <= float(amount) < 1e12:
        raise ValueError(f"write a percentage or a size, such as {_MEMORY_EXAMPLE}")
    return amount + units[unit.lower()]


def _as_bytes(tolerance: str, old_bytes: float) -> float:
    amount, unit = split_amount(tolerance, _MEMORY_EXAMPLE)
    if unit == "%":
        return old_bytes * float(amount) / 100
    return float(amount) * UNIT_BYTES[unit]


class Rules(Settings):
    """How two records are compared."""

    tolerance: Annotated[
        float,
        Field(ge=0, le=_MOST_TOLERANCE_PERCENT),
        BeforeValidator(_as_tolerance, json_schema_input_type=float | str),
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
        Annotated[float, Field(ge=0), BeforeValidator(lambda given: read_number(given, "0.02"))] | None,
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

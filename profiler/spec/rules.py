"""The settings of a comparison."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from vlaprof.profiler.spec.setting import Setting, Settings, read_settings, settings_of
from vlaprof.profiler.spec.values import Text, as_list, as_percent

_COMPARING = ("compare", "ab")
_JUDGING = "The verdict"


class Rules(Settings):
    """How two records are compared."""

    tolerance: Annotated[
        float,
        Field(ge=0, le=1000),
        BeforeValidator(as_percent, json_schema_input_type=float | str),
        PlainSerializer(lambda percent: f"{percent:g}%", return_type=str),
        Setting(
            label="Tolerance",
            help="How much worse NEW may be, in percent.",
            metavar="PERCENT",
            panel=_JUDGING,
            commands=_COMPARING,
        ),
    ] = 5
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


RULE_SETTINGS = settings_of(Rules)


def read_rules(values: Mapping[str, Any]) -> Rules:
    return read_settings(Rules, values)

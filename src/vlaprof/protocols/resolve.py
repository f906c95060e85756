"""Settles the protocol between what the user asked for and what the policy reports."""

from typing import Any, Literal

from pydantic import ValidationError

from vlaprof.protocols.control import Description
from vlaprof.protocols.errors import PolicyError
from vlaprof.protocols.model import Model, explain
from vlaprof.protocols.protocol import Protocol, describe_cameras

Source = Literal["reported", "declared", "default", "unstated"]
SETTINGS = ("precision", "integration_steps", "prediction_horizon", "execution_horizon")
INPUTS = ("cameras", "state_dim")


class Resolved(Model):
    protocol: Protocol
    sources: dict[str, Source]


def resolve(asked: Protocol, description: Description, default_inputs: Protocol) -> Resolved:
    values: dict[str, Any] = {}
    sources: dict[str, Source] = {}
    for key in (*INPUTS, *SETTINGS):
        wanted, reported = getattr(asked, key), getattr(description, key)
        if wanted is not None and reported is not None and wanted != reported:
            raise PolicyError(
                f"A setting was not applied: {key} was to be {_show(wanted)}, and the policy reports "
                f"{_show(reported)}. Leave it out to measure the policy as it is."
            )
        if reported is not None:
            values[key], sources[key] = reported, "reported"
        elif wanted is not None:
            sources[key] = "declared"
        elif key in INPUTS:
            values[key], sources[key] = getattr(default_inputs, key), "default"
        else:
            sources[key] = "unstated"
    try:
        return Resolved(protocol=asked.with_values(**values), sources=sources)
    except ValidationError as error:
        raise PolicyError(f"What the policy reports does not fit the protocol: {explain(error)}.") from error


def with_reply_length(resolved: Resolved, action_count: int) -> Resolved:
    """Holds the horizons against a reply, which may have either one's number of actions."""
    predicted, executed = resolved.protocol.prediction_horizon, resolved.protocol.execution_horizon
    if action_count == predicted or (predicted is None and action_count > (executed or 0)):
        key = "prediction_horizon"
    elif action_count == executed or (
        executed is None and resolved.sources["prediction_horizon"] == "reported" and action_count < (predicted or 0)
    ):
        key = "execution_horizon"
    else:
        raise PolicyError(
            f"A setting was not applied: a reply holds {action_count} action(s), and the policy or protocol has "
            f"prediction_horizon {predicted or 'unstated'} and execution_horizon {executed or 'unstated'}. "
            "Set one of them to the number that the policy returns."
        )
    protocol = resolved.protocol.with_values(**{key: action_count})
    return Resolved(protocol=protocol, sources={**resolved.sources, key: "reported"})


def _show(value: object) -> str:
    return describe_cameras(value) if isinstance(value, dict) else str(value)

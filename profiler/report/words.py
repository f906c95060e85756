"""A record in words, for the terminal, Markdown and HTML alike. Text that can name a setting is a Message."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vlaprof.common.messages import Message, message
from vlaprof.profiler.record.analysis import RULES_VERSION
from vlaprof.profiler.record.cadence import keeps_up
from vlaprof.profiler.record.figures import number
from vlaprof.profiler.record.readings import SensorReading
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import CheckStatus
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.report.budget_words import describe_limit, describe_value
from vlaprof.profiler.report.cadence_words import describe_cadence, describe_pacing
from vlaprof.profiler.report.phrases import count_of, listed
from vlaprof.profiler.report.rule_changes import judged_otherwise_today, withheld_today
from vlaprof.profiler.report.workload_words import describe_replay, describe_robots
from vlaprof.protocols.protocol import Protocol


class Verdict(NamedTuple):
    status: CheckStatus
    text: str


class ShownFinding(NamedTuple):
    status: CheckStatus
    text: str | Message


def device(record: Record) -> str:
    if record.device.kind == "unknown":
        return record.device.model
    return f"{record.device.model} ({record.device.kind})"


def workload(record: Record) -> str:
    if not record.workload.sources:
        return "ended before the first request"
    return ", ".join([*_describe_inputs(record), *_describe_policy_settings(record), *_describe_sending(record)])


def _describe_inputs(record: Record) -> Iterator[str]:
    protocol = record.protocol
    yield _describe_cameras(protocol)
    if protocol.state:
        yield f"state {protocol.state_dim} in {len(protocol.state)} parts"
    else:
        yield f"state {protocol.state_dim}"
    for name, array in (protocol.arrays or {}).items():
        yield f"{name} {'×'.join(map(str, array.shape))}"
    if protocol.history is not None:
        yield _marked_if_declared(f"a history of {protocol.history}", "history", record)
    if protocol.episodes:
        yield f"episodes of {Path(protocol.episodes).name}"


def _describe_cameras(protocol: Protocol) -> str:
    if not protocol.cameras:
        return "no camera"
    size_counts = Counter(str(size) for size in protocol.cameras.values())
    return " + ".join(f"{count} × {size}" for size, count in size_counts.items())


def _describe_policy_settings(record: Record) -> Iterator[str]:
    protocol = record.protocol
    if protocol.precision is not None:
        yield _marked_if_declared(protocol.precision, "precision", record)
    if record.workload.speedups:
        yield f"sped up by {' + '.join(record.workload.speedups)}"
    if record.workload.threads:
        yield count_of(record.workload.threads, "thread")
    if protocol.integration_steps is not None:
        yield _marked_if_declared(count_of(protocol.integration_steps, "step"), "integration_steps", record)
    if protocol.prediction_horizon is not None:
        yield _marked_if_declared(f"predicts {protocol.prediction_horizon}", "prediction_horizon", record)
    if protocol.execution_horizon is not None:
        yield _marked_if_declared(f"executes {protocol.execution_horizon}", "execution_horizon", record)


def _marked_if_declared(text: str, protocol_key: str, record: Record) -> str:
    if record.workload.sources.get(protocol_key) == "declared":
        return f"{text} (declared)"
    return text


def _describe_sending(record: Record) -> Iterator[str]:
    sent = record.workload
    if record.policy.kind == "server":
        yield f"{sent.api} API"
    if sent.reset == "every_request":
        yield "reset before every request"
    if sent.rate_hz:
        yield f"sent at {sent.rate_hz:g} Hz"
    if sent.robots > 1:
        yield f"{sent.robots} robots"
    if sent.link:
        yield f"link {sent.link}"
    if sent.shared_gpu:
        yield "shared GPU"


def what_was_verified(record: Record) -> str:
    if record.rules_version == RULES_VERSION:
        return "The record is consistent: its id matches, and its figures follow from its raw readings."
    return (
        "The record is consistent: its id matches, and W, M, L95, D and the budgets' verdicts follow from its raw "
        f"readings. It was written under rules version {record.rules_version}, so the rest was not rechecked."
    )


def verdict(record: Record) -> Verdict:
    status_counts = Counter(check.status for check in record.checks)
    if record.status == "incomplete":
        return Verdict("fail", "The run did not finish")
    if status_counts["fail"]:
        return Verdict("fail", "A check failed")
    if not all(budget.met for budget in record.budgets):
        return Verdict("fail", "A budget is not met")
    withholdings = withheld_today(record)
    if withholdings:
        # The findings name them all. A budget that rests on one of them is in doubt too, so it is not mentioned.
        return Verdict("warn", f"Measured, but today's rules withhold {withholdings[0].names()[0]}")
    if judged_otherwise_today(record):
        return Verdict("warn", "Measured under rules that differ from today's")
    outcome = "Within budget" if record.budgets else "Measured"
    verdicts = keeps_up(record, record.summary)
    if verdicts and verdicts.neither:
        return Verdict("warn", f"{outcome}, but it does not keep up at {verdicts.control_hz:g} Hz")
    if status_counts["warn"]:
        return Verdict("warn", f"{outcome}, with {count_of(status_counts['warn'], 'warning')}")
    return Verdict("pass", f"{outcome}, and every check passed")


def findings(record: Record, with_fault: bool = True) -> Iterator[ShownFinding]:
    """What today's rules withhold or judge otherwise, every budget, and every check that did not pass."""
    for withholding in withheld_today(record):
        warning = message(
            "Do not rely on {names}, which today's rules withhold. {why}",
            names=listed(withholding.names()),
            why=withholding.reason.message(),
        )
        yield ShownFinding("warn", warning)
    for sentence in judged_otherwise_today(record):
        yield ShownFinding("warn", f"Today's rules differ from the record's. {sentence}")
    for budget in record.budgets:
        text = f"budget {describe_limit(budget)}: {describe_value(budget, record.summary)}."
        yield ShownFinding("pass" if budget.met else "fail", text)
    failures = [check for check in record.checks if check.status == "fail"]
    warnings = [check for check in record.checks if check.status == "warn"]
    for check in [*failures, *warnings]:
        if with_fault or check.name != "finished":
            yield ShownFinding(check.status, message("{name}: {why}", name=check.name, why=check.message()))


def remarks(record: Record) -> list[str]:
    return [
        *describe_robots(record),
        *describe_pacing(record),
        *describe_cadence(record),
        *describe_replay(record),
        *_describe_sensors(record),
    ]


def _describe_sensors(record: Record) -> Iterator[str]:
    readings: list[SensorReading] = []
    for launch in record.samples.launches:
        if launch.surroundings:
            readings += launch.surroundings.sensors
    values_by_unit: dict[str, Sequence[float | None]] = {
        "MHz": [reading.sm_clock_mhz for reading in readings],
        "°C": [reading.temperature_c for reading in readings],
        "W": [reading.power_w for reading in readings],
    }
    parts = []
    for unit, values in values_by_unit.items():
        known = [value for value in values if value is not None]
        if known:
            parts.append(f"{percentile(known, 50):,.0f} {unit}")
    if record.summary.energy_j_per_request:
        parts.append(f"{number(record.summary.energy_j_per_request)} J a request")
    if parts:
        yield f"GPU, typically: {', '.join(parts)}."

"""A record in words, for the terminal and for HTML alike."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from vlaprof.profiler.record.budgets import budgeted_value
from vlaprof.profiler.record.figures import HEADLINES, L95, D, M, W, number, span
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Budget, CheckStatus
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.report.cadence_words import describe_cadence, describe_pacing
from vlaprof.profiler.report.workload_words import describe_replay, describe_robots

_METHODS = {
    "resident_peak": "peak resident memory",
    "process_tree": "resident memory of its processes",
    "nvml_process": "NVML, by process",
    "nvml_inferred_process": "NVML, by inferred process",
    "nvml_device_difference": "NVML, by device difference",
    "nvmap_growth": "growth of NvMapMemUsed",
}


class ShownFigure(NamedTuple):
    symbol: str
    title: str
    value: str
    note: str
    meaning: str


def device(record: Record) -> str:
    return record.device.model + ("" if record.device.kind == "unknown" else f" ({record.device.kind})")


def checkpoint_of(record: Record) -> str | None:
    """The folder of its main weights, or their file where there is only one."""
    paths = [file.path for file in record.weights.files if file.main]
    with suppress(ValueError):
        return os.path.commonpath(paths)
    return None


def labels(records: Sequence[Record]) -> list[str]:
    """Their names, with the checkpoint or the options where those alone tell two apart."""
    names = Counter(record.name for record in records)
    paths = [(checkpoint_of(record) or "").split("/") for record in records]
    shared_parts = set.intersection(*map(set, paths))
    shared_options = set.intersection(*(set(record.policy.options.items()) for record in records))
    own = [
        ["/".join(part for part in path if part not in shared_parts)[-60:]]
        + [f"{key}={value}" for key, value in record.policy.options.items() if (key, value) not in shared_options]
        for record, path in zip(records, paths, strict=True)
    ]
    return [
        " ".join(filter(None, [record.name, *extra * (names[record.name] > 1)]))
        for record, extra in zip(records, own, strict=True)
    ]


def workload(record: Record) -> str:
    protocol, sources = record.protocol, record.workload.sources
    if not sources:
        return "ended before the first request"

    def stated(key: str, text: str) -> list[str]:
        mark = {"declared": " (declared)"}.get(sources.get(key, ""), "")
        return [] if getattr(protocol, key) is None else [text + mark]

    sizes = Counter(map(str, (protocol.cameras or {}).values()))
    parts = [
        " + ".join(f"{count} × {size}" for size, count in sizes.items()) or "no camera",
        f"state {protocol.state_dim}" + f" in {len(protocol.state or {})} parts" * bool(protocol.state),
        *(f"{name} {'×'.join(map(str, each.shape))}" for name, each in (protocol.arrays or {}).items()),
        *stated("history", f"a history of {protocol.history}"),
        *([f"episodes of {Path(protocol.episodes).name}"] if protocol.episodes else []),
        *stated("precision", str(protocol.precision)),
        *stated("integration_steps", f"{protocol.integration_steps} step{'s' * (protocol.integration_steps != 1)}"),
        *stated("prediction_horizon", f"predicts {protocol.prediction_horizon}"),
        *stated("execution_horizon", f"executes {protocol.execution_horizon}"),
        *([f"{record.workload.api} API"] if record.policy.kind == "server" else []),
        *(["reset before every request"] if record.workload.reset == "every_request" else []),
        *([f"sent at {record.workload.rate_hz:g} Hz"] if record.workload.rate_hz else []),
        *([f"{record.workload.robots} robots"] if record.workload.robots > 1 else []),
        *([f"link {record.workload.link}"] if record.workload.link else []),
        *(["shared GPU"] if record.workload.shared_gpu else []),
    ]
    return ", ".join(parts)


def verdict(record: Record) -> tuple[CheckStatus, str]:
    statuses = Counter(check.status for check in record.checks)
    if record.status == "incomplete":
        return "fail", "The run did not finish"
    if statuses["fail"]:
        return "fail", "A check failed"
    if not all(budget.met for budget in record.budgets):
        return "fail", "A budget is not met"
    outcome = "Within budget" if record.budgets else "Measured"
    if warnings := statuses["warn"]:
        return "warn", f"{outcome}, with {warnings} warning{'s' * (warnings > 1)}"
    return "pass", f"{outcome}, and every check passed"


def findings(record: Record, with_fault: bool = True) -> Iterator[tuple[CheckStatus, str]]:
    """Every check that did not pass, and every budget."""
    for budget in record.budgets:
        yield "pass" if budget.met else "fail", describe_budget(budget, record)
    for check in sorted(record.checks, key=lambda each: each.status != "fail"):
        if check.status in ("warn", "fail") and (with_fault or check.name != "finished"):
            yield check.status, f"{check.name}: {check.detail}"


def figures(record: Record) -> Iterator[ShownFigure]:
    failures = {check.detail: check.name for check in record.checks if check.status == "fail"}
    notes = {W: _weights_note, M: _memory_note, L95: _latency_note, D: _score_note}
    for headline in HEADLINES.values():
        value, reason = headline.value(record.summary), record.summary.missing.get(headline.key, "")
        absence = f"Withheld: see {failures[reason]}." if reason in failures else reason
        yield ShownFigure(
            headline.symbol, headline.title, headline.text(value), absence or notes[headline](record), headline.meaning
        )


def stages(record: Record) -> list[list[str]]:
    """A table with its heading, or nothing where L95 is absent."""
    samples = record.samples
    if record.summary.latency_p95_ms is None:
        return []
    rows = [["ms", "p50", "p95", "max", *(["CUDA p50", "CUDA p95"] if samples.cuda_stage_ms else [])]]
    for stage, series in [("round trip", samples.request_ms), *samples.stage_ms.items()]:
        cells = [percentile(series, percent) for percent in (50, 95, 100)]
        if stage in samples.cuda_stage_ms:
            cells += [percentile(samples.cuda_stage_ms[stage], percent) for percent in (50, 95)]
        rows.append([stage if len(rows) == 1 else f"  {stage}", *(f"{cell:,.2f}" for cell in cells)])
    if (first_ms := samples.launches[0].first_request_ms) is not None:
        rows.append(["first request", "", "", f"{first_ms:,.2f}"])
    return rows


def remarks(record: Record) -> list[str]:
    describers = (describe_robots, describe_pacing, describe_cadence, describe_replay, _describe_sensors)
    return [remark for describe in describers for remark in describe(record)]


def _weights_note(record: Record) -> str:
    summary, files, skipped = record.summary, len(record.weights.files), len(record.weights.skipped)
    basis = "that the server was seen to load" if record.weights.basis == "observed" else "as declared"
    note = f"{files} file{'s' * (files != 1)} {basis}" + (f", {skipped} skipped" if skipped else "")
    if summary.main_weights_gb not in (None, summary.weights_gb):
        note += f"; the main artifact is {number(summary.main_weights_gb or 0)} GB"
    return note


def _memory_note(record: Record) -> str:
    summary = record.summary
    note = _METHODS[summary.memory_method or ""] + (", unified memory" if record.device.unified_memory else "")
    load_peak = "–" if summary.load_peak_gib is None else f"{number(summary.load_peak_gib)} GiB"
    return f"{note}{', cache held' if summary.memory_basis == 'held' else ''}; load peak {load_peak}"


def _latency_note(record: Record) -> str:
    summary, launches = record.summary, len(record.samples.launches)
    count, interval = summary.timed_requests, span(summary.latency_p95_interval_ms)
    requests = f"{count} request{'s' * (count > 1)}"
    if advice := summary.missing.get("latency_p95_interval_ms"):
        return f"from {requests}. {advice}"
    if launches > 1:
        return f"95% interval {interval}; {requests} in {launches} launches"
    return f"95% interval {interval}, for this launch only; {requests}"


def _score_note(record: Record) -> str:
    parts = [
        f"{record.scoring.anchors(figure).weight:g} × {score:.1f} ({HEADLINES[figure].symbol})"
        for figure, score in record.summary.d_parts.items()
    ]
    low, high = ("–" if end is None else f"{end:.1f}" for end in record.summary.d_interval)
    return " + ".join(parts) + ("" if low == high else f"; interval {low} to {high}")


def _describe_sensors(record: Record) -> Iterator[str]:
    readings = [
        each for launch in record.samples.launches if launch.surroundings for each in launch.surroundings.sensors
    ]
    parts = [
        f"{percentile(values, 50):,.0f} {unit}"
        for key, unit in (("sm_clock_mhz", "MHz"), ("temperature_c", "°C"), ("power_w", "W"))
        if (values := [value for reading in readings if (value := getattr(reading, key)) is not None])
    ]
    if energy_j := record.summary.energy_j_per_request:
        parts.append(f"{number(energy_j)} J a request")
    if parts:
        yield f"GPU, typically: {', '.join(parts)}."


def describe_budget(budget: Budget, record: Record) -> str:
    headline = next(each for each in HEADLINES.values() if each.budget == budget.name)
    symbol, relation, unit = headline.symbol, "≥" if headline is D else "≤", f" {headline.unit}".rstrip()
    value = budgeted_value(budget.name, record.summary)
    summary = record.summary
    if value is not None and symbol == "M" and value != summary.peak_memory_gib:
        found = f"loading needs {value:.5g}{unit}, which must fit too, and M is {summary.peak_memory_gib:.5g}{unit}"
    elif value is not None:
        unseen = symbol == "M" and summary.load_peak_gib is None
        found = f"it is {value:.5g}{unit}" + ", without loading, which was not seen" * unseen
    else:
        found = "it rests on too few requests" if symbol == "L95" and record.summary.latency_p95_ms else "it is absent"
    return f"budget {symbol} {relation} {budget.limit:g}{unit}: {found}."

"""A record on one screen."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from vlaprof.profiler.cli.cadence import describe_cadence, describe_pacing
from vlaprof.profiler.cli.numbers import number, span
from vlaprof.profiler.cli.terminal import plain
from vlaprof.profiler.record.budgets import budgeted_value
from vlaprof.profiler.record.schema import Budget, Record
from vlaprof.profiler.record.scoring import SYMBOLS
from vlaprof.profiler.record.statistics import percentile

_STYLES = {"warn": "yellow", "fail": "red", "pass": "green"}
_METHODS = {
    "resident_peak": "peak resident memory",
    "process_tree": "resident memory of its processes",
    "nvml_process": "NVML, by process",
    "nvml_inferred_process": "NVML, by inferred process",
    "nvml_device_difference": "NVML, by device difference",
    "nvmap_growth": "growth of NvMapMemUsed",
}
_BUDGETS = {"max_p95_ms": ("L95", "≤", " ms"), "max_memory_gib": ("M", "≤", " GiB"), "min_d": ("D", "≥", "")}


def render(record: Record, with_fault: bool = True) -> RenderableType:
    kind = "" if record.device.kind == "unknown" else f" ({record.device.kind})"
    title = plain(record.name, "bold") + plain(f" on {record.device.model}{kind}", "not bold")
    blocks = [_figures(record), _stages(record), _remarks(record), _verdicts(record, with_fault)]
    spaced = [part for block in blocks if block.row_count for part in (Text(), block)]
    return Group(title, *(plain(line) for line in _workload(record)), *spaced)


def _workload(record: Record) -> Iterator[str]:
    protocol, sources = record.protocol, record.workload.sources
    if not sources:
        return

    def stated(key: str, text: str) -> list[str]:
        mark = {"declared": " (declared)", "default": " (default)"}.get(sources[key], "")
        return [] if getattr(protocol, key) is None else [text + mark]

    sizes = Counter(f"{camera.height}×{camera.width}" for camera in (protocol.cameras or {}).values())
    parts = [
        " + ".join(f"{count} × {size}" for size, count in sizes.items()) or "no camera",
        f"state {protocol.state_dim}",
        *stated("precision", str(protocol.precision)),
        *stated("integration_steps", f"{protocol.integration_steps} steps"),
        *stated("prediction_horizon", f"predicts {protocol.prediction_horizon}"),
        *stated("execution_horizon", f"executes {protocol.execution_horizon}"),
        *([f"{record.workload.api} API"] if record.policy.kind == "server" else []),
        *(["reset before every request"] if record.workload.reset == "every_request" else []),
        *([f"sent at {record.workload.rate_hz:g} Hz"] if record.workload.rate_hz else []),
        *(["shared GPU"] if record.workload.shared_gpu else []),
    ]
    yield ", ".join(parts)


def _figures(record: Record) -> Table:
    summary, table = record.summary, Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(justify="right", style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    rows = (
        ("W", "weights_gb", " GB", _weights_note),
        ("M", "peak_memory_gib", " GiB", _memory_note),
        ("L95", "latency_p95_ms", " ms", _latency_note),
        ("D", "d_score", "", _score_note),
    )
    failures = {check.detail: check.name for check in record.checks if check.status == "fail"}
    for symbol, key, unit, note in rows:
        if (value := getattr(summary, key)) is not None:
            table.add_row(symbol, f"{value:.1f}" if key == "d_score" else number(value) + unit, plain(note(record)))
        else:
            reason = summary.missing[key]
            table.add_row(symbol, "–", plain(f"Withheld: see {failures[reason]}." if reason in failures else reason))
    return table


def _weights_note(record: Record) -> str:
    summary, files, skipped = record.summary, len(record.weights.files), len(record.weights.skipped)
    note = f"{files} file{'s' * (files != 1)}" + (f", {skipped} skipped" if skipped else "")
    if summary.main_weights_gb not in (None, summary.weights_gb):
        note += f"; the main artifact is {number(summary.main_weights_gb or 0)} GB"
    return note


def _memory_note(record: Record) -> str:
    summary = record.summary
    note = _METHODS[summary.memory_method or ""] + (", unified memory" if record.device.unified_memory else "")
    load_peak = "–" if summary.load_peak_gib is None else f"{number(summary.load_peak_gib)} GiB"
    return f"{note}{', cache held' if summary.memory_basis == 'held' else ''}; load peak {load_peak}"


def _latency_note(record: Record) -> str:
    summary = record.summary
    note = f"95% interval {span(summary.latency_p95_interval_ms)}; {summary.timed_requests} requests"
    if (launches := len(record.samples.launches)) > 1:
        note += f" in {launches} launches"
    return f"{note}. {advice}" if (advice := summary.missing.get("latency_p95_interval_ms")) else note


def _score_note(record: Record) -> str:
    parts = [
        f"{record.scoring.anchors(figure).weight:g} × {score:.1f} ({SYMBOLS[figure]})"
        for figure, score in record.summary.d_parts.items()
    ]
    low, high = ("–" if end is None else f"{end:.1f}" for end in record.summary.d_interval)
    return " + ".join(parts) + ("" if low == high else f"; interval {low} to {high}")


def _stages(record: Record) -> Table:
    samples = record.samples
    table = Table(box=None, padding=(0, 2, 0, 0), header_style="dim", pad_edge=False)
    if record.summary.latency_p95_ms is None:
        return table
    table.add_column("ms")
    for heading in ("p50", "p95", "max", *(["CUDA p50", "CUDA p95"] if samples.cuda_stage_ms else [])):
        table.add_column(heading, justify="right")
    for stage, series in {"round trip": samples.request_ms, **samples.stage_ms}.items():
        cells = [percentile(series, percent) for percent in (50, 95, 100)]
        if stage in samples.cuda_stage_ms:
            cells += [percentile(samples.cuda_stage_ms[stage], percent) for percent in (50, 95)]
        label = stage if series is samples.request_ms else f"  {stage}"
        table.add_row(plain(label), *(f"{cell:,.2f}" for cell in cells))
    launch = samples.launches[0]
    if launch.first_request_ms is not None:
        table.add_row("first request", "", "", f"{launch.first_request_ms:,.2f}")
    return table


def _remarks(record: Record) -> Table:
    table = Table.grid()
    for remark in (*describe_pacing(record), *describe_cadence(record), *_describe_sensors(record)):
        table.add_row(plain(remark))
    return table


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


def _verdicts(record: Record, with_fault: bool) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for check in record.checks:
        if check.status != "pass" and (with_fault or check.name != "finished"):
            table.add_row(Text(check.status, _STYLES[check.status]), plain(f"{check.name}: {check.detail}"))
    for budget in record.budgets:
        status = "pass" if budget.met else "fail"
        table.add_row(Text(status, _STYLES[status]), _budget(budget, record))
    return table


def _budget(budget: Budget, record: Record) -> str:
    symbol, relation, unit = _BUDGETS[budget.name]
    value = budgeted_value(budget.name, record.summary)
    if value is not None:
        found = f"it is {value:.5g}{unit}"
    else:
        found = "it rests on too few requests" if symbol == "L95" and record.summary.latency_p95_ms else "it is absent"
    return f"budget {symbol} {relation} {budget.limit:g}{unit}: {found}."

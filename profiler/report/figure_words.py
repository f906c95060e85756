"""A record's four figures, each with a note on how it was measured, and the stages of its requests."""

from dataclasses import dataclass

from vlaprof.common.messages import Message, message
from vlaprof.profiler.record.figures import HEADLINES, L95, D, Headline, M, W, span
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.report.phrases import count_of
from vlaprof.profiler.report.rule_changes import withheld_today

_METHODS = {
    "resident_peak": "peak resident memory",
    "process_tree": "resident memory of its processes",
    "nvml_process": "NVML, by process",
    "nvml_inferred_process": "NVML, by inferred process",
    "nvml_device_difference": "NVML, by device difference",
    "nvmap_growth": "growth of NvMapMemUsed",
}


@dataclass(frozen=True)
class ShownFigure:
    symbol: str
    title: str
    value: str
    note: str | Message
    meaning: str
    is_withheld_today: bool
    """The record stores it, and today's rules would not give it."""


def figures(record: Record) -> list[ShownFigure]:
    withheld_keys: list[str] = []
    for withholding in withheld_today(record):
        withheld_keys += withholding.keys
    return [_shown(headline, record, withheld_keys) for headline in HEADLINES.values()]


def _shown(headline: Headline, record: Record, withheld_keys: list[str]) -> ShownFigure:
    value = headline.value(record.summary)
    is_withheld_today = headline.key in withheld_keys
    note: str | Message
    if value is None:
        note = _why_absent(headline, record)
    elif is_withheld_today:
        note = "Do not rely on it: today's rules withhold it."
    else:
        notes = {W: _weights_note, M: _memory_note, L95: _latency_note, D: _score_note}
        note = notes[headline](record)
    return ShownFigure(
        symbol=headline.symbol,
        title=headline.title,
        value=headline.text(value),
        note=note,
        meaning=headline.meaning,
        is_withheld_today=is_withheld_today,
    )


def _why_absent(headline: Headline, record: Record) -> str | Message:
    """A failed check is shown beside the figures, so its reason is not repeated."""
    for check in record.checks:
        if headline.key in check.withholds:
            return f"Withheld: see {check.name}."
    return record.summary.why_missing(headline.key)


def _weights_note(record: Record) -> str | Message:
    summary, weights = record.summary, record.weights
    basis = "that the server was seen to load" if weights.basis == "observed" else "as declared"
    note = f"{count_of(len(weights.files), 'file')} {basis}"
    skipped = len(weights.skipped) - len(weights.never_opened())
    if skipped:
        note += f", {skipped} skipped"
    if weights.basis == "declared" and weights.never_opened():
        note += "; the server never opened them"
    elif weights.basis == "declared":
        note += "; loading was not seen, so any other weights are left out"
    if summary.main_weights_gb not in (None, summary.weights_gb):
        note += f"; the main artifact is {W.text(summary.main_weights_gb)}"
    return note


def _memory_note(record: Record) -> str | Message:
    summary = record.summary
    assert summary.memory_method
    note = _METHODS[summary.memory_method]
    if record.device.unified_memory:
        note += ", unified memory"
    if summary.memory_basis == "held":
        note += ", cache held"
    return f"{note}; load peak {M.text(summary.load_peak_gib)}"


def _latency_note(record: Record) -> str | Message:
    summary = record.summary
    requests = count_of(summary.timed_requests, "request")
    if "latency_p95_interval_ms" in summary.missing:
        advice = summary.why_missing("latency_p95_interval_ms")
        return message("from {requests}. {advice}", requests=requests, advice=advice)
    interval = span(summary.latency_p95_interval_ms)
    launches = len(record.samples.launches)
    if launches > 1:
        return f"95% interval {interval}; {requests} in {launches} launches"
    return f"95% interval {interval}, for this launch only; {requests}"


def _score_note(record: Record) -> str | Message:
    terms = [
        f"{record.scoring.anchors(figure).weight:g} × {score:.1f} ({HEADLINES[figure].symbol})"
        for figure, score in record.summary.d_parts.items()
    ]
    note = " + ".join(terms)
    low, high = (D.digits(end) for end in record.summary.d_interval)
    if low != high:
        note += f"; interval {low} to {high}"
    return note


def stages(record: Record) -> list[list[str]]:
    """A table with its heading, or nothing where L95 is absent."""
    if record.summary.latency_p95_ms is None:
        return []
    samples = record.samples
    heading = ["ms", "p50", "p95", "max"]
    if samples.cuda_stage_ms:
        heading += ["CUDA p50", "CUDA p95"]
    rows = [heading, ["round trip", *_percentiles(samples.request_ms, 50, 95, 100)]]
    for stage, times_ms in samples.stage_ms.items():
        row = [f"  {stage}", *_percentiles(times_ms, 50, 95, 100)]
        if stage in samples.cuda_stage_ms:
            row += _percentiles(samples.cuda_stage_ms[stage], 50, 95)
        rows.append(row)
    first_ms = samples.launches[0].first_request_ms
    if first_ms is not None:
        rows.append(["first request", "", "", f"{first_ms:,.2f}"])
    return rows


def _percentiles(times_ms: list[float], *percents: int) -> list[str]:
    return [f"{percentile(times_ms, percent):,.2f}" for percent in percents]

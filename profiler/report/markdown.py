"""Markdown, for a model card or a pull request."""

import re
from collections.abc import Iterable, Iterator, Sequence

from vlaprof.control_loop.result import LoopResult
from vlaprof.profiler.compare.labels import heading_notes, labels
from vlaprof.profiler.compare.traits import Traits
from vlaprof.profiler.record.cadence import keeps_up
from vlaprof.profiler.record.figures import HEADLINES, L95, span
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.signatures import Signers, check_record
from vlaprof.profiler.report import breakdown_words, loop_words, signature_words, words
from vlaprof.profiler.report.cadence_words import describe_keeping_up
from vlaprof.profiler.report.terminal import plain

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$!]")
# A mention, an issue's number, a URL or an emoji's name. An invisible character after its start leaves it plain text.
_START_OF_A_LINK = re.compile(r"[@#]|:(?=/|\w+:)|www(?=\.)")
_WORD_JOINER = "\u2060"


def results_markdown(records: Sequence[Record], loops: Sequence[LoopResult], signers: Signers | None = None) -> str:
    blocks = [records_markdown(records, signers)] if records else []
    for loop in loops:
        blocks.append(markdown_text(f"{loop.name}: {loop}"))
        if loop.ticks:
            blocks.append(markdown_table(loop_words.times(loop)))
        remarks = list(loop_words.remarks(loop))
        if remarks:
            blocks.append(markdown_list(remarks))
    return "\n\n".join(blocks)


def records_markdown(records: Sequence[Record], signers: Signers | None = None) -> str:
    headings = [headline.heading for headline in HEADLINES.values()]
    rows = [["Policy", *headings, "Device", "Workload", "Verdict", "Record"]]
    has_a_rate = any(record.protocol.control_hz for record in records)
    if has_a_rate:
        rows[0].append("Keeps up")
    if signers:
        rows[0].append("Signature")
    notes = []
    workload_notes = heading_notes(_workload_texts(records), [Traits.of(record) for record in records])
    for label, note, record in zip(labels(records), workload_notes, records, strict=True):
        rows.append(_row(label, note, record))
        if has_a_rate:
            verdicts = keeps_up(record, record.summary)
            rows[-1].append(describe_keeping_up(verdicts) if verdicts else "–")
        if signers:
            rows[-1].append(signature_words.short(check_record(record, signers)))
        notes += [f"{label}: {caveat}" for caveat in _caveats(record)]

    blocks = [markdown_table(rows), _legend()]
    if len(records) == 1 and records[0].breakdown:
        parts = breakdown_words.parts(records[0].breakdown)
        if parts:
            blocks.append(markdown_table(parts))
    if notes:
        blocks.append(markdown_list(notes))
    return "\n\n".join(blocks)


def _workload_texts(records: Sequence[Record]) -> list[str]:
    return [f"{record.device.model} {words.workload(record)}" for record in records]


def _row(label: str, workload_note: str, record: Record) -> list[str]:
    summary = record.summary
    cells = []
    for headline in HEADLINES.values():
        value = headline.value(summary)
        cell = headline.digits(value)
        if headline is L95 and value is not None:
            cell += f" ({span(summary.latency_p95_interval_ms)})"
        cells.append(cell)
    workload = "; ".join(filter(None, [words.workload(record), workload_note, f"{summary.timed_requests} requests"]))
    return [label, *cells, record.device.model, workload, words.verdict(record).text, record.id[:12]]


def _legend() -> str:
    meanings = " ".join(f"**{headline.symbol}**: {headline.meaning}" for headline in HEADLINES.values())
    return f"{meanings} L95 has its 95% interval in brackets. Only rows of one device and workload can be ranked."


def _caveats(record: Record) -> Iterator[str]:
    for headline in HEADLINES.values():
        if headline.key in record.summary.missing:
            yield f"{headline.symbol} is absent. {record.summary.why_missing(headline.key)}"
    for finding in words.findings(record):
        if finding.status != "pass":
            yield str(finding.text)


def markdown_text(text: str) -> str:
    """A name must not become markup, a link, or a mention that notifies someone."""
    escaped = _MARKUP.sub(r"\\\g<0>", plain(text).plain)
    return _START_OF_A_LINK.sub(r"\g<0>" + _WORD_JOINER, escaped)


def markdown_code(text: str) -> str:
    longest_run = max((len(run) for run in re.findall("`+", text)), default=0)
    fence = "`" * (longest_run + 1)
    return f"{fence} {plain(text).plain} {fence}"


def markdown_list(items: Iterable[str], marker: str = "-") -> str:
    return "\n".join(f"{marker} {markdown_text(item)}" for item in items)


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the heading."""
    heading, *body = (f"| {' | '.join(map(markdown_text, row))} |" for row in rows)
    rule = "|---" * len(rows[0]) + "|"
    return "\n".join([heading, rule, *body])

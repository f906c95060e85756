"""The latest complete result of each series for Prometheus, in base units. An absent figure has no sample."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry, write_to_textfile
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from vlaprof.common.errors import InputError
from vlaprof.profiler.record.figures import HEADLINES, L95, Headline
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.report.digest import Digest

LABELS = ("name", "protocol", "precision", "steps", "pacing", "device")
MOST_SERIES = 500
"""Every new checkpoint can bring a new name, so only this many of the newest series are exported."""
_LONGEST_LABEL = 100


@dataclass
class _Series:
    latest: Digest
    previous: Digest | None = None
    """The last before it that has an L95 under the same conditions."""


def _latency_s(digest: Digest | None, end: int | None = None) -> float | None:
    if digest is None or digest.summary.timed_requests < LEAST_SCORED_REQUESTS:
        return None
    summary = digest.summary
    return _scaled(summary.latency_p95_ms if end is None else summary.latency_p95_interval_ms[end], 1e-3)


def _headline(headline: Headline, series: _Series) -> float | None:
    if headline is L95:
        return _latency_s(series.latest)
    return _scaled(headline.value(series.latest.summary), headline.to_base_unit)


def _scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else round(value * factor, 9 if factor <= 1 else 0)


_GAUGES: dict[str, tuple[str, Callable[[_Series], float | None]]] = {
    **{each.metric: (each.meaning, partial(_headline, each)) for each in HEADLINES.values()},
    "latency_p95_low_seconds": ("The lower end of L95's 95% interval.", lambda s: _latency_s(s.latest, 0)),
    "latency_p95_high_seconds": ("The upper end of L95's 95% interval.", lambda s: _latency_s(s.latest, 1)),
    "previous_latency_p95_seconds": ("L95 of the like result before this one.", lambda s: _latency_s(s.previous)),
    "memory_cache_held": (
        "1 if M includes a cache that could not be released.",
        lambda s: {"held": 1, "released": 0, None: None}[s.latest.summary.memory_basis],
    ),
    "failed_checks": ("Checks that failed.", lambda s: s.latest.failed_checks),
    "unmet_budgets": ("Budgets that were not met.", lambda s: s.latest.unmet_budgets),
    "measured_timestamp_seconds": ("When the run began.", lambda s: s.latest.created.timestamp()),
}


class ResultCollector(Collector):
    def __init__(self, newest_first: Iterable[Digest]) -> None:
        self._series: dict[tuple[str, ...], _Series] = {}
        for digest in newest_first:
            if digest.status != "complete":
                continue
            series = self._series.setdefault(_labels(digest), _Series(digest))
            is_like = digest is not series.latest and digest.conditions == series.latest.conditions
            if is_like and series.previous is None and _latency_s(digest):
                series.previous = digest

    @property
    def omitted(self) -> int:
        return max(0, len(self._series) - MOST_SERIES)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        exported = list(self._series.items())[:MOST_SERIES]
        for name, (meaning, read) in _GAUGES.items():
            family = GaugeMetricFamily(f"vlaprof_{name}", meaning, labels=LABELS)
            for labels, series in exported:
                if (value := read(series)) is not None:
                    family.add_metric(labels, value)
            if family.samples:
                yield family


def _labels(digest: Digest) -> tuple[str, ...]:
    pacing = f"{digest.rate_hz:g} Hz" if digest.rate_hz else "back to back"
    robots = digest.summary.robots or 1
    pacing += f", {robots} robots" * (robots > 1) + f", {digest.link}" * bool(digest.link)
    values = (digest.name, digest.protocol, digest.precision, digest.steps, pacing, digest.device)
    return tuple(_label(str(value or "unstated")) for value in values)


def _label(text: str) -> str:
    """A long one is cut, and kept apart from others that start the same."""
    if len(text) <= _LONGEST_LABEL and text.isascii():
        return text
    encoded = text.encode(errors="backslashreplace")
    suffix = f"…{hashlib.sha256(encoded).hexdigest()[:8]}" if len(text) > _LONGEST_LABEL else ""
    return encoded.decode()[:_LONGEST_LABEL] + suffix


def check_textfile(file: Path) -> None:
    if file.suffix != ".prom" or file.is_dir():
        raise InputError(f"--prometheus-file is {file}. node_exporter reads only files that end in .prom.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {file.parent}: {error.strerror}.") from error


def write_textfile(file: Path, record: Record) -> None:
    """An incomplete run leaves the last complete result in place, whose timestamp then shows its age."""
    if record.status == "complete":
        registry = CollectorRegistry()
        registry.register(ResultCollector([Digest.of(record)]))
        write_to_textfile(str(file), registry)

"""The latest complete result of each series for Prometheus, in base units. An absent figure has no sample."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry, write_to_textfile
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from vlaprof.common.errors import InputError, printable
from vlaprof.common.messages import message
from vlaprof.profiler.record.figures import HEADLINES, L95, Headline
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.report.digest import Digest

LABELS = ("name", "protocol", "precision", "steps", "pacing", "device")
MOST_SERIES = 500
"""Every new checkpoint can bring a new name, so only this many of the newest series are exported."""
_LONGEST_LABEL = 100
_SECONDS_PER_MS = 1e-3


@dataclass(frozen=True)
class _Series:
    latest: Digest
    previous: Digest | None
    """The newest result before the latest that has an L95 under the same conditions."""

    @classmethod
    def of(cls, newest_first: list[Digest]) -> "_Series":
        latest, *earlier = newest_first
        for digest in earlier:
            if digest.conditions == latest.conditions and _latency_s(digest, digest.summary.latency_p95_ms):
                return cls(latest, previous=digest)
        return cls(latest, previous=None)


@dataclass(frozen=True)
class _Gauge:
    name: str
    meaning: str
    read: Callable[[_Series], float | None]


def _scaled(value: float | None, factor: float) -> float | None:
    if value is None:
        return None
    # Only a conversion to bytes has a large factor, and bytes are whole.
    digits = 0 if factor > 1 else 9
    return round(value * factor, digits)


def _latency_s(digest: Digest, latency_ms: float | None) -> float | None:
    """A latency from too few requests is withheld, so that no alert rests on it."""
    if digest.summary.timed_requests < LEAST_SCORED_REQUESTS or digest.summary_today.latency_p95_ms is None:
        return None
    return _scaled(latency_ms, _SECONDS_PER_MS)


def _headline(headline: Headline, series: _Series) -> float | None:
    # A series has no place for a warning, so a stored figure that today's rules withhold has none.
    if headline.value(series.latest.summary_today) is None:
        return None
    value = headline.value(series.latest.summary)
    if headline is L95:
        return _latency_s(series.latest, value)
    return _scaled(value, headline.to_base_unit)


def _latency_low_s(series: _Series) -> float | None:
    low_ms, _ = series.latest.summary.latency_p95_interval_ms
    return _latency_s(series.latest, low_ms)


def _latency_high_s(series: _Series) -> float | None:
    _, high_ms = series.latest.summary.latency_p95_interval_ms
    return _latency_s(series.latest, high_ms)


def _previous_latency_s(series: _Series) -> float | None:
    if series.previous is None:
        return None
    return _latency_s(series.previous, series.previous.summary.latency_p95_ms)


def _cache_is_held(series: _Series) -> float | None:
    basis = series.latest.summary.memory_basis
    if basis is None:
        return None
    return 1 if basis == "held" else 0


def _keeps_up(kind: str, series: _Series) -> float | None:
    verdict = getattr(series.latest.keeps_up, kind, None)
    return None if verdict is None else int(verdict)


_GAUGES = (
    *(_Gauge(each.metric, each.meaning, partial(_headline, each)) for each in HEADLINES.values()),
    _Gauge("latency_p95_low_seconds", "The lower end of L95's 95% interval.", _latency_low_s),
    _Gauge("latency_p95_high_seconds", "The upper end of L95's 95% interval.", _latency_high_s),
    _Gauge(
        "previous_latency_p95_seconds",
        "The previous L95 of this policy under the same conditions.",
        _previous_latency_s,
    ),
    _Gauge("memory_cache_held", "1 if M includes a cache that could not be released.", _cache_is_held),
    _Gauge("keeps_up_blocking", "1 if a client that blocks keeps up.", partial(_keeps_up, "blocking")),
    _Gauge("keeps_up_asynchronous", "1 if an asynchronous client keeps up.", partial(_keeps_up, "asynchronous")),
    _Gauge("failed_checks", "Checks that failed.", lambda series: series.latest.failed_checks),
    _Gauge("unmet_budgets", "Budgets that were not met.", lambda series: series.latest.unmet_budgets),
    _Gauge("measured_timestamp_seconds", "When the run began.", lambda series: series.latest.created.timestamp()),
)


class ResultCollector(Collector):
    def __init__(self, newest_first: Iterable[Digest], most_series: int | None = None) -> None:
        by_labels: dict[tuple[str, ...], list[Digest]] = {}
        for digest in newest_first:
            if digest.status == "complete":
                by_labels.setdefault(_labels(digest), []).append(digest)
        exported = list(by_labels)[: most_series or MOST_SERIES]
        self._series = {labels: _Series.of(by_labels[labels]) for labels in exported}
        self.omitted = len(by_labels) - len(exported)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for gauge in _GAUGES:
            family = GaugeMetricFamily(f"vlaprof_{gauge.name}", gauge.meaning, labels=LABELS)
            for labels, series in self._series.items():
                value = gauge.read(series)
                if value is not None:
                    family.add_metric(labels, value)
            if family.samples:
                yield family


def _labels(digest: Digest) -> tuple[str, ...]:
    values = (digest.name, digest.protocol, digest.precision, digest.steps, _pacing(digest), digest.device)
    return tuple(_label(str(value or "unstated")) for value in values)


def _pacing(digest: Digest) -> str:
    parts = [f"{digest.rate_hz:g} Hz" if digest.rate_hz else "back to back"]
    robots = digest.summary.robots or 1
    if robots > 1:
        parts.append(f"{robots} robots")
    if digest.link:
        parts.append(digest.link)
    return ", ".join(parts)


def _label(text: str) -> str:
    """A long label is cut, and ends with a hash that keeps it apart from others that start the same."""
    label = printable(text)
    if len(text) <= _LONGEST_LABEL:
        return label[:_LONGEST_LABEL]
    return f"{label[:_LONGEST_LABEL]}…{hashlib.sha256(label.encode()).hexdigest()[:8]}"


def check_textfile(file: Path) -> None:
    if file.suffix != ".prom" or file.is_dir():
        raise InputError(
            message("{--prometheus-file} is {file}. node_exporter reads only files that end in .prom.", file=file)
        )
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise InputError(f"Cannot write to the folder {file.parent}: {error.strerror}.") from error


def write_textfile(file: Path, records: Sequence[Record]) -> None:
    """If no run is complete, the last complete result stays in place, and its timestamp then shows its age."""
    digests = [Digest.of(record) for record in records if record.status == "complete"]
    if digests:
        registry = CollectorRegistry()
        registry.register(ResultCollector(digests, most_series=len(digests)))
        write_to_textfile(str(file), registry)

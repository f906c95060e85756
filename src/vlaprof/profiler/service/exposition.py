"""The service's /metrics."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from vlaprof.profiler.metrics.results import ResultCollector
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.scheduler import Scheduler


class ServiceCollector(Collector):
    def __init__(self, catalogue: Catalogue, scheduler: Scheduler) -> None:
        self._catalogue, self._scheduler = catalogue, scheduler

    def render(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        listing, store = self._catalogue.listing(), self._scheduler.store
        results = ResultCollector(listing.digests)
        yield from results.collect()
        for name, meaning, value in (
            ("jobs_queued", "Jobs that wait for a device.", store.count("queued")),
            ("jobs_running", "Jobs that are measuring.", store.count("running")),
            ("records", "Verified records in the folder.", len(listing.digests)),
            ("records_damaged", "Files in the folder that are not valid records.", len(listing.damaged)),
            ("series_omitted", "Older series of results that are not exported.", results.omitted),
        ):
            yield GaugeMetricFamily(f"vlaprof_{name}", meaning, value)
        yield from self._devices()

    def _devices(self) -> Iterator[Metric]:
        """Only NVML's cheap queries, since a scrape can come during a timed request."""
        lanes = self._scheduler.lanes
        readings: dict[tuple[str, str], list[float | None]] = {
            ("busy", "1 while a job measures on it."): [self._scheduler.is_busy(lane) for lane in lanes],
            ("memory_used_bytes", "By all processes."): [lane.gpu.used_bytes() if lane.gpu else None for lane in lanes],
            ("memory_capacity_bytes", "Its size."): [lane.gpu.total_bytes if lane.gpu else None for lane in lanes],
        }
        for (name, meaning), values in readings.items():
            family = GaugeMetricFamily(f"vlaprof_device_{name}", meaning, labels=("id", "device"))
            for lane, value in zip(lanes, values, strict=True):
                if value is not None:
                    family.add_metric((lane.device, lane.model), value)
            if family.samples:
                yield family

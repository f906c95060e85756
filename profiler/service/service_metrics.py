"""What the service gives Prometheus: the results, the queue and the devices."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from vlaprof.profiler.jobs.device_slots import DeviceSlot
from vlaprof.profiler.metrics import ResultCollector
from vlaprof.profiler.service.catalogue import Catalogue
from vlaprof.profiler.service.jobs import JobQueue


class ServiceCollector(Collector):
    def __init__(self, catalogue: Catalogue, jobs: JobQueue) -> None:
        self._catalogue = catalogue
        self._jobs = jobs

    def render(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        listing = self._catalogue.listing()
        store = self._jobs.store
        results = ResultCollector(listing.digests)
        yield from results.collect()
        for name, meaning, value in (
            ("jobs_queued", "Jobs that wait for a device.", len(store.newest("queued"))),
            ("jobs_running", "Jobs that are measuring.", len(store.newest("running"))),
            ("records", "Verified records in the folder.", len(listing.digests)),
            ("records_damaged", "Files in the folder that are not valid records.", len(listing.damaged)),
            ("series_omitted", "Older series of results that are not exported.", results.omitted),
        ):
            yield GaugeMetricFamily(f"vlaprof_{name}", meaning, value)
        # These are only NVML's cheap queries, since a scrape can come during a timed request.
        yield from self._by_device("busy", "1 while a job measures on the device.", self._jobs.scheduler.is_busy)
        yield from self._by_device("memory_used_bytes", "The GPU memory that all processes use.", _used_bytes)
        yield from self._by_device("memory_capacity_bytes", "The size of the GPU's memory.", _capacity_bytes)

    def _by_device(self, name: str, meaning: str, read: Callable[[DeviceSlot], float | None]) -> Iterator[Metric]:
        family = GaugeMetricFamily(f"vlaprof_device_{name}", meaning, labels=("id", "device"))
        for slot in self._jobs.scheduler.slots:
            value = read(slot)
            if value is not None:
                family.add_metric((slot.device, slot.model), value)
        if family.samples:
            yield family


def _used_bytes(slot: DeviceSlot) -> int | None:
    return slot.gpu.used_bytes() if slot.gpu else None


def _capacity_bytes(slot: DeviceSlot) -> int | None:
    return slot.gpu.total_bytes if slot.gpu else None

"""The server's own Prometheus metrics."""

import os
from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from vlaprof.protocols.control import Monitoring
from vlaprof.servers.runner import STAGES
from vlaprof.servers.runtime import started_torch_cuda

# These run from 1 ms to a minute in steps of 10%, which bounds the error of a p95 read from them.
_REQUEST_BUCKETS_S = [float(f"{0.001 * 1.1**step:.3g}") for step in range(117)]
_STAGE_BUCKETS_S = [0.0001 * 2**step for step in range(20)]
# Triton's name for each of our stages.
_TRITON_STAGES = {
    "queue": "queue",
    "preprocess": "compute_input",
    "model": "compute_infer",
    "postprocess": "compute_output",
}


class _AllocatorCollector(Collector):
    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Reads only torch's own counters, which any thread can do without touching the GPU."""
        cuda = started_torch_cuda()
        if not cuda:
            return
        yield _memory_gauge("allocated", "In live tensors.", cuda.memory_allocated(0))
        yield _memory_gauge("reserved", "Held by torch's CUDA allocator.", cuda.memory_reserved(0))
        yield _memory_gauge(
            "reserved_peak", "The most that torch's CUDA allocator has held.", cuda.max_memory_reserved(0)
        )


class _MonitoringCollector(Collector):
    def __init__(self, monitoring: Monitoring) -> None:
        self._monitoring = monitoring

    def collect(self) -> Iterator[GaugeMetricFamily]:
        baseline_ms = self._monitoring.baseline_p95_ms
        if baseline_ms:
            meaning = "L95 of the record that was given as the baseline."
            yield GaugeMetricFamily("vlaprof_server_baseline_p95_seconds", meaning, baseline_ms / 1e3)
        descriptor = self._monitoring.device_memory_fd
        size_bytes = 0 if descriptor is None else int.from_bytes(os.pread(descriptor, 8, 0), "little")
        if size_bytes:
            yield _memory_gauge("device", "All that the server's processes hold on the GPU, from NVML.", size_bytes)


def _memory_gauge(name: str, meaning: str, size_bytes: int) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"vlaprof_server_memory_{name}_bytes", meaning, size_bytes)


class ServerMetrics:
    def __init__(self, monitoring: Monitoring | None = None) -> None:
        self._registry = CollectorRegistry()
        if monitoring:
            self._registry.register(_MonitoringCollector(monitoring))
        self._requests = Histogram(
            "vlaprof_server_request_seconds",
            "From a request's first byte to its reply, for requests that gave actions.",
            buckets=_REQUEST_BUCKETS_S,
            registry=self._registry,
        )
        self._stages = Histogram(
            "vlaprof_server_stage_seconds",
            "A request's stages, between CUDA events where there are any.",
            ["stage"],
            buckets=_STAGE_BUCKETS_S,
            registry=self._registry,
        )
        self._registry.register(_AllocatorCollector())
        self._errors = Counter(
            "vlaprof_server_errors",
            "Inference requests that gave no actions.",
            ["code"],
            registry=self._registry,
        )

    def count_request(self, duration_s: float, timings_ms: dict[str, float]) -> None:
        self._requests.observe(duration_s)
        for stage in ("queue", *STAGES):
            stage_ms = timings_ms.get(f"{stage}_cuda_ms", timings_ms[f"{stage}_ms"])
            self._stages.labels(stage).observe(stage_ms / 1e3)

    def count_error(self, status_code: int) -> None:
        self._errors.labels(status_code).inc()

    def triton_statistics(self) -> dict[str, Any]:
        success = self._triton_total("vlaprof_server_request_seconds")
        statistics = {"success": success, "fail": {"count": self._error_count(), "ns": 0}}
        for stage, triton_name in _TRITON_STAGES.items():
            statistics[triton_name] = self._triton_total("vlaprof_server_stage_seconds", stage=stage)
        statistics["cache_hit"] = {"count": 0, "ns": 0}
        statistics["cache_miss"] = {"count": 0, "ns": 0}
        return {"inference_count": success["count"], "execution_count": success["count"], "inference_stats": statistics}

    def _triton_total(self, histogram: str, **labels: str) -> dict[str, int]:
        count = self._registry.get_sample_value(f"{histogram}_count", labels) or 0
        sum_s = self._registry.get_sample_value(f"{histogram}_sum", labels) or 0
        return {"count": int(count), "ns": int(sum_s * 1e9)}

    def _error_count(self) -> int:
        (family,) = self._errors.collect()
        return int(sum(sample.value for sample in family.samples if sample.name.endswith("_total")))

    def render(self) -> bytes:
        return generate_latest(self._registry)

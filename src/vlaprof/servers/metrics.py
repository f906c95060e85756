"""The server's own Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest

# From 1 ms to a minute in steps of 10%, which bounds the error of a p95 read from them.
_REQUEST_BUCKETS_S = [float(f"{0.001 * 1.1**step:.3g}") for step in range(117)]


class ServerMetrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._requests = Histogram(
            "vlaprof_server_request_seconds",
            "From a request's first byte to its reply, for requests that gave actions.",
            buckets=_REQUEST_BUCKETS_S,
            registry=self._registry,
        )
        self._errors = Counter(
            "vlaprof_server_errors",
            "Inference requests that gave no actions.",
            ["code"],
            registry=self._registry,
        )

    def count_request(self, duration_s: float) -> None:
        self._requests.observe(duration_s)

    def count_error(self, status_code: int) -> None:
        self._errors.labels(status_code).inc()

    def render(self) -> bytes:
        return generate_latest(self._registry)

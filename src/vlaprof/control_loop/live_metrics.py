"""Serves a running loop's figures to Prometheus."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from vlaprof.control_loop.result import Distribution, LoopResult


def serve_metrics(latest: Callable[[], LoopResult], address: str, port: int) -> tuple[int, Callable[[], None]]:
    """Returns the port, and a function that stops the server."""
    registry = CollectorRegistry()
    registry.register(_LoopCollector(latest))
    server, _ = start_http_server(port, address, registry)

    def stop() -> None:
        server.shutdown()
        server.server_close()

    return server.server_port, stop


class _LoopCollector(Collector):
    def __init__(self, latest: Callable[[], LoopResult]) -> None:
        self._latest = latest

    def collect(self) -> Iterator[Metric]:
        result = self._latest()
        name = result.name
        rate = GaugeMetricFamily("vlaprof_loop_control_hertz", "The rate that the loop should keep.", labels=["name"])
        rate.add_metric([name], result.control_hz)
        yield rate
        stall = GaugeMetricFamily("vlaprof_loop_stall_seconds", "The age of a late tick under way.", labels=["name"])
        stall.add_metric([name], result.stall.duration_ms / 1e3 if result.stall else 0)
        yield stall
        counts = {
            "ticks": ("Control steps.", result.ticks),
            "late_ticks": ("Ticks that took over 1.5 periods.", result.late_ticks),
            "starved_ticks": ("Ticks with no action left.", result.starved_ticks),
        }
        for key, (meaning, count) in counts.items():
            if count is not None:
                counter = CounterMetricFamily(f"vlaprof_loop_{key}", meaning, labels=["name"])
                counter.add_metric([name], count)
                yield counter
        causes = CounterMetricFamily("vlaprof_loop_blamed_ticks", "Late ticks by cause.", labels=["name", "cause"])
        for cause, count in result.causes_by_method.items():
            causes.add_metric([name, cause], count)
        yield causes
        spans = SummaryMetricFamily("vlaprof_loop_span_seconds", "The time in each span.", labels=["name", "span"])
        for span, distribution in result.spans.items():
            spans.add_metric([name, span], distribution.count, distribution.total_ms / 1e3)
        yield spans
        yield _summary("collection", "Pauses of the garbage collector.", name, result.garbage_collection)
        yield _summary("observation_age", "The age of the observation behind an action.", name, result.observation_age)


def _summary(key: str, meaning: str, name: str, distribution: Distribution | None) -> Metric:
    summary = SummaryMetricFamily(f"vlaprof_loop_{key}_seconds", meaning, labels=["name"])
    if distribution:
        summary.add_metric([name], distribution.count, distribution.total_ms / 1e3)
    return summary

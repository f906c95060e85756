"""The figures that people read, in one table, so that the terminal, the pages and Prometheus cannot disagree."""

from dataclasses import dataclass

from vlaprof.profiler.record.schema import BudgetName, Interval, Summary


@dataclass(frozen=True)
class Headline:
    key: str
    """In a record's summary."""
    symbol: str
    title: str
    unit: str
    meaning: str
    metric: str
    """Its name in Prometheus, after `vlaprof_`."""
    to_base_unit: float = 1
    budget: BudgetName | None = None

    @property
    def heading(self) -> str:
        return f"{self.symbol}, {self.unit}" if self.unit else self.symbol

    def value(self, summary: Summary) -> float | None:
        value: float | None = getattr(summary, self.key)
        return value

    def digits(self, value: float | None) -> str:
        if value is not None and not self.unit:
            return f"{value:.1f}"
        return number(value)

    def text(self, value: float | None) -> str:
        if value is None or not self.unit:
            return self.digits(value)
        return f"{self.digits(value)} {self.unit}"


W = Headline(
    key="weights_gb",
    symbol="W",
    title="weights",
    unit="GB",
    meaning="The size of the weight files that the policy loads. Lower is better.",
    metric="weights_bytes",
    to_base_unit=1e9,
)
M = Headline(
    key="peak_memory_gib",
    symbol="M",
    title="peak memory",
    unit="GiB",
    meaning="The most memory that it holds while answering. Lower is better.",
    metric="peak_memory_bytes",
    to_base_unit=2**30,
    budget="max_memory_gib",
)
L95 = Headline(
    key="latency_p95_ms",
    symbol="L95",
    title="latency",
    unit="ms",
    meaning="95% of requests are answered within this time. Lower is better.",
    metric="latency_p95_seconds",
    to_base_unit=1e-3,
    budget="max_p95_ms",
)
D = Headline(
    key="d_score",
    symbol="D",
    title="score",
    unit="",
    meaning="RoboSeed's deployment score from W, M and L95, from 0 to 100. Higher is better.",
    metric="d_score",
    to_base_unit=1,
    budget="min_d",
)
HEADLINES = {headline.key: headline for headline in (W, M, L95, D)}


def number(value: float | None) -> str:
    """Three significant digits, or every digit before the point. An absent figure is a dash."""
    if value is None:
        return "–"
    if abs(value) >= 99.95:
        return f"{value:,.0f}"
    if abs(value) >= 1e-4:
        return f"{value:#.3g}"
    return f"{value:.9f}".rstrip("0").rstrip(".")


def span(interval: Interval) -> str:
    low, high = interval
    if low is None and high is None:
        return "unknown"
    if low is None:
        return f"at most {number(high)}"
    if high is None:
        return f"at least {number(low)}"
    return f"{number(low)} to {number(high)}"

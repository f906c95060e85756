"""Figures as people read them."""

from vlaprof.profiler.record.schema import Interval


def number(value: float) -> str:
    """Three significant digits, or every digit before the point."""
    return (
        f"{value:,.0f}"
        if abs(value) >= 99.95
        else f"{value:#.3g}"
        if abs(value) >= 1e-4
        else f"{value:.9f}".rstrip("0").rstrip(".")
    )


def number_or_dash(value: float | None) -> str:
    return "–" if value is None else number(value)


def span(interval: Interval) -> str:
    return " to ".join(map(number_or_dash, interval))

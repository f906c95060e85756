"""Why a trial or a confirmation loses, apart from its speed."""

from dataclasses import dataclass
from statistics import median

import numpy as np

from vlaprof.profiler.compare.action_words import describe_noise
from vlaprof.profiler.compare.actions import ActionDifference
from vlaprof.profiler.drivers.optimize.findings import Loss
from vlaprof.profiler.measure.order import limits_of
from vlaprof.profiler.record.budgets import budgeted_value
from vlaprof.profiler.record.figures import HEADLINES, L95, number
from vlaprof.profiler.record.readings import ActionSample
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.spec.run import Spec

SHARE_OF_THE_SPREAD = 0.015
ROUNDING_SHARE = 0.01
"""Of the standard deviation of all the values. bf16 alone moves the actions by 0.5% to 1% of that, because rounding
grows with a value's size, however little the observations move it."""


@dataclass(frozen=True)
class ActionScale:
    spread: float
    """The standard deviation about each dimension's own mean, so without the offsets between joints."""
    std: float
    """Of all the values together."""

    @classmethod
    def of(cls, sample: ActionSample) -> "ActionScale":
        actions = np.array(sample.seeded)
        return cls(spread=float(np.sqrt(actions.var(axis=(0, 1)).mean())), std=float(actions.std()))

    @property
    def is_set_by_rounding(self) -> bool:
        return ROUNDING_SHARE * self.std > SHARE_OF_THE_SPREAD * self.spread

    @property
    def default_limit(self) -> float:
        limit = max(SHARE_OF_THE_SPREAD * self.spread, ROUNDING_SHARE * self.std)
        return float(f"{limit:.2g}")


def loss_by_the_actions(actions: ActionDifference | str, limit: float) -> Loss | None:
    """Too few observations make nothing lose. Only a trial has so few, and the confirmation has enough."""
    if isinstance(actions, str):
        return Loss("actions_differ", f"Its actions could not be compared. {actions}")
    finding = actions.against(limit)
    if finding == "exceeds":
        return Loss("actions_differ", f"Its actions differ by an RMSE of {actions.rmse:.3g}, over the limit.")
    # `ab` passes a variant in which no difference shows. A search would find the one that hides best in the noise.
    beyond = actions.beyond_noise
    could_hide = finding == "within_noise" and beyond is not None and beyond.high > limit
    if finding == "too_much_noise" or could_hide:
        return Loss("actions_differ", _why_the_noise_is_too_much(actions))
    return None


def _why_the_noise_is_too_much(actions: ActionDifference) -> str:
    sentences = [
        f"Its actions could not be shown to be within the limit: they differ by an RMSE of {number(actions.rmse)}.",
        describe_noise(actions),
    ]
    if actions.beyond_noise:
        sentences.append(f"A difference of up to {number(actions.beyond_noise.high)} could hide in that.")
    if not actions.repeatable:
        sentences.append("Draw the noise from torch's or NumPy's global generator, or raise the limit.")
    return " ".join(sentences)


def loss_by_the_record(record: Record, spec: Spec) -> Loss | None:
    """A budget that so few requests cannot judge makes nothing lose."""
    summary = record.summary
    if summary.latency_p95_ms is None:
        return Loss("failed", f"Its latency could not be measured. {summary.why_missing(L95.key)}")
    limits = limits_of(spec)
    for headline in HEADLINES.values():
        if headline.budget not in limits:
            continue
        assert headline.budget
        limit = float(limits[headline.budget])
        value = budgeted_value(headline.budget, summary)
        if value is None and headline is L95:
            # The 95th percentile is at least the median, which a few requests do show.
            median_ms = median(record.samples.request_ms)
            if median_ms > limit:
                return Loss("failed", f"Its median of {number(median_ms)} ms breaks the budget of {limit:g} ms.")
        elif value is not None and (value < limit if headline.budget == "min_d" else value > limit):
            budget = f"{limit:g} {headline.unit}".strip()
            return Loss("failed", f"Its {headline.title} of {headline.text(value)} breaks the budget of {budget}.")
    return None


def startup_s(record: Record) -> float | None:
    """Loading and the first request, in the quickest launch."""
    times_s = [
        launch.load_s + launch.first_request_ms / 1e3
        for launch in record.samples.launches
        if launch.load_s is not None and launch.first_request_ms is not None
    ]
    return min(times_s, default=None)

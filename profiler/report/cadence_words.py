"""Pacing and a robot's cadence, in plain words."""

import math
from collections.abc import Iterator
from statistics import fmean

from vlaprof.profiler.record.cadence import cadence_at, keeps_up, longest_delay_ticks, plausible_latency_ms
from vlaprof.profiler.record.figures import number
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Cadence, KeepsUp
from vlaprof.profiler.record.statistics import LEAST_FOR_UPPER_END
from vlaprof.profiler.report.phrases import count_of

CLIENTS = {"blocking": "a client that blocks", "asynchronous": "an asynchronous client"}


def describe_pacing(record: Record) -> Iterator[str]:
    pacing, rate_hz = record.summary.pacing, record.workload.rate_hz
    if not pacing or not rate_hz:
        return
    late = f"1 request in 20 was sent over {number(pacing.late_p95_ms)} ms late"
    if pacing.kept:
        yield f"Requests kept to {rate_hz:g} Hz."
    elif pacing.achieved_hz >= 0.98 * rate_hz:
        yield f"{rate_hz:g} Hz was reached on average, but {late}."
    else:
        yield f"{rate_hz:g} Hz was not reached. Requests went out at {number(pacing.achieved_hz)} Hz, and {late}."


def describe_keeping_up(verdicts: KeepsUp) -> str:
    """For a table, such as "at 30 Hz: blocking no, asynchronous yes"."""
    answers = {True: "yes", False: "no", None: "unknown"}
    return (
        f"at {verdicts.control_hz:g} Hz: blocking {answers[verdicts.blocking]}, "
        f"asynchronous {answers[verdicts.asynchronous]}"
    )


def describe_cadence(record: Record) -> Iterator[str]:
    verdicts = keeps_up(record, record.summary)
    if verdicts is None:
        return
    protocol = record.protocol
    fastest_ms, slowest_ms = plausible_latency_ms(record, record.summary.latency_p95_interval_ms)
    request_ms = record.samples.request_ms
    cadence = cadence_at(protocol, verdicts.control_hz, slowest_ms or max(request_ms), fmean(request_ms))
    sentences = [f"At {verdicts.control_hz:g} Hz, {_both_answers(verdicts, cadence)}."]
    if slowest_ms is None:
        least = math.ceil(LEAST_FOR_UPPER_END)
        sentences.append(f"L95 is at least {number(fastest_ms)} ms, and an upper bound takes {least} requests.")
    else:
        basis = "request" if slowest_ms == max(request_ms) else "plausible L95"
        ticks = count_of(cadence.delay_ticks, "control tick")
        sentences.append(f"Actions come up to {ticks} late ({number(slowest_ms)} ms, the slowest {basis}).")
    if verdicts.blocking is None or (verdicts.asynchronous is None and cadence.predicted):
        sentences.append("More requests would settle what is open.")
    yield " ".join(sentences)
    if slowest_ms is not None:
        yield _advice_for_blocking(cadence, verdicts.control_hz)
    predicted = cadence.predicted
    if not predicted or predicted == 1:
        return
    if slowest_ms is not None and cadence.execution_horizons:
        yield from _advice_for_asynchronous(cadence, predicted, protocol.execution_horizon, verdicts.control_hz)
        return
    at_fastest = cadence_at(protocol, verdicts.control_hz, fastest_ms or min(request_ms), mean_ms=1)
    none_works = at_fastest.execution_horizons is None
    if none_works or slowest_ms is not None:
        yield _why_no_horizon(predicted, verdicts.control_hz, slowest_ms, is_certain=none_works)


def _both_answers(verdicts: KeepsUp, cadence: Cadence) -> str:
    answers = {True: "keeps up", False: "does not keep up", None: "may or may not keep up"}
    blocking = f"{CLIENTS['blocking']} {answers[verdicts.blocking]}"
    if cadence.predicted is None:
        return f"{blocking}. For an asynchronous one that depends on prediction_horizon, which nobody stated"
    return f"{blocking}, and an asynchronous one {answers[verdicts.asynchronous]}"


def _advice_for_blocking(cadence: Cadence, control_hz: float) -> str:
    period_ms = 1e3 / control_hz
    if cadence.blocking:
        advice = f"A blocking client has {number(period_ms - cadence.latency_ms)} ms of that tick left for its cameras."
    else:
        advice = (
            f"A blocking client needs a reply within {number(period_ms)} ms, "
            f"or a rate of {_rounded_down(1e3 / cadence.latency_ms)} Hz or less."
        )
    if cadence.executed is None or cadence.still_share is None:
        return advice
    return (
        f"{advice} openpi's is one: with ActionChunkBroker(action_horizon={cadence.executed}) "
        f"it waits for {cadence.still_share:.1%} of the time."
    )


def _why_no_horizon(predicted: int, control_hz: float, slowest_ms: float | None, is_certain: bool) -> str:
    most_ticks = longest_delay_ticks(predicted, executed=None)
    works = "works" if is_certain else "is shown to work"
    needs = f"a reply within {number(1e3 * most_ticks / control_hz)} ms"
    if slowest_ms is not None:
        needs += f", or a rate of {_rounded_down(1e3 * most_ticks / slowest_ms)} Hz or less"
    return f"No execution horizon {works} for an asynchronous client. It needs {needs}."


def _advice_for_asynchronous(cadence: Cadence, predicted: int, stated: int | None, control_hz: float) -> Iterator[str]:
    assert cadence.execution_horizons
    least, most = cadence.execution_horizons
    span = f"{least} to {most}" if least < most else str(least)
    advice = f"For an asynchronous client, execute {span} of the {predicted} actions"
    if stated and not cadence.asynchronous:
        advice += f", and not {stated} as now"
    yield f"{advice}, and ask again with at least {least} left."
    # The middle leaves the most room for the 1 request in 20 that is slower still.
    executed = stated if stated and cadence.asynchronous else predicted // 2
    left = predicted - executed
    # Rounded up, since LeRobot's clients ask once what is left is no more than these.
    share = math.ceil(1000 * left / predicted) / 1000
    yield (
        f"To execute {executed}, give LeRobot 0.6's robot_client --actions_per_chunk={predicted} "
        f"--chunk_size_threshold={share:g}. For a policy with real-time chunking, such as π0 or SmolVLA, give its "
        f"rollout --inference.type=rtc --inference.queue_threshold={left}."
    )
    yield _advice_for_lerobots_remote_client(stated or predicted, least, control_hz)


def _advice_for_lerobots_remote_client(kept: int, delay_ticks: int, control_hz: float) -> str:
    """It keeps only the first `n_action_steps` of a chunk, so they must cover both the delay and the next request."""
    if kept < 2 * delay_ticks:
        return (
            f"LeRobot 0.7's --inference.type=remote keeps only n_action_steps of each chunk, so it would starve with "
            f"{kept}. Raise that to {2 * delay_ticks} or more."
        )
    refill_s = math.ceil(1000 * (kept // 2) / control_hz) / 1000
    flags = f"--inference.type=remote --inference.refill_seconds={refill_s:g}"
    return f"With n_action_steps={kept}, give LeRobot 0.7's rollout {flags}."


def _rounded_down(rate_hz: float) -> str:
    """To three digits, so that the rate which is named does work."""
    step = 10 ** (math.floor(math.log10(rate_hz)) - 2)
    return f"{math.floor(rate_hz / step) * step:,g}"

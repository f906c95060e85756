"""Writes the records and the settings file, and says how each trial came out."""

from dataclasses import dataclass

from vlaprof.common.errors import CheckError, InputError
from vlaprof.common.messages import Message, joined, message, setting_name
from vlaprof.profiler.compare.comparison import EXIT_CODES
from vlaprof.profiler.compare.ratio import LEAST_PAIRS
from vlaprof.profiler.drivers.ending import Ending, Fault
from vlaprof.profiler.drivers.optimize.confirmation import Confirmation
from vlaprof.profiler.drivers.optimize.findings import NOISE, Findings, Loss, Outcome
from vlaprof.profiler.drivers.optimize.judging import ActionScale, startup_s
from vlaprof.profiler.drivers.optimize.result import BeforeAndAfter, Optimization, Trial
from vlaprof.profiler.drivers.optimize.trials import Original
from vlaprof.profiler.drivers.recording import Recording, open_recording
from vlaprof.profiler.measure.alarm import OutOfTime
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.order import Order, limits_of
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.setups import executed
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Interval, OtherProcesses
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.spec.settings_file import write_settings_file


@dataclass(frozen=True)
class Searched:
    original: Original
    findings: Findings
    action_limit: float
    action_scale: ActionScale | None
    """Set if the limit was chosen from it."""
    others: OtherProcesses | None
    seconds: float


def conclude(
    order: Order, search_order: Order, recording: Recording, searched: Searched, confirmation: Confirmation
) -> Ending:
    """The ending is the winner's, with the original's as its baseline. If nothing won, it is the original's."""
    findings = searched.findings
    # Nothing wins unless its actions have passed somewhere.
    winner = findings.next_to_confirm() if confirmation.new else findings.leader()
    if confirmation.old and confirmation.new:
        recording.abandon()
        old, new = confirmation.old, confirmation.new
    else:
        old = recording.conclude(Measurement([searched.original.launch], searched.others), None)
        new = _record_the_trial(search_order, recording, winner, searched) if winner else old

    problems = [side.error for side in (old, new) if side.error]
    is_interrupted = confirmation.cut_by is not None and not isinstance(confirmation.cut_by, OutOfTime)
    assert old.record and new.record
    scale = searched.action_scale
    result = Optimization(
        max_action_error=searched.action_limit,
        action_std=scale.std if scale else None,
        action_spread=scale.spread if scale else None,
        trials=[_as_a_trial(outcome, winner, confirmation) for outcome in findings.outcomes.values()],
        not_tried=[candidate.settings() for candidate in findings.not_tried],
        interrupted=is_interrupted,
        seconds=searched.seconds,
        old_record_file=old.record_path,
        log_file=recording.log_path,
        **_figures(old.record, new.record if winner else None, took_turns=confirmation.pairs > 0),
    )
    if winner:
        result = _with_the_winner(result, winner, confirmation).changed(
            new_record_file=new.record_path,
            unseen_observations=_has_unseen_observations(searched.original, confirmation),
        )
        settings_file = (new.record_path or recording.log_path).with_suffix(".settings.yaml")
        try:
            write_settings_file(settings_file, winner.candidate.applied_to(order.spec), new.record, result.confirmed)
            result = result.changed(settings_file=settings_file)
        except InputError as error:
            problems.append(error.message)
    unjudged = sorted(limits_of(order.spec).keys() - new.record.limits.keys())
    exit_code = _exit_code(result, new.record.passed and not unjudged, confirmation, problems)
    for budget in unjudged:
        problems.append(
            message(
                "{budget} was not judged, since only a confirmation times enough requests.", budget=setting_name(budget)
            )
        )
    return new.changed(
        baseline=old if winner else None,
        optimization=result,
        error=joined(problems) if problems else None,
        exit_code=exit_code,
    )


def _record_the_trial(search_order: Order, recording: Recording, winner: Outcome, searched: Searched) -> Ending:
    assert winner.launch
    order = search_order.changed(spec=winner.candidate.applied_to(search_order.spec))
    subject = recording.subject
    with open_recording(order, subject.deployment, order.secrets(), Progress(), subject.clock) as own:
        return own.conclude(Measurement([winner.launch], searched.others), None)


def _figures(old: Record, new: Record | None, took_turns: bool) -> dict[str, BeforeAndAfter]:
    def of(record: Record) -> dict[str, float | None]:
        return {
            "latency_p50_ms": percentile(record.samples.request_ms, 50),
            "latency_p95_ms": record.summary.latency_p95_ms,
            "peak_memory_gib": record.summary.peak_memory_gib,
            "startup_s": startup_s(record),
        }

    after = of(new) if new else {}
    figures = {key: BeforeAndAfter(old=before, new=after.get(key)) for key, before in of(old).items()}
    if new and not took_turns:
        # Times from different moments show the host's drift as much as the change.
        for key in ("latency_p50_ms", "latency_p95_ms", "startup_s"):
            figures[key] = BeforeAndAfter(old=None, new=None)
    return figures


def _with_the_winner(result: Optimization, winner: Outcome, confirmation: Confirmation) -> Optimization:
    first_startup_s = None
    if winner.launch:
        readings = winner.launch.readings
        first_startup_s = (readings.load_s or 0) + (readings.first_request_ms or 0) / 1e3
    gain = confirmation.gain
    interval: Interval = (None, None)
    if gain and (confirmation.has_passed or _is_undecided(confirmation)):
        interval = gain.interval
    return result.changed(
        settings=winner.candidate.settings(),
        confirmed=confirmation.has_passed,
        why_unconfirmed=None if confirmation.has_passed else _why_unconfirmed(confirmation),
        speedup=gain.value if gain else winner.gain,
        speedup_interval=interval,
        pairs=confirmation.pairs,
        action_difference=confirmation.actions or winner.actions,
        first_startup_s=first_startup_s,
    )


def _has_unseen_observations(original: Original, confirmation: Confirmation) -> bool:
    """The search and the confirmation each begin with their own half of the user's data."""
    if not confirmation.actions:
        return False
    return _least_recorded_steps(original) >= 2 * confirmation.actions.recorded_observations


def _least_recorded_steps(original: Original) -> int:
    """Each request of a replay stands for the steps that the robot executes, but an episode's last perhaps for one."""
    workload, plan = original.record.workload, original.launch.plan
    if workload.replay is None:
        return workload.own_frames
    assert plan and workload.replay.all_requests
    episodes = workload.replay.episodes
    return episodes + (workload.replay.all_requests - episodes) * executed(plan.setup.protocol, plan.origins)


def _is_undecided(confirmation: Confirmation) -> bool:
    return confirmation.pairs >= LEAST_PAIRS and confirmation.gain is not None and confirmation.gain.is_undecided


def _why_unconfirmed(confirmation: Confirmation) -> str:
    if _is_undecided(confirmation):
        return "It measured faster, but the launches varied too much to show that it is."
    if confirmation.cut_by is None:
        return "The confirmation had too few pairs of launches."
    if isinstance(confirmation.cut_by, OutOfTime):
        return "The time ran out before the confirmation was done."
    return "The search was interrupted before the confirmation was done."


def _as_a_trial(outcome: Outcome, winner: Outcome | None, confirmation: Confirmation) -> Trial:
    if outcome is not winner:
        verdict = outcome.loss or _loss_by_speed(outcome, winner)
    elif confirmation.has_passed:
        verdict = Loss("kept", "It won, and the confirmation bore that out.")
    else:
        verdict = Loss("kept", "It is the best so far, and is not confirmed.")
    return Trial(
        settings=outcome.candidate.settings(),
        status=verdict.status,
        reason=verdict.reason,
        speedup=outcome.gain,
        action_rmse=outcome.actions.rmse if outcome.actions else None,
        seconds=round(outcome.seconds, 1),
    )


def _loss_by_speed(outcome: Outcome, winner: Outcome | None) -> Loss:
    assert outcome.gain
    if outcome.gain * NOISE < 1:
        return Loss("not_faster", "It is slower than the original.")
    if outcome.gain < NOISE:
        return Loss("not_faster", "It is no faster than the original, within noise.")
    if winner is None or outcome.gain > (winner.gain or 0) * NOISE:
        return Loss("unfinished", "It looked faster, and the search ended before its actions were compared.")
    if outcome.gain * NOISE < (winner.gain or 0):
        return Loss("not_faster", "It is slower than the winner.")
    return Loss("not_faster", "It is as fast as the winner within noise, and no simpler or more exact.")


def _exit_code(result: Optimization, has_passed: bool, confirmation: Confirmation, problems: list[Message]) -> int:
    if result.interrupted:
        assert confirmation.cut_by
        return Fault.of(confirmation.cut_by).exit_code
    if problems:
        return InputError.exit_code
    if not has_passed:
        return CheckError.exit_code
    if result.settings and not result.confirmed:
        return EXIT_CODES["cannot_tell"]
    return 0

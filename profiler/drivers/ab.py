"""`ab`: measures fresh pairs of two policies until it can tell whether NEW is worse, or the time is up."""

from contextlib import ExitStack
from dataclasses import replace

from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message, joined
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.compare.comparison import EXIT_CODES, compare
from vlaprof.profiler.compare.ratio import LEAST_PAIRS
from vlaprof.profiler.drivers.device import holding_the_device
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.enough import LONGEST_AB_S, has_enough_pairs
from vlaprof.profiler.drivers.pair import Outlook, Pair
from vlaprof.profiler.drivers.pairs import NEW, OLD, Pairs
from vlaprof.profiler.drivers.recording import Recording, open_recording, raise_if_a_refusal
from vlaprof.profiler.drivers.time_limit import TimeLimit
from vlaprof.profiler.measure.alarm import OutOfTime
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.processes.signals import signals_held
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.record.schema import TimeUp
from vlaprof.profiler.spec.rules import Rules


def run_pairs(
    order: Order, deployments: tuple[Deployment, Deployment], progress: Progress, clock: Clock, spent_s: float = 0.0
) -> Ending:
    """`order` is NEW's, and has OLD's as its baseline. OLD's deployment comes first."""
    assert order.baseline
    limit = TimeLimit.of_a_command(clock, order.spec.max_time, LONGEST_AB_S, spent_s)
    of_both = order.secrets()
    with (
        open_recording(order.baseline, deployments[0], of_both, progress, clock, OLD) as old,
        open_recording(order, deployments[1], of_both, progress, clock, NEW) as new,
    ):
        measured = Pairs()
        old_others = new_others = None
        error: BaseException | None = None
        time_up: dict[str, TimeUp] = {}
        try:
            with limit.enforced(), ExitStack() as devices:
                old_others = new_others = devices.enter_context(holding_the_device(old.subject, progress))
                if deployments[0].target.device != deployments[1].target.device:
                    new_others = devices.enter_context(holding_the_device(new.subject, progress))
                limit = limit.after_waiting(LONGEST_AB_S)
                while True:
                    began_s = clock.now_s()
                    pair = _measure_the_next(measured, old, new, order, limit, progress)
                    measured = measured.with_another(pair)
                    pair.raise_if_cut_short()
                    has_time = limit.allows_another_round(began_s, sum(each.once_s for each in pair.launches.values()))
                    if has_enough_pairs(old, new, measured, order.rules, has_time):
                        break
                    if limit.given_s and not has_time:
                        time_up = {OLD: limit.time_up(), NEW: limit.time_up()}
                        break
        except OutOfTime:
            if measured.pairs and measured.pairs[0].error is None:
                finished = tuple(pair for pair in measured.pairs if pair.error is None)
                unfinished = measured.pairs[-1].launches if measured.pairs[-1].error else {}
                time_up = {label: limit.time_up(unfinished.get(label)) for label in (OLD, NEW)}
                measured = replace(measured, pairs=finished)
            else:
                last_started = NEW if measured.launches(NEW) else OLD
                error = limit.too_short(measured.launches(OLD) + measured.launches(NEW), last_started)
        except BaseException as caught:
            error = caught
        if error:
            raise_if_a_refusal(error, measured.launches(OLD) + measured.launches(NEW))
        # A fault names its side, and has cut both short.
        with signals_held():
            old_ending = old.conclude(measured.measurement(OLD, old_others, time_up.get(OLD)), error)
            new_ending = new.conclude(measured.measurement(NEW, new_others, time_up.get(NEW)), error)
    return _compare(old_ending, new_ending, order.rules)


def _measure_the_next(
    measured: Pairs, old: Recording, new: Recording, order: Order, limit: TimeLimit, progress: Progress
) -> Pair:
    ordinal = len(measured.pairs) + 1
    wanted = order.spec.launches or LEAST_PAIRS
    keeps_its_length = bool(new.subject.deployment.protocol.requests) and bool(order.spec.launches)
    allowance = limit.allowance(wanted, needs_every_launch=True, keeps_its_length=keeps_its_length)
    progress = limit.shown_in(progress, is_open_ended=not order.spec.launches).prefixed(f"Pair {ordinal}. ")
    outlook = Outlook(pairs_to_come=max(0, wanted - ordinal), allowance=allowance)
    return measured.measure_the_next(old.subject, new.subject, order.rules, progress, outlook)


def _compare(old: Ending, new: Ending, rules: Rules) -> Ending:
    assert old.record and new.record
    write_problems = [side.error for side in (old, new) if side.error]
    ending = new.changed(baseline=old, error=_in_one_message(write_problems))
    if new.fault:
        return ending
    try:
        comparison = compare(old.record, new.record, rules)
    except InputError as error:
        return ending.changed(exit_code=error.exit_code, error=_in_one_message([error.message, *write_problems]))
    exit_code = InputError.exit_code if write_problems else EXIT_CODES[comparison.verdict]
    return ending.changed(exit_code=exit_code, comparison=comparison)


def _in_one_message(problems: list[Message]) -> Message | None:
    return joined(problems) if problems else None

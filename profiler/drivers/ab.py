"""`ab`: measures fresh pairs of two policies until it can tell whether NEW is worse, or the time is up."""

from contextlib import ExitStack

from vlaprof.common.errors import InputError
from vlaprof.common.messages import Message, joined
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.compare.comparison import EXIT_CODES, compare
from vlaprof.profiler.drivers.device import holding_the_device
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.enough import DEFAULT_AB_TIME_S, has_enough_pairs
from vlaprof.profiler.drivers.pairs import NEW, OLD, Pairs
from vlaprof.profiler.drivers.recording import open_recording, raise_if_a_refusal
from vlaprof.profiler.drivers.time_limit import TimeLimit
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.processes.signals import signals_held
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.spec.rules import Rules


def run_pairs(order: Order, deployments: tuple[Deployment, Deployment], progress: Progress, clock: Clock) -> Ending:
    """`order` is NEW's, and has OLD's as its baseline. OLD's deployment comes first."""
    assert order.baseline
    of_both = order.secrets()
    with (
        open_recording(order.baseline, deployments[0], of_both, progress, clock, OLD) as old,
        open_recording(order, deployments[1], of_both, progress, clock, NEW) as new,
    ):
        measured = Pairs()
        old_others = new_others = error = None
        try:
            with ExitStack() as devices:
                old_others = new_others = devices.enter_context(holding_the_device(old.subject, progress))
                if deployments[0].target.device != deployments[1].target.device:
                    new_others = devices.enter_context(holding_the_device(new.subject, progress))
                time_limit = TimeLimit.from_now(clock, order.spec.max_time or DEFAULT_AB_TIME_S)
                while True:
                    began_s = clock.now_s()
                    prefix = time_limit.announce(f"Pair {len(measured.pairs) + 1}")
                    pair = measured.measure_the_next(old.subject, new.subject, order.rules, progress.prefixed(prefix))
                    measured = measured.with_another(pair)
                    pair.raise_if_cut_short()
                    if has_enough_pairs(old, new, measured, order.rules, time_limit.allows_another_round(began_s)):
                        break
        except BaseException as caught:
            raise_if_a_refusal(caught, measured.launches(OLD) + measured.launches(NEW))
            error = caught
        # A fault names its side, and has cut both short.
        with signals_held():
            old_ending = old.conclude(measured.measurement(OLD, old_others), error)
            new_ending = new.conclude(measured.measurement(NEW, new_others), error)
    return _compare(old_ending, new_ending, order.rules)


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

"""Holds the search's winner against the original, in the pairs of an `ab`."""

from dataclasses import dataclass, replace

from vlaprof.common.errors import VlaprofError, printable
from vlaprof.profiler.compare.actions import ActionDifference, action_difference
from vlaprof.profiler.compare.ratio import LEAST_PAIRS
from vlaprof.profiler.compare.verdict import judge_figures
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.optimize.findings import NOISE, Loss, Outcome
from vlaprof.profiler.drivers.optimize.judging import loss_by_the_actions, loss_by_the_record
from vlaprof.profiler.drivers.optimize.schedule import Schedule
from vlaprof.profiler.drivers.pairs import NEW, OLD, Pairs
from vlaprof.profiler.drivers.recording import Recording, open_recording
from vlaprof.profiler.measure.alarm import OutOfTime, cut_after
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.own_server import own_deployment
from vlaprof.profiler.measure.processes.signals import signals_held
from vlaprof.profiler.measure.progress import Progress, duration
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.record.schema import Interval, OtherProcesses
from vlaprof.profiler.record.statistics import percentile
from vlaprof.profiler.spec.rules import Rules

_MOST_PAIRS = 8
_NARROW_FACTOR = 1.08
_RULES = Rules(stat="p50", vary=["all"])


@dataclass(frozen=True)
class Gain:
    value: float
    interval: Interval

    @classmethod
    def of(cls, old: Record, new: Record) -> "Gain":
        of_the_medians = percentile(old.samples.request_ms, 50) / percentile(new.samples.request_ms, 50)
        # The sides are swapped, so that a gain needs as much proof as a regression does.
        ratio = judge_figures(new, old, _RULES).ratios["p50"].stated_as(of_the_medians)
        return cls(ratio.value, ratio.interval)

    @property
    def is_shown(self) -> bool:
        return (self.interval[0] or 0) > 1

    @property
    def is_undecided(self) -> bool:
        """It measured faster, and the interval is too wide to show that."""
        return not self.is_shown and self.value >= NOISE

    @property
    def is_narrow(self) -> bool:
        return (self.interval[0] or 0) * _NARROW_FACTOR >= self.value


@dataclass(frozen=True)
class Confirmation:
    pairs: int = 0
    """Those that were completed."""
    old: Ending | None = None
    new: Ending | None = None
    """These two have the records of those pairs."""
    gain: Gain | None = None
    actions: ActionDifference | None = None
    loss: Loss | None = None
    cut_by: BaseException | None = None
    """The time limit, or an interrupt."""

    @property
    def has_passed(self) -> bool:
        return self.loss is None and self.gain is not None and self.gain.is_shown


@dataclass(frozen=True)
class Confirmer:
    order: Order
    schedule: Schedule
    action_limit: float
    others: OtherProcesses | None
    progress: Progress

    def confirm(self, outcome: Outcome) -> Confirmation:
        """The caller holds the device."""
        length = self.schedule.pair_length(outcome)
        old_spec = self.order.spec.changed(requests=length.requests)
        if length.warmup is not None:
            old_spec = old_spec.changed(warmup=length.warmup)
        old_order = self.order.changed(spec=old_spec)
        new_order = self.order.changed(spec=outcome.candidate.applied_to(old_spec))
        shared = (self.order.secrets(), self.progress, self.schedule.limit.clock)
        with (
            own_deployment(old_order.spec, self.order.pickled_policy) as old_deployment,
            own_deployment(new_order.spec, self.order.pickled_policy) as new_deployment,
            open_recording(old_order, old_deployment, *shared, OLD) as old,
            open_recording(new_order, new_deployment, *shared, NEW) as new,
        ):
            hangs_after_s = self.schedule.pair_hangs_after_s(outcome, length.requests)
            measured, confirmation = self._measure_pairs(old, new, hangs_after_s)
            with signals_held():
                if not measured.pairs:
                    old.abandon()
                    new.abandon()
                    return confirmation
                old_ending = old.conclude(measured.measurement(OLD, self.others), None)
                new_ending = new.conclude(measured.measurement(NEW, self.others), None)
        return replace(confirmation, old=old_ending, new=new_ending)

    def _measure_pairs(self, old: Recording, new: Recording, hangs_after_s: float) -> tuple[Pairs, Confirmation]:
        """A pair that is cut short is dropped, and those before it still count."""
        measured = Pairs()
        confirmation = Confirmation()
        limit = self.schedule.limit
        try:
            while True:
                began_s = limit.clock.now_s()
                progress = self.progress.prefixed(f"Confirming, pair {len(measured.pairs) + 1}. ")
                with cut_after(min(self.schedule.left_s(), hangs_after_s)):
                    pair = measured.measure_the_next(old.subject, new.subject, _RULES, progress)
                pair.raise_if_cut_short()
                confirmation = self._judge(old, new, measured.with_another(pair))
                measured = measured.with_another(pair)
                if confirmation.loss or self._is_enough(confirmation, limit.allows_another_round(began_s)):
                    break
        except KeyboardInterrupt as error:
            if isinstance(error, OutOfTime) and self.schedule.left_s() > 0:
                reason = f"A pair of launches hung, and was cut after {duration(hangs_after_s)}."
                return measured, replace(confirmation, loss=Loss("failed", reason))
            confirmation = replace(confirmation, cut_by=error)
        except VlaprofError as error:
            reason = printable(new.subject.redactor.hide(str(error)))
            return measured, replace(confirmation, loss=Loss("failed", reason))
        has_had_its_chance = confirmation.pairs >= LEAST_PAIRS and (
            confirmation.cut_by is None or isinstance(confirmation.cut_by, OutOfTime)
        )
        gain = confirmation.gain
        if has_had_its_chance and gain and not gain.is_shown and not gain.is_undecided:
            low, high = gain.interval
            reason = f"Its gain was {gain.value:.2f}× ({low:.2f}× to {high:.2f}×), so it did not measure faster."
            confirmation = replace(confirmation, loss=Loss("not_faster", reason))
        return measured, confirmation

    def _judge(self, old: Recording, new: Recording, measured: Pairs) -> Confirmation:
        before = old.draft(measured.measurement(OLD, self.others))
        after = new.draft(measured.measurement(NEW, self.others))
        actions = action_difference(before, after)
        loss = loss_by_the_actions(actions, self.action_limit) or loss_by_the_record(after, self.order.spec)
        if loss is None and before.summary.latency_p95_ms is None:
            loss = loss_by_the_record(before, self.order.spec)
        return Confirmation(
            pairs=len(measured.pairs),
            gain=None if loss else Gain.of(before, after),
            actions=None if isinstance(actions, str) else actions,
            loss=loss,
        )

    def _is_enough(self, confirmation: Confirmation, has_time_for_another: bool) -> bool:
        assert confirmation.gain
        if self.order.spec.launches:
            return confirmation.pairs >= self.order.spec.launches
        if confirmation.pairs < LEAST_PAIRS:
            # The first pair has the actions too, so it says little about how long the next will take.
            return False
        gain = confirmation.gain
        is_settled = gain.is_narrow and (gain.is_shown or gain.value <= 1)
        return is_settled or confirmation.pairs >= _MOST_PAIRS or not has_time_for_another

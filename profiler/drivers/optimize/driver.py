"""The driver: the original, the trials, and the confirmation of the best, all within one time limit."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.compare.actions import action_difference
from vlaprof.profiler.drivers.device import holding_the_device
from vlaprof.profiler.drivers.ending import Ending
from vlaprof.profiler.drivers.optimize.candidates import Situation, candidates
from vlaprof.profiler.drivers.optimize.conclusion import Searched, conclude
from vlaprof.profiler.drivers.optimize.confirmation import Confirmation, Confirmer
from vlaprof.profiler.drivers.optimize.findings import Findings, Loss, Outcome, name_of
from vlaprof.profiler.drivers.optimize.judging import ActionScale
from vlaprof.profiler.drivers.optimize.schedule import DEFAULT_MAX_TIME_S, Schedule
from vlaprof.profiler.drivers.optimize.trials import Bench, Original, TrialOrder, for_the_search
from vlaprof.profiler.drivers.recording import Recording, open_recording, raise_if_a_refusal
from vlaprof.profiler.drivers.time_limit import TimeLimit
from vlaprof.profiler.measure.alarm import OutOfTime, cut_after
from vlaprof.profiler.measure.devices.machine import cpu_has_bf16
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.measure.processes.signals import signals_held
from vlaprof.profiler.measure.progress import Progress, duration
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.record.figures import L95, number
from vlaprof.profiler.record.schema import OtherProcesses

_WRITING_S = 3.0
"""Kept back for starting vlaprof itself, stopping the servers and writing the results."""
_MOST_CONFIRMATIONS = 3
_NO_BUDGETS = {"max_p95_ms": None, "min_d": None, "must_keep_up": None}


def optimize(order: Order, deployment: Deployment, progress: Progress, clock: Clock) -> Ending:
    total_s = order.spec.max_time or DEFAULT_MAX_TIME_S
    began_s = clock.now_s()
    limit = TimeLimit.from_now(clock, total_s - min(_WRITING_S, total_s / 10))
    # The trials send their requests back to back, and too few for these budgets.
    search_order = order.changed(spec=order.spec.changed(rate=None, launches=None, **_NO_BUDGETS))
    with (
        open_recording(search_order, for_the_search(deployment), order.secrets(), progress, clock) as recording,
        ExitStack() as device,
        closing(Bench(recording, order.spec, order.pickled_policy, progress)) as bench,
    ):
        others = None
        try:
            with cut_after(limit.deadline_s - clock.now_s()):
                others = device.enter_context(holding_the_device(recording.subject, progress))
                original = bench.measure_the_original(total_s)
        except BaseException as error:
            bench.close()
            return _without_an_original(recording, bench, others, error, total_s)
        _require_a_basis(original)
        action_limit, scale = order.rules.max_action_error, None
        if action_limit is None:
            assert original.record.samples.actions
            scale = ActionScale.of(original.record.samples.actions)
            action_limit = scale.default_limit
        progress.note(
            f"The original takes {number(original.request_s * 1e3)} ms. "
            f"Its actions may move by an RMSE of {action_limit:g}."
        )

        run = _Run(order, Schedule(limit, total_s, order.spec, original), action_limit, Findings(), progress)
        confirmation = Confirmation()
        try:
            run.search(bench)
            bench.close()
            confirmation = run.confirm_the_best(others)
        except KeyboardInterrupt as interrupt:
            confirmation = Confirmation(cut_by=interrupt)
        with signals_held():
            bench.close()
            searched = Searched(original, run.findings, action_limit, scale, others, clock.now_s() - began_s)
            return conclude(order, search_order, recording, searched, confirmation)


@dataclass(frozen=True)
class _Run:
    order: Order
    schedule: Schedule
    action_limit: float
    findings: Findings
    progress: Progress

    def search(self, bench: Bench) -> None:
        findings, schedule = self.findings, self.schedule
        for candidate in candidates(self._situation(), findings):
            allowed_s = schedule.allowed_s(candidate, findings)
            if allowed_s is None:
                findings.not_tried.append(candidate)
                continue
            name = name_of(candidate.settings())
            progress = self.progress.prefixed(f"Trial {len(findings.outcomes) + 1}, {name}. ")
            if_cut = schedule.loss_if_cut(candidate, allowed_s)
            trial = TrialOrder(candidate, allowed_s, if_cut, self._read_out_deadline_s(), self.action_limit, progress)
            outcome = bench.run(trial, schedule.original, findings)
            findings.add(outcome)
            self.progress.note(f"{name}: {_in_brief(outcome, findings.leader())}")

    def confirm_the_best(self, others: OtherProcesses | None) -> Confirmation:
        """One that fails leaves its place to the next best. One that is undecided keeps it."""
        confirmer = Confirmer(self.order, self.schedule, self.action_limit, others, self.progress)
        for _ in range(_MOST_CONFIRMATIONS):
            best = self.findings.next_to_confirm()
            if best is None:
                break
            if self.schedule.left_s() < 2 * self.schedule.original.prepare_s:
                return Confirmation(cut_by=OutOfTime())
            confirmation = confirmer.confirm(best)
            if confirmation.loss is None:
                return confirmation
            self._reject(replace(best, actions=confirmation.actions or best.actions), confirmation.loss)
            if confirmation.cut_by:
                return Confirmation(cut_by=confirmation.cut_by)
        for outcome in self.findings.contenders():
            reason = f"It was not confirmed, because {_MOST_CONFIRMATIONS} better trials had all failed that."
            self.findings.reject(outcome, Loss("unfinished", reason))
        return Confirmation()

    def _reject(self, best: Outcome, loss: Loss) -> None:
        name = name_of(best.candidate.settings())
        reason = f"It failed the confirmation. {loss.reason}"
        self.findings.reject(best, Loss(loss.status, reason))
        self.progress.note(f"{name}: {reason}")
        if loss.status != "actions_differ":
            return
        for outcome in self.findings.contenders():
            if outcome.candidate.includes(best.candidate):
                reason = f"It shares the changes of {name}, whose actions failed the confirmation."
                self.findings.reject(outcome, Loss("actions_differ", reason))

    def _read_out_deadline_s(self) -> float:
        """A trial that may lead can take a little of the confirmation's time, and the first leader all of it."""
        leader = self.findings.leader()
        if leader is None:
            return self.schedule.limit.deadline_s
        now_s = self.schedule.limit.clock.now_s()
        wanted_s = now_s + self.schedule.trials_left_s(leader) + self.schedule.original.read_out_s
        return min(wanted_s, self.schedule.limit.deadline_s)

    def _situation(self) -> Situation:
        assert self.order.search
        record = self.schedule.original.record
        threads = record.runtime_settings.get("torch_threads")
        return Situation(
            device="cuda" if record.device.kind == "cuda" else "cpu",
            precision=record.protocol.precision,
            steps_to_try=[steps for steps in self.order.search.try_steps if steps != record.protocol.integration_steps],
            threads=threads if isinstance(threads, int) and self.order.spec.threads is None else None,
            cores=record.host.cores_within_the_quota(),
            cpu_has_bf16=cpu_has_bf16(),
            has_torch="torch" in record.versions,
        )


def _in_brief(outcome: Outcome, leader: Outcome | None) -> str:
    if outcome.loss:
        return outcome.loss.reason
    if outcome is leader:
        return f"{outcome.gain:.2f}× as fast, and the best so far."
    return f"{outcome.gain:.2f}× as fast."


def _require_a_basis(original: Original) -> None:
    record = original.record
    if record.summary.latency_p95_ms is None:
        reason = record.summary.why_missing(L95.key)
        raise InputError(message("The policy has no latency to improve on. {reason}", reason=reason))
    actions = action_difference(record, record)
    if isinstance(actions, str):
        raise InputError(f"No speed-up could be checked against the policy's actions. {actions}")


def _without_an_original(
    recording: Recording, bench: Bench, others: OtherProcesses | None, error: BaseException, total_s: float
) -> Ending:
    if isinstance(error, OutOfTime):
        raise InputError(
            message(
                "{time} was too short to measure even the original policy. Raise {--max-time}.", time=duration(total_s)
            )
        ) from None
    launch = bench.cut_short(error)
    raise_if_a_refusal(error, [launch])
    return recording.conclude(Measurement([launch], others), error)

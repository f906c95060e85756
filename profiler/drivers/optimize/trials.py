"""Runs the trials. The original's server rests beside each, and takes turns with it, so that drift cancels."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from statistics import median

from vlaprof.common.errors import OutOfMemoryError, PolicyError, SpeedupError, VlaprofError, printable
from vlaprof.profiler.compare.actions import action_difference
from vlaprof.profiler.drivers.optimize.findings import Candidate, Findings, Loss, Outcome
from vlaprof.profiler.drivers.optimize.judging import loss_by_the_actions, loss_by_the_record
from vlaprof.profiler.drivers.recording import Recording
from vlaprof.profiler.measure.alarm import OutOfTime, cut_after
from vlaprof.profiler.measure.evidence import Measurement
from vlaprof.profiler.measure.launch import LaunchRequest, LaunchResult, Plan, Subject
from vlaprof.profiler.measure.own_server import own_deployment
from vlaprof.profiler.measure.processes.stops import MEASURING_AGAIN, StoppedError
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.measure.session import Session
from vlaprof.profiler.measure.timing import UNAFFECTED_BY_A_PAUSE_S
from vlaprof.profiler.record.record import Record
from vlaprof.profiler.spec.run import Spec

TIMED_REQUESTS = 4
"""For the memory and the checks. The gain comes from the turns."""
_ACTIONS_SHARE = 0.025
"""Of the whole time, for the actions of one trial."""
_LEAST_ACTION_SAMPLES = 4
_TURN_S = 0.1
_LONGEST_TURN = 10
_LEAST_ROUNDS = 2
_MOST_ROUNDS = 12
_ROUNDS_ALWAYS_AFFORDED = 4
_TURNS_S = 6.0
_CLEAR_FACTOR = 1.25
"""A trial whose every round is this far from the leader needs no more rounds."""


def for_the_search(deployment: Deployment, request_s: float | None = None) -> Deployment:
    """Short, and with other observations than the confirmation's."""
    is_slow = request_s is None or request_s >= UNAFFECTED_BY_A_PAUSE_S
    protocol = deployment.protocol.with_values(
        seed=(deployment.protocol.seed + 1) % 2**32, requests=TIMED_REQUESTS, warmup=1 if is_slow else 3
    )
    return replace(deployment, protocol=protocol)


@dataclass(frozen=True)
class Original:
    launch: LaunchResult
    record: Record
    request_s: float
    prepare_s: float
    """From its start until it was warm."""
    read_out_s: float
    """Mostly for its actions."""
    action_samples: int
    """On so many observations the trials' actions are compared. A slow policy has fewer than its confirmation."""

    @property
    def action_s(self) -> float:
        """What the actions for one observation cost. Some policies that draw noise are asked twice."""
        sample = self.launch.actions
        is_asked_twice = sample is not None and len(sample.reseeded) == len(sample.seeded)
        return self.request_s * (2 if is_asked_twice else 1)


class Bench:
    """It must be closed."""

    def __init__(self, recording: Recording, spec: Spec, pickled_policy: str | None, progress: Progress) -> None:
        self._recording = recording
        self._spec = spec
        self._pickled_policy = pickled_policy
        self._progress = progress
        self._clock = recording.subject.clock
        self._session = Session(recording.subject, LaunchRequest(progress.prefixed("The original. ")))
        self._is_original_running = True
        self._is_closed = False

    def measure_the_original(self, total_s: float) -> Original:
        began_s = self._clock.now_s()
        plan = self._session.prepare()
        prepared_s = self._clock.now_s()
        assert self._spec.action_samples
        # A policy that draws noise may be asked twice for each.
        affordable = int(_ACTIONS_SHARE * total_s / (2 * plan.request_s))
        action_samples = min(self._spec.action_samples, max(_LEAST_ACTION_SAMPLES, affordable))
        launch = _read_out(self._session, plan, action_samples)
        read_out_s = self._clock.now_s() - prepared_s
        record = self._recording.draft(Measurement([launch]))
        request_s = median(record.samples.request_ms) / 1e3
        if plan.request_s < UNAFFECTED_BY_A_PAUSE_S:
            request_s = median(_take_a_turn(self._session, request_s) for _ in range(_ROUNDS_ALWAYS_AFFORDED))
        self._session.server.rest()
        # On some GPUs the driver cannot say which server holds what, and a budget needs that.
        needs_memory = self._spec.max_memory_gib is not None or self._spec.min_d is not None
        is_gpu = self._recording.subject.deployment.target.is_gpu
        if (needs_memory and is_gpu) or not self._session.server.second_server_fits(2 * (plan.load_bytes or 0)):
            self.close()
        return Original(launch, record, request_s, prepared_s - began_s, read_out_s, action_samples)

    def cut_short(self, error: BaseException) -> LaunchResult:
        """What had been seen of the original."""
        return self._session.cut_short(error)

    def close(self) -> None:
        self._is_original_running = False
        if not self._is_closed:
            self._is_closed = True
            self._session.close()

    def run(self, trial: "TrialOrder", original: Original, findings: Findings) -> Outcome:
        """A trial that fails or hangs gives an outcome like any other."""
        began_s = self._clock.now_s()
        outcome = Outcome(trial.candidate, seconds=0)
        was_beside_the_original = not self._is_closed
        session = None
        try:
            with self._subject_for(trial.candidate, original) as subject:
                assert original.launch.plan
                session = Session(subject, LaunchRequest(trial.progress, origins=original.launch.plan.origins))
                with closing(session):
                    with cut_after(trial.allowed_s):
                        plan = session.prepare()
                        outcome = replace(outcome, startup_s=self._clock.now_s() - began_s)
                        trial.progress.phase("Timing it against the original")
                        gain = self._measure_the_gain(session, plan, original, findings.leader())
                        outcome = replace(outcome, gain=gain)
                    if findings.could_lead(trial.candidate, gain):
                        with cut_after(trial.read_out_deadline_s - self._clock.now_s()):
                            launch = _read_out(session, plan, original.action_samples)
                        outcome = self._judged(outcome, launch, original, trial.action_limit)
        except OutOfTime:
            # One that was fast, and ran out of time in the test of its actions, is left to the confirmation.
            if outcome.gain is None:
                outcome = replace(outcome, loss=trial.loss_if_cut)
        except StoppedError:
            self._progress.note(MEASURING_AGAIN)
            return self.run(trial.after(self._clock.now_s() - began_s), original, findings)
        except VlaprofError as error:
            has_loaded = session is not None and session.cut_short(error).readings.load_s is not None
            if was_beside_the_original and _may_be_the_originals_doing(error, has_loaded):
                self._progress.note("A trial did not start beside the original, so the trials now run alone.")
                self.close()
                return self.run(trial.after(self._clock.now_s() - began_s), original, findings)
            reason = printable(self._recording.subject.redactor.hide(str(error)))
            unusable = error.speedup if isinstance(error, SpeedupError) else None
            outcome = replace(outcome, loss=Loss("failed", reason), unusable=unusable)
        return replace(outcome, seconds=self._clock.now_s() - began_s)

    @contextmanager
    def _subject_for(self, candidate: Candidate, original: Original) -> Iterator[Subject]:
        """It shares the original's log, and the hashes of its weights."""
        spec = candidate.applied_to(self._recording.subject.spec)
        with own_deployment(spec, self._pickled_policy) as deployment:
            yield replace(self._recording.subject, spec=spec, deployment=for_the_search(deployment, original.request_s))

    def _judged(self, outcome: Outcome, launch: LaunchResult, original: Original, action_limit: float) -> Outcome:
        record = self._recording.draft(Measurement([launch]))
        actions = action_difference(original.record, record)
        loss = loss_by_the_actions(actions, action_limit) or loss_by_the_record(record, self._spec)
        return replace(outcome, launch=launch, loss=loss, actions=None if isinstance(actions, str) else actions)

    def _measure_the_gain(self, session: Session, plan: Plan, original: Original, leader: Outcome | None) -> float:
        gain_to_beat = leader.gain if leader and leader.gain else 1.0
        began_s = self._clock.now_s()
        gains: list[float] = []
        while len(gains) < _MOST_ROUNDS:
            own_s = _take_a_turn(session, plan.request_s)
            session.server.rest()
            gains.append(self._originals_turn_s(original) / own_s)
            session.server.wake()
            is_hopeless = max(gains) * _CLEAR_FACTOR < gain_to_beat
            is_clear = min(gains) > gain_to_beat * _CLEAR_FACTOR
            has_used_its_time = self._clock.now_s() - began_s > _TURNS_S
            if len(gains) >= _LEAST_ROUNDS and is_hopeless:
                break
            if has_used_its_time and len(gains) >= (_LEAST_ROUNDS + 1 if is_clear else _ROUNDS_ALWAYS_AFFORDED):
                break
        return median(gains)

    def _originals_turn_s(self, original: Original) -> float:
        if not self._is_original_running:
            return original.request_s
        try:
            self._session.server.wake()
            turn_s = _take_a_turn(self._session, original.request_s)
            self._session.server.rest()
        except PolicyError:
            self._progress.note("The original's server has failed, so the trials are held against its earlier time.")
            self._lose_the_original()
            return original.request_s
        except OutOfTime:
            # Its reply is still on the way, and would be taken for the next one's.
            self._lose_the_original()
            raise
        return turn_s

    def _lose_the_original(self) -> None:
        """For use during a trial, whose session must be closed before the original's is."""
        self._session.server.rest()
        self._is_original_running = False


@dataclass(frozen=True)
class TrialOrder:
    candidate: Candidate
    allowed_s: float
    """To start and to show its gain."""
    loss_if_cut: Loss
    read_out_deadline_s: float
    action_limit: float
    progress: Progress

    def after(self, spent_s: float) -> "TrialOrder":
        return replace(self, allowed_s=self.allowed_s - spent_s)


def _may_be_the_originals_doing(error: VlaprofError, has_loaded: bool) -> bool:
    """Memory, a GPU in exclusive mode, a port or a lock may admit only one."""
    if isinstance(error, SpeedupError) or not isinstance(error, PolicyError):
        return False
    return isinstance(error, OutOfMemoryError) or not has_loaded


def _read_out(session: Session, plan: Plan, action_samples: int) -> LaunchResult:
    session.start_timing()
    session.time(plan.requests)
    return session.read_out(action_samples)


def _take_a_turn(session: Session, request_s: float) -> float:
    """The median round trip, in seconds."""
    if request_s < UNAFFECTED_BY_A_PAUSE_S:
        # This one takes the cost of caches and clocks that have gone cold.
        session.send_untimed()
    count = min(_LONGEST_TURN, math.ceil(_TURN_S / request_s))
    return median(session.send_untimed().request_ms for _ in range(count)) / 1e3

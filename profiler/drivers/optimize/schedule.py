"""Divides the time between the trials and the confirmation, by estimates from the original's launch."""

import math
from dataclasses import dataclass

from vlaprof.profiler.compare.ratio import LEAST_PAIRS
from vlaprof.profiler.drivers.optimize.findings import Candidate, Findings, Loss, Outcome
from vlaprof.profiler.drivers.optimize.trials import Original
from vlaprof.profiler.drivers.time_limit import TimeLimit
from vlaprof.profiler.measure.progress import duration
from vlaprof.profiler.measure.timing import UNAFFECTED_BY_A_PAUSE_S
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.speedups import SPEEDUPS

DEFAULT_MAX_TIME_S = 900.0
_MOST_RESERVED_SHARE = 0.6
_MARGIN = 1.2
_SLIGHT_GAIN = 1.15
_CACHED_SHARE = 0.5
"""Of the time for compiling or exporting, about this much is spent again in a launch that finds the cache."""
_LEAST_BUILD_S = 20.0
_BUILD_SHARE = 0.4
"""Of the whole time, one trial may spend this much on compiling or exporting."""
_HANG_FACTOR = 6
_LEAST_PAIR_WAIT_S = 60.0
_REQUESTS_OF_THE_TURNS = 8
_LEAST_REQUESTS = 4
_SCORED_REQUESTS = math.ceil(LEAST_SCORED_REQUESTS / LEAST_PAIRS)
_WANTED_TIMING_S = 8.0
_SHORT_WARMUP = 2


@dataclass(frozen=True)
class PairLength:
    requests: int
    warmup: int | None
    """None leaves it as the protocol has it."""


@dataclass(frozen=True)
class Schedule:
    limit: TimeLimit
    total_s: float
    spec: Spec
    original: Original

    def left_s(self) -> float:
        return self.limit.deadline_s - self.limit.clock.now_s()

    def trials_left_s(self, leader: Outcome | None) -> float:
        """What remains once the confirmation has its share."""
        reserved_s = _MARGIN * self._confirmation_s(leader, self._least_requests(leader))
        return self.left_s() - min(reserved_s, _MOST_RESERVED_SHARE * self.total_s)

    def allowed_s(self, candidate: Candidate, findings: Findings) -> float | None:
        """After this the trial is cut. None if there is too little time to begin it."""
        leader = findings.leader()
        left_s = self.trials_left_s(leader)
        usual_s = self._usual_s(candidate)
        # Finding a real gain is worth more than confirming a slight one, or none.
        has_little_to_confirm = leader is None or (leader.gain or 1) < _SLIGHT_GAIN
        if has_little_to_confirm:
            left_s = max(left_s, self.left_s() / 2)
        if leader is None and left_s < usual_s:
            left_s = self.left_s()
        if left_s < usual_s:
            return None
        return min(left_s, self._longest_s(candidate))

    def loss_if_cut(self, candidate: Candidate, allowed_s: float) -> Loss:
        if _builds(candidate) or allowed_s < self._longest_s(candidate):
            reason = f"It ran out of time after {duration(allowed_s)}, so its speed is not known. Allow more time."
            return Loss("unfinished", reason)
        return Loss("failed", f"It was cut after {duration(allowed_s)}: it hung, or is far slower than the original.")

    def _usual_s(self, candidate: Candidate) -> float:
        usual_s = self.original.prepare_s + _REQUESTS_OF_THE_TURNS * self.original.request_s
        if _builds(candidate):
            usual_s += min(_LEAST_BUILD_S, 0.05 * self.total_s)
        return usual_s

    def _longest_s(self, candidate: Candidate) -> float:
        if _builds(candidate):
            return self._usual_s(candidate) + _BUILD_SHARE * self.total_s
        return _HANG_FACTOR * self._usual_s(candidate) + 0.03 * self.total_s

    def pair_length(self, leader: Outcome) -> PairLength:
        """As many requests as a score needs, if half of the spare time pays for them."""
        least = self._least_requests(leader)
        spare_s = self.left_s() - _MARGIN * self._confirmation_s(leader, least)
        affordable = least + int(max(0.0, spare_s) / 2 / LEAST_PAIRS / self._both_requests_s(leader))
        warmup = None
        if self.spec.warmup is None and not self._affords_a_whole_warmup(leader):
            warmup = _SHORT_WARMUP
        return PairLength(self.spec.requests or max(least, min(affordable, _SCORED_REQUESTS)), warmup)

    def pair_hangs_after_s(self, leader: Outcome, requests: int) -> float:
        """One pair is a third of the confirmation, so this is far more than it should take."""
        return _LEAST_PAIR_WAIT_S + 2 * self._confirmation_s(leader, requests)

    def _least_requests(self, leader: Outcome | None) -> int:
        if self.spec.requests:
            return self.spec.requests
        if self.spec.max_p95_ms is not None or self.spec.min_d is not None or self.spec.must_keep_up:
            return _SCORED_REQUESTS
        timing_s = min(_WANTED_TIMING_S, 0.01 * self.total_s)
        return max(_LEAST_REQUESTS, min(_SCORED_REQUESTS, int(timing_s / self._both_requests_s(leader))))

    def _affords_a_whole_warmup(self, leader: Outcome | None) -> bool:
        return self._both_requests_s(leader) < 0.0002 * self.total_s

    def _both_requests_s(self, leader: Outcome | None) -> float:
        """One request of each side, with its share of the untimed ones that begin the turns."""
        gain = leader.gain if leader and leader.gain else 2.0
        both_s = self.original.request_s * (1 + 1 / gain)
        if self.spec.rate:
            both_s = max(both_s, 2 / self.spec.rate)
        return both_s if self.original.request_s >= UNAFFECTED_BY_A_PAUSE_S else 1.5 * both_s

    def _confirmation_s(self, leader: Outcome | None, requests: int) -> float:
        original = self.original
        building_s = max(0.0, leader.startup_s - original.prepare_s) if leader and leader.startup_s else 0.0
        warmup = self.spec.warmup or (25 if self._affords_a_whole_warmup(leader) else _SHORT_WARMUP)
        starts_s = 2 * original.prepare_s + _CACHED_SHARE * building_s
        pair_s = starts_s + (warmup + requests) * self._both_requests_s(leader)
        gain = leader.gain if leader and leader.gain else 2.0
        assert self.spec.action_samples
        actions_s = original.action_s * self.spec.action_samples * (1 + 1 / gain)
        return (self.spec.launches or LEAST_PAIRS) * pair_s + actions_s


def _builds(candidate: Candidate) -> bool:
    """Whether it compiles or exports."""
    return any(SPEEDUPS[name].group == "runtime" for name in candidate.speedups)

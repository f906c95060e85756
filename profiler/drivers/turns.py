"""`ab`: measures two policies in short turns, so that whatever the host does, it does to both."""

import math
import random
import secrets
from contextlib import ExitStack
from dataclasses import dataclass

from vlaprof.common.errors import InputError, PolicyError
from vlaprof.loadgen.sender import Clock
from vlaprof.profiler.compare.comparability import read_names, require_alike
from vlaprof.profiler.compare.comparison import EXIT_CODES, Comparison, compare, judge_ratios, ratios
from vlaprof.profiler.compare.ratio import LEAST_PAIRS
from vlaprof.profiler.measure.measurement import Measurement, Order, Outcome, Timer, deploy
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.server import Deployment
from vlaprof.profiler.record.schema import Pairing
from vlaprof.profiler.record.scoring import LEAST_SCORED_REQUESTS
from vlaprof.profiler.spec import Rules

DEFAULT_MAX_TIME_S = 180.0
_TURN_S = 0.1
_SHORTEST_TURN, _LONGEST_TURN = 2, 10
# Beside a request this long, what a pause does to caches and clocks is lost.
_NEEDS_NO_LEAD_S = 0.5


@dataclass(frozen=True)
class PairOutcome:
    old: Outcome
    new: Outcome
    comparison: Comparison | None
    problem: str | None
    exit_code: int


def measure_in_turns(old: Order, new: Order, rules: Rules, progress: Progress) -> PairOutcome:
    with deploy(old) as old_deployment, deploy(new) as new_deployment:
        return run_pairs((old, new), (old_deployment, new_deployment), rules, progress, Clock())


def run_pairs(
    orders: tuple[Order, Order],
    deployments: tuple[Deployment, Deployment],
    rules: Rules,
    progress: Progress,
    clock: Clock,
) -> PairOutcome:
    """Adds fresh pairs until it can tell, or the time is up."""
    with ExitStack() as stack:
        sides = []
        for label, order, deployment in zip(("OLD", "NEW"), orders, deployments, strict=True):
            sides.append(Measurement(order, deployment, progress, clock, label))
            stack.enter_context(sides[-1].keeping_faults())
        old, new = sides
        stack.enter_context(old.holding_the_device())
        if deployments[0].target.device == deployments[1].target.device:
            new.other_processes = old.other_processes
        else:
            stack.enter_context(new.holding_the_device())
        old.pairing = new.pairing = Pairing(id=secrets.token_hex(8), together=True)
        timer = Timer(old.spec.max_time or DEFAULT_MAX_TIME_S, clock, progress)
        while not _is_done(old, new, rules, timer):
            timer.begin_round(f"Pair {len(old.sessions) + 1}")
            _measure_pair(old, new, rules, progress)
    return _conclude(old, new, rules)


def _is_done(old: Measurement, new: Measurement, rules: Rules, timer: Timer) -> bool:
    pairs = len(old.sessions)
    if pairs and any(side.has_no_latency() for side in (old, new)):
        return True
    if old.spec.launches:
        return pairs >= old.spec.launches
    if pairs < LEAST_PAIRS or (not old.spec.requests and len(old.samples().request_ms) < LEAST_SCORED_REQUESTS):
        return False
    verdict, _ = judge_ratios(ratios(old.samples(), new.samples(), paired=True), rules, paired=True)
    return verdict != "cannot_tell" or not timer.allows_another_round()


def _measure_pair(old: Measurement, new: Measurement, rules: Rules, progress: Progress) -> None:
    assert old.pairing
    count = len(old.sessions)
    first, second = (new, old) if count % 2 else (old, new)
    if old.pairing.together:
        try:
            return _take_turns(first, second, rules)
        except PolicyError as error:
            if not isinstance(error, _NoRoomError) and "out of memory" not in str(error):
                raise
        progress.note("The two do not fit the device together, so whole launches take turns instead.")
        del old.sessions[count:], new.sessions[count:]
        old.pairing = new.pairing = old.pairing.changed(together=False)
    for side, other in ((first, second), (second, first)):
        with side.session(other.requests) as session:
            session.time(session.requests)
    return _require_alike(old, new, rules)


class _NoRoomError(PolicyError):
    pass


def _take_turns(first: Measurement, second: Measurement, rules: Rules) -> None:
    """The idle server is stopped, since its threads would otherwise spin while the other works."""
    with first.session(second.requests, in_turns=True) as one:
        if not one.leaves_room_for_its_like():
            raise _NoRoomError
        one.rest()
        with second.session(one.requests, in_turns=True) as other:
            _require_alike(first, second, rules)
            one.companion, other.companion = other, one
            other.rest()
            request_s = max(one.request_s, other.request_s)
            usual_length = min(_LONGEST_TURN, max(_SHORTEST_TURN, math.ceil(_TURN_S / request_s)))
            turns, lengths = [one, other], random.Random(len(first.sessions))
            while any(len(session.timed) < session.requests for session in turns):
                # With turns of one length, a stall in every Nth request could always fall on the untimed lead.
                length = usual_length + lengths.randint(-1, 1)
                for session in turns:
                    session.wake(lead_request=request_s < _NEEDS_NO_LEAD_S)
                    session.time(min(length, session.requests - len(session.timed)))
                    session.rest()
                turns.reverse()
            other.wake()
        one.wake()


def _require_alike(old: Measurement, new: Measurement, rules: Rules) -> None:
    """As soon as both have loaded, so that unlike policies are not measured for nothing."""
    if len(old.sessions) == 1:
        before, after = old.evidence(), new.evidence()
        require_alike(before, after, read_names(rules.vary, before))


def _conclude(old: Measurement, new: Measurement, rules: Rules) -> PairOutcome:
    # The innermost block has kept the fault, which names its side and has cut both short.
    old.fault, old.fault_code = new.fault, new.fault_code
    before, after = old.conclude(), new.conclude()
    if new.fault:
        return PairOutcome(before, after, None, new.fault, new.fault_code)
    try:
        comparison = compare(before.record, after.record, rules)
    except InputError as error:
        return PairOutcome(before, after, None, str(error), error.exit_code)
    return PairOutcome(before, after, comparison, None, EXIT_CODES[comparison.verdict])

"""Which settings to try, and in what order.

Speed-ups that gain nothing alone often gain much together, so whole combinations come first, and the parts that turn
out to be needless are taken away at the end. Each candidate is chosen only once the trial before it is in `findings`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from vlaprof.profiler.drivers.optimize.findings import HARMLESS, Candidate, Findings
from vlaprof.protocols.speedups import SPEEDUPS, DeviceKind, can_combine

_HARMFUL_GAIN = 0.8
"""A precision that is this slow is emulated by the device, so it is not worth compiling for."""
_LEAST_THREADS_TO_DIVIDE = 4


@dataclass(frozen=True)
class Situation:
    device: DeviceKind
    precision: str | None
    """As the original reports it."""
    steps_to_try: Sequence[int]
    threads: int | None
    """How many the original computes with. None if that is unknown, or the user has fixed it."""
    cores: int
    cpu_has_bf16: bool = False
    has_torch: bool = True


def candidates(situation: Situation, findings: Findings) -> Iterator[Candidate]:
    for wish in _wishes(situation, findings):
        # A trial that fails on a part which cannot be used is repeated without that part.
        while True:
            candidate = wish.candidate.plus(*wish.extras).without(*_unusable(situation, findings))
            has_lost_its_point = not wish.candidate.speedups <= candidate.speedups
            is_known = candidate in findings.outcomes or candidate in findings.not_tried
            if has_lost_its_point or is_known or not _is_possible(candidate, situation.device):
                break
            yield candidate


def _unusable(situation: Situation, findings: Findings) -> set[str]:
    """Without torch, one trial is enough to tell the user so. Each further one would load the policy for nothing."""
    refused = findings.unusable()
    needing_torch = {name for name, speedup in SPEEDUPS.items() if speedup.needs_torch}
    if not situation.has_torch and refused & needing_torch:
        return refused | needing_torch
    return refused


@dataclass(frozen=True)
class _Wish:
    candidate: Candidate
    extras: Sequence[str] = ()
    """Speed-ups that it can do without."""


def _is_possible(candidate: Candidate, device: DeviceKind) -> bool:
    suits_the_device = all(device in SPEEDUPS[name].devices for name in candidate.speedups)
    fit_together = all(can_combine(first, second) for first, second in combinations(candidate.speedups, 2))
    return candidate.changes > 0 and suits_the_device and fit_together


def _wishes(situation: Situation, findings: Findings) -> Iterator[_Wish]:
    # Fewer steps make every later trial shorter.
    for steps in sorted(situation.steps_to_try):
        yield _Wish(Candidate(steps=steps))
    base = _leading(findings)

    if situation.device == "cuda":
        yield from _on_a_gpu(base, findings)
    else:
        yield from _on_a_cpu(base, situation, findings)
    yield from _with_more_steps(situation, findings)
    yield from _without_each_part(findings)

    # Whatever the table has that no combination above has used.
    for name in SPEEDUPS:
        was_tried = any(name in candidate.speedups for candidate in (*findings.outcomes, *findings.not_tried))
        if not was_tried and not _is_pointless(name, situation):
            yield _Wish(_leading(findings).plus(name))


def _on_a_cpu(base: Candidate, situation: Situation, findings: Findings) -> Iterator[_Wish]:
    # Where the CPU has the weights' own arithmetic, fp32 is slower, and is left for the end.
    if situation.precision == "fp16" or (situation.precision == "bf16" and not situation.cpu_has_bf16):
        yield _Wish(base.plus("fp32"), HARMLESS)
    yield _Wish(base.plus("bf16"), HARMLESS)
    if situation.precision is None and not _has_gained("bf16", findings):
        yield _Wish(base.plus("fp32"), HARMLESS)
    precision = _promising_precision(("bf16", "fp32"), findings)

    yield _Wish(base.plus("openvino"), ("malloc", *precision))
    if _has_gained("openvino", findings) and not _has_moved_the_actions("bf16", findings):
        # Its kernels for bf16 are not torch's, and with the export cached this trial costs little.
        yield _Wish(base.plus("bf16", "openvino"), ("malloc",))
    yield from _with_other_threads(situation, findings)
    if not _has_gained("bf16", findings):
        yield _Wish(base, HARMLESS)
        yield from _at_full_precision(base, precision)
    yield _Wish(base.plus("compile"), (*HARMLESS, *precision))
    yield from _at_full_precision(base, precision)
    yield _Wish(base, HARMLESS)
    if not _has_gained("bf16", findings):
        yield _Wish(base.plus("compile"), (*HARMLESS, *_without_bf16(precision)))
    # Without a compiler, int8's conversions cost more than its arithmetic saves.
    yield _Wish(base.plus("int8", "compile"), (*HARMLESS, *precision))
    yield from _with_other_threads(situation, findings)


def _at_full_precision(base: Candidate, precision: Sequence[str]) -> Iterator[_Wish]:
    """The two runtimes share one export."""
    for runtime in ("onnxruntime", "openvino"):
        yield _Wish(base.plus(runtime), ("malloc", *_without_bf16(precision)))


def _without_bf16(precision: Sequence[str]) -> list[str]:
    return [name for name in precision if name != "bf16"]


def _on_a_gpu(base: Candidate, findings: Findings) -> Iterator[_Wish]:
    # Launching the kernels takes most of the time, and hides what any other speed-up gains until it is gone.
    yield _Wish(base.plus("cuda_graphs"))
    graphs = ("cuda_graphs",) if _has_gained("cuda_graphs", findings) else ()
    yield _Wish(base.plus("bf16"), ("channels_last", *graphs))
    yield _Wish(base.plus("tf32"), ("channels_last", *graphs))
    if not _has_gained("bf16", findings):
        # It has three more bits of precision, and older cards have no bf16.
        yield _Wish(base.plus("fp16"), ("channels_last", *graphs))
    leading = _leading(findings)
    yield _Wish(leading.plus("compile"), ("cuda_graphs",))
    if not _has_gained("compile", findings):
        yield _Wish(leading.without("cuda_graphs").plus("compile"))
    yield _Wish(_leading(findings), HARMLESS)
    yield _Wish(_leading(findings).plus("int8", "compile"))


def _with_other_threads(situation: Situation, findings: Findings) -> Iterator[_Wish]:
    """Small layers spend more on waking many threads than they gain from them."""
    if situation.threads is None or _leading(findings).threads:
        return
    threads = situation.threads
    if situation.cores >= 2 * threads:
        yield _Wish(replace(_leading(findings), threads=situation.cores))
    if threads > situation.cores:
        threads = 2 * situation.cores
    elif threads < _LEAST_THREADS_TO_DIVIDE:
        return
    while threads > 1:
        threads //= 2
        yield _Wish(replace(_leading(findings), threads=threads))
        if _leading(findings).threads != threads:
            return


def _with_more_steps(situation: Situation, findings: Findings) -> Iterator[_Wish]:
    """Fewer steps may have used up the room for error that a greater speed-up needed."""
    leader = findings.leader()
    if leader is None or leader.candidate.steps is None:
        return
    faster = [
        outcome
        for outcome in findings.outcomes.values()
        if outcome.loss and outcome.loss.status == "actions_differ" and outcome.candidate.speedups
    ]
    if not faster:
        return
    fastest = max(faster, key=lambda outcome: outcome.gain or 0).candidate
    for steps in sorted(situation.steps_to_try):
        if steps > leader.candidate.steps and findings.leader() is leader:
            yield _Wish(replace(fastest, steps=steps))
    if findings.leader() is leader:
        yield _Wish(replace(fastest, steps=None))


def _without_each_part(findings: Findings) -> Iterator[_Wish]:
    """A runtime stays, since the rest has been tried without one."""
    for name, speedup in SPEEDUPS.items():
        leading = _leading(findings)
        if name in leading.speedups and speedup.group != "runtime":
            yield _Wish(leading.without(name))


def _is_pointless(name: str, situation: Situation) -> bool:
    return name == situation.precision or name == "int8"


def _leading(findings: Findings) -> Candidate:
    leader = findings.leader()
    return leader.candidate if leader else Candidate()


def _promising_precision(names: Sequence[str], findings: Findings) -> tuple[str, ...]:
    """The one to give a runtime, if any. bf16 may gain there even if it gained nothing by itself."""
    gains = {name: _gain_over_the_steps(name, findings) for name in names}
    if gains["fp32"] > max(1, gains["bf16"]):
        return ("fp32",)
    if gains["bf16"] > _HARMFUL_GAIN and not _has_moved_the_actions("bf16", findings):
        return ("bf16",)
    return ()


def _gain_over_the_steps(name: str, findings: Findings) -> float:
    """The most that a trial with it has gained, beyond what its steps gain alone. It is 0 if none has run."""
    gains = [0.0]
    for candidate, outcome in findings.outcomes.items():
        if name in candidate.speedups and outcome.gain:
            steps_alone = findings.outcomes.get(Candidate(steps=candidate.steps))
            gains.append(outcome.gain / (steps_alone.gain if steps_alone and steps_alone.gain else 1))
    return max(gains)


def _has_gained(name: str, findings: Findings) -> bool:
    return _gain_over_the_steps(name, findings) > 1 and not _has_moved_the_actions(name, findings)


def _has_moved_the_actions(name: str, findings: Findings) -> bool:
    """Whether a trial with it was rejected for its actions, and none with it has passed."""
    tested = [each for each in findings.outcomes.values() if name in each.candidate.speedups and each.actions]
    return bool(tested) and all(each.loss and each.loss.status == "actions_differ" for each in tested)

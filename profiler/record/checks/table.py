"""Every check, in the order in which a record lists them."""

from dataclasses import dataclass

from vlaprof.profiler.record.checks import machine, memory, replies, robots, time_limit, timing, weights, workload
from vlaprof.profiler.record.checks.outcome import Judge, Outcome, worst_launch
from vlaprof.profiler.record.findings import Finding
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.record.schema import Check, Evidence
from vlaprof.profiler.record.scoring import Figure

_L95: tuple[Figure, ...] = ("latency_p95_ms",)
_M: tuple[Figure, ...] = ("peak_memory_gib",)


@dataclass(frozen=True)
class Rule:
    judge: Judge
    withholds: tuple[Figure, ...] = ()
    """The figures that its failure makes wrong."""
    fails_alike_since: int | None = None
    """The first `rules_version` under which it failed the runs that it fails today. Raise it when you change that.

    A record of that version or a later one is refused if it lacks a failure that its evidence calls for.
    """


RULES = {
    "finished": Rule(workload.finished, fails_alike_since=2),
    "weight_files": Rule(weights.weight_files),
    "inputs": Rule(workload.inputs),
    "settings": Rule(workload.settings),
    "policy": Rule(workload.policy),
    "speedups": Rule(workload.speedups),
    "frames": Rule(workload.frames),
    "instructions": Rule(workload.instructions),
    "device": Rule(machine.device),
    "environment": Rule(machine.environment),
    "gpu_sharing": Rule(machine.gpu_sharing),
    "warmup": Rule(worst_launch(timing.warmup)),
    "action_queue": Rule(worst_launch(replies.action_queue), _L95, fails_alike_since=2),
    "fresh_replies": Rule(worst_launch(replies.fresh_replies), _L95, fails_alike_since=2),
    "whole_episodes": Rule(worst_launch(replies.whole_episodes), _L95, fails_alike_since=2),
    "episode_memory": Rule(worst_launch(memory.episode_memory), _M, fails_alike_since=2),
    "offloading": Rule(memory.offloading, _M, fails_alike_since=2),
    "preallocation": Rule(worst_launch(memory.preallocation), _M, fails_alike_since=2),
    "memory_of_one_side": Rule(worst_launch(memory.memory_of_one_side), _M, fails_alike_since=3),
    "memory_basis": Rule(worst_launch(memory.memory_basis)),
    "memory_method": Rule(worst_launch(memory.memory_method)),
    "memory_growth": Rule(worst_launch(memory.memory_growth)),
    "drift": Rule(timing.drift),
    "cpu_sharing": Rule(worst_launch(machine.cpu_sharing)),
    "throttling": Rule(worst_launch(machine.throttling)),
    "time_limit": Rule(time_limit.time_limit, _L95, fails_alike_since=3),
    "sample_count": Rule(timing.sample_count),
    "rate": Rule(robots.rate),
    "episodes": Rule(workload.episodes, _L95, fails_alike_since=3),
    "load_generator": Rule(worst_launch(robots.load_generator), _L95, fails_alike_since=2),
    "shared_state": Rule(robots.shared_state),
    "robots_served": Rule(robots.robots_served, fails_alike_since=2),
    "launch_spread": Rule(timing.launch_spread),
}


def run_checks(evidence: Evidence) -> list[Check]:
    checks = []
    for name, rule in RULES.items():
        outcome = _apply(rule, evidence)
        if outcome is None:
            continue
        withholds = rule.withholds if outcome.status == "fail" else ()
        checks.append(
            Check(
                name=name, status=outcome.status, detail=str(outcome.reason), reason=outcome.reason, withholds=withholds
            )
        )
    return checks


def _apply(rule: Rule, evidence: Evidence) -> Outcome | None:
    """A rule that stumbles must neither lose a finished run nor lock an older record out. Its figures are in doubt."""
    try:
        return rule.judge(evidence)
    except Exception as error:
        reason = because(Finding.CHECK_COULD_NOT_BE_MADE, error=f"{type(error).__name__}: {error}")
        return Outcome("fail" if rule.withholds else "warn", reason)

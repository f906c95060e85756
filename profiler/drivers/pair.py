"""One pair of an `ab`: a fresh launch of each side, in turns if the two fit the device together."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from vlaprof.common.errors import InputError, OutOfMemoryError, PolicyError
from vlaprof.common.messages import message
from vlaprof.profiler.compare.comparability import describe_difference, differences_between, read_names
from vlaprof.profiler.drivers.turns import Player, take_turns
from vlaprof.profiler.measure.allowance import Allowance
from vlaprof.profiler.measure.launch import LaunchRequest, LaunchResult, Plan, Setup, Subject
from vlaprof.profiler.measure.processes.stops import again_if_stopped
from vlaprof.profiler.measure.progress import Progress
from vlaprof.profiler.measure.session import Session, measure_launch
from vlaprof.profiler.record.absences import Absence
from vlaprof.profiler.record.readings import MemorySpan
from vlaprof.profiler.record.reasons import because
from vlaprof.profiler.spec.rules import Rules


@dataclass(frozen=True)
class Outlook:
    """What a pair knows of the time that is left."""

    pairs_to_come: int = 0
    allowance: Allowance | None = None


@dataclass(frozen=True)
class Contender:
    subject: Subject
    earlier: Sequence[LaunchResult]
    """Its launches in the pairs before this one."""
    is_old: bool
    outlook: Outlook

    @property
    def label(self) -> str:
        return self.subject.label

    def request(self, progress: Progress, allowance: Allowance | None, requests: int | None = None) -> LaunchRequest:
        return LaunchRequest(
            progress.of_a_side(self.label),
            first=self.earlier[0] if self.earlier else None,
            requests=requests,
            launches_to_come=self.outlook.pairs_to_come,
            sides=2,
            allowance=allowance,
        )


@dataclass(frozen=True)
class Pair:
    launches: dict[str, LaunchResult]
    """By the side's label. A pair that was cut short may lack one."""
    together: bool
    error: BaseException | None = None
    second_failed_to_start: bool = False
    """Beside the first, on the same device. The first may have been the cause."""

    def raise_if_cut_short(self) -> None:
        if self.error:
            raise self.error


def measure_pair(old: Contender, new: Contender, may_fit_together: bool, rules: Rules, progress: Progress) -> Pair:
    """It raises nothing: the pair has whatever cut it short."""
    # The sides swap places from one pair to the next, in case being first matters.
    first, second = (new, old) if len(old.earlier) % 2 else (old, new)
    if may_fit_together:
        pair = again_if_stopped(lambda: _together(first, second, rules, progress), progress.note)
        if isinstance(pair.error, OutOfMemoryError):
            progress.note("The two do not fit the device together, so whole launches take turns instead.")
        elif pair.second_failed_to_start:
            # A GPU in exclusive mode, a port or a lock admits only one. If the side is broken, that shows at once.
            progress.note(f"{second.label} did not start beside {first.label}, so it is tried alone.")
            first, second = second, first
        else:
            return _with_memory_of_each_alone(pair, (first, second), progress)
    return _one_after_the_other(first, second, rules, progress)


def _together(first: Contender, second: Contender, rules: Rules, progress: Progress) -> Pair:
    allowance = first.outlook.allowance
    for_the_first = replace(allowance, sides_to_start=2) if allowance else None
    sessions = {first.label: Session(first.subject, first.request(progress, for_the_first))}
    launches: dict[str, LaunchResult] = {}
    second_plan = None
    try:
        with closing(sessions[first.label]) as one:
            first_plan = one.prepare()
            if _share_a_device(first, second) and not one.server.second_server_fits(first_plan.load_bytes or 0):
                raise OutOfMemoryError("The device has no room for a second server.")
            one.server.rest()
            for_the_second = _allowance_beside(one.so_far(), first, second)
            request = second.request(progress, for_the_second, first_plan.requests)
            sessions[second.label] = Session(second.subject, replace(request, other_side=one.so_far()))
            with closing(sessions[second.label]) as other:
                second_plan = other.prepare()
                first_plan = one.share_the_time(second_plan)
                _name_the_differences(first, first_plan.setup, second_plan.setup, rules, progress)
                other.server.rest()
                take_turns(Player(one, first_plan), Player(other, second_plan), seed=len(first.earlier))
                other.server.wake()
                launches[second.label] = other.finish()
            one.server.wake()
            launches[first.label] = one.finish()
    except BaseException as error:
        cut_short = {label: session.cut_short(error) for label, session in sessions.items()}
        was_starting_the_second = second.label in sessions and second_plan is None
        failed_to_start = was_starting_the_second and isinstance(error, PolicyError) and _share_a_device(first, second)
        return Pair(cut_short | launches, together=True, error=error, second_failed_to_start=failed_to_start)
    if _share_a_device(first, second):
        launches[first.label] = _without_the_other_sides_arrival(launches[first.label])
    return Pair(launches, together=True)


def _allowance_beside(prepared: LaunchResult, first: Contender, second: Contender) -> Allowance | None:
    """The second side's. The first has shown its speed, and whether the driver knows its memory by process."""
    allowance = first.outlook.allowance
    if allowance is None:
        return None
    assert prepared.plan
    load_memory = prepared.readings.load_memory
    # Such a side is launched alone only if the other's memory moves during the turns, which is rare.
    is_known_by_process = load_memory is not None and load_memory.method == "nvml_process"
    may_be_mixed = _share_a_device(first, second) and _may_hold_the_other_sides_memory(load_memory, first.subject)
    return replace(
        allowance, other_request_s=prepared.plan.request_s, repeats_each_alone=may_be_mixed and not is_known_by_process
    )


def _one_after_the_other(first: Contender, second: Contender, rules: Rules, progress: Progress) -> Pair:
    allowance = first.outlook.allowance
    one = measure_launch(first.subject, first.request(progress, allowance.for_one_of_two() if allowance else None))
    if one.error:
        return Pair({first.label: one}, together=False, error=one.error)

    def check_the_plan(plan: Plan) -> None:
        _name_the_differences(first, one.setup, plan.setup, rules, progress)

    request = replace(second.request(progress, allowance, len(one.timed)), other_side=one)
    other = measure_launch(second.subject, request, check_the_plan)
    return Pair({first.label: one, second.label: other}, together=False, error=other.error)


def _with_memory_of_each_alone(pair: Pair, sides: tuple[Contender, Contender], progress: Progress) -> Pair:
    """Where the driver cannot tell the two apart, each side is launched once more, alone, for its memory."""
    if not _share_a_device(*sides):
        alone = {label: _marked_as_alone(launch) for label, launch in pair.launches.items()}
        return replace(pair, launches=alone)
    launches = dict(pair.launches)
    error = pair.error
    for side in sides:
        in_turns = launches.get(side.label)
        if in_turns is None or not _may_hold_the_other_sides_memory(in_turns.readings.memory, side.subject):
            continue
        launches[side.label] = _without_memory(in_turns)
        if error is None:
            alone_progress = progress.prefixed(f"{side.label} alone, for its memory. ")
            request = LaunchRequest(alone_progress, first=in_turns, allowance=side.outlook.allowance)
            by_itself = measure_launch(side.subject, request)
            error = by_itself.error
            if error is None:
                launches[side.label] = _with_memory_of(in_turns, by_itself)
    return Pair(launches, together=True, error=error)


def _may_hold_the_other_sides_memory(memory: MemorySpan | None, subject: Subject) -> bool:
    target = subject.deployment.target
    if not target.is_gpu or memory is None or memory.driver is None:
        return False
    device_was_polled = memory.driver.polled_peak_bytes is not None
    if memory.method == "nvml_process":
        # Peaks between readings come from the whole device, and are lost if the other side's memory moved.
        return device_was_polled and memory.high_water_bytes is None
    # With neither NVML nor a figure for the device, a launch alone would show no more.
    return target.gpu is not None or device_was_polled


def _with_memory_of(launch: LaunchResult, alone: LaunchResult) -> LaunchResult:
    readings = launch.readings.changed(
        load_memory=alone.readings.load_memory,
        memory=alone.readings.memory,
        memory_basis=alone.readings.memory_basis,
    )
    return _marked_as_alone(replace(launch, readings=readings))


def _marked_as_alone(launch: LaunchResult) -> LaunchResult:
    return replace(launch, readings=launch.readings.changed(memory_read_alone=True))


def _without_memory(launch: LaunchResult) -> LaunchResult:
    absent = MemorySpan(absent_reason=because(Absence.NOT_YET_MEASURED_ALONE))
    return replace(launch, readings=launch.readings.changed(load_memory=absent, memory=absent))


def _without_the_other_sides_arrival(launch: LaunchResult) -> LaunchResult:
    """To the side that started first, the second is a process that came onto the GPU."""
    arrivals = max(0, launch.readings.gpu_arrivals - 1)
    return replace(launch, readings=launch.readings.changed(gpu_arrivals=arrivals))


def _share_a_device(one: Contender, other: Contender) -> bool:
    return one.subject.deployment.target.device == other.subject.deployment.target.device


def _name_the_differences(first: Contender, one: Setup, other: Setup, rules: Rules, progress: Progress) -> None:
    """As soon as both have loaded. What cannot be judged is refused then, so that nothing is measured in vain."""
    if first.earlier:
        return
    old, new = (one, other) if first.is_old else (other, one)
    read_names(rules.vary, old)
    listed = "; ".join(describe_difference(key, *values) for key, values in differences_between(old, new).items())
    if not listed:
        return
    if rules.max_action_error is not None and old.workload.inputs_sha256 != new.workload.inputs_sha256:
        raise InputError(
            message(
                "{--max-action-error} cannot be judged, because the two are sent different observations. They differ "
                "in {listed}. Give both one {--protocol}, or leave out the limit.",
                listed=listed,
            )
        )
    progress.note(f"The two differ in {listed}, so that is a part of what is compared.")

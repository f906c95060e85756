"""Turns the calls of several requests, in milliseconds, into the tree of modules and the main parts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from vlaprof.protocols.breakdown import ModuleTime, Part
from vlaprof.servers.breakdown.calls import Call
from vlaprof.servers.breakdown.naming import parent_path, path_prefixes

_MOST_PARTS = 8
_LEAST_PART_SHARE = 0.01
_MOST_ROWS = 1000


class _Row(NamedTuple):
    """A row of the tree of modules."""

    path: str
    kind: str


def typical(requests: Sequence[Call], median_ms: float) -> list[Call]:
    """Returns those most like the median timed request. The means of their parts add up, which medians would not."""
    nearest = sorted(requests, key=lambda request: abs(_ms(request) - median_ms))[: len(requests) // 3 + 1]
    # A policy may have quick and slow requests, whose mean would be like neither.
    return [request for request in nearest if abs(_ms(request) - _ms(nearest[0])) <= 0.25 * _ms(nearest[0])]


def module_tree(
    requests: Sequence[Call], copies: Mapping[str, int], parameter_bytes: Mapping[str, int]
) -> list[ModuleTime]:
    """A module's time is that in which it or a module under it ran, so a container that is never called has one."""
    totals = _RowTotals()
    for request in requests:
        for call in request.children:
            totals.add(call, running=frozenset())
    totals.count_calls_of_containers(copies)
    rows = totals.largest_rows(least_method_ms=_LEAST_PART_SHARE * _total_ms(requests))
    return [
        ModuleTime(
            path=row.path,
            kind=row.kind,
            calls=_rounded_count(totals.calls[row] / len(requests)),
            ms=round(totals.ms[row] / len(requests), 4),
            parameter_bytes=parameter_bytes.get(row.path, 0) if row.kind == "module" else 0,
            copies=copies.get(row.path, 1),
        )
        for row in totals.in_running_order(rows)
    ]


class _RowTotals:
    """Each row's time and calls over all the requests, in the order in which the rows first ran."""

    def __init__(self) -> None:
        self.ms: dict[_Row, float] = defaultdict(float)
        self.calls: dict[_Row, float] = defaultdict(float)

    def add(self, call: Call, running: frozenset[_Row]) -> None:
        """The rows in `running` already have this call's time, from a call around it."""
        own_row = _Row(call.path, call.kind)
        rows = [own_row]
        if call.kind == "module":
            rows = [_Row(path, "module") for path in path_prefixes(call.path)]
        if call.kind == "module" or own_row not in running:
            self.calls[own_row] += 1
        for row in rows:
            if row not in running:
                self.ms[row] += _ms(call)
        for child in call.children:
            self.add(child, running.union(rows))

    def count_calls_of_containers(self, copies: Mapping[str, int]) -> None:
        """A container that is never called gets the count of its most called child."""
        deepest_first = sorted(self.ms, key=lambda row: -row.path.count("."))
        for row in deepest_first:
            if self.calls[row]:
                continue
            children = [each for each in self.ms if each.kind == "module" and parent_path(each.path) == row.path]
            self.calls[row] = max(self.calls[child] / copies.get(child.path, 1) for child in children)

    def largest_rows(self, least_method_ms: float) -> list[_Row]:
        rows = []
        for row, total_ms in self.ms.items():
            if row.kind != "method" or (total_ms >= least_method_ms and row.path != "infer"):
                rows.append(row)
        return sorted(rows, key=lambda row: -self.ms[row])[:_MOST_ROWS]

    def in_running_order(self, rows: Iterable[_Row]) -> list[_Row]:
        """Each row comes after its parent, and siblings come in the order in which they first ran."""
        place_by_path: dict[str, int] = {}
        for place, row in enumerate(self.ms):
            place_by_path.setdefault(row.path, place)
        return sorted(rows, key=lambda row: [place_by_path.get(path, -1) for path in path_prefixes(row.path)])


def in_modules_ms(call: Call) -> float:
    if call.kind == "module":
        return _ms(call)
    return sum(in_modules_ms(child) for child in call.children)


def wrapper_paths(requests: Sequence[Call]) -> set[str]:
    """Returns the parts that only hold the main ones, such as the whole model. Their children are shown instead."""
    wrappers = {""}
    while True:
        groups = _main_calls_by_path(requests, wrappers)
        found = [path for path, calls in groups.items() if _is_wrapper(path, calls, requests)]
        if not found:
            return wrappers
        # Replacing one part by its children regroups the others, so they are judged again.
        wrappers.add(found[0])


def _is_wrapper(path: str, calls: Sequence[Call], requests: Sequence[Call]) -> bool:
    if path == "infer":
        return True
    if path in ("preprocess", "postprocess") or len(calls) > len(requests):
        return False
    children: list[Call] = []
    for call in calls:
        children += call.children
    children_by_path = _by_path(children)
    is_module = calls[0].kind == "module"
    is_stack_of_layers = is_module and len(children_by_path) == 1 and children[0].path.endswith("*")
    if is_stack_of_layers or _total_ms(children) <= 0.3 * _total_ms(calls):
        return False
    if _runs_a_loop(path, calls, children_by_path):
        least_share = 0.2
    elif is_module:
        least_share = 0.9
    else:
        least_share = 0.5
    return _total_ms(calls) >= least_share * _total_ms(requests)


def _runs_a_loop(path: str, calls: Sequence[Call], children_by_path: Mapping[str, Sequence[Call]]) -> bool:
    """A part runs a loop if most of its time goes to a child that it calls repeatedly, as in denoising."""
    for child_path, children in children_by_path.items():
        is_repeated_layer = "*" in child_path.removeprefix(path)
        if not is_repeated_layer and len(children) >= 2 * len(calls) and _total_ms(children) > _total_ms(calls) / 2:
            return True
    return False


def main_calls(call: Call, wrappers: Collection[str]) -> Iterator[Call]:
    if call.path in wrappers:
        for child in call.children:
            yield from main_calls(child, wrappers)
    else:
        yield call


def main_parts(requests: Sequence[Call], wrappers: Collection[str], copies: Mapping[str, int]) -> dict[str, Part]:
    """The keys are the paths under which the parts are called, in the order in which they run."""
    parts = {
        path: Part(
            path=path.removesuffix(".*"),
            calls=_rounded_count(len(calls) / len(requests) / copies.get(path, 1)),
            ms=round(_total_ms(calls) / len(requests), 4),
        )
        for path, calls in _main_calls_by_path(requests, wrappers).items()
    }
    least_ms = _LEAST_PART_SHARE * _total_ms(requests) / len(requests)
    largest = sorted(parts, key=lambda path: -parts[path].ms)[:_MOST_PARTS]
    return {path: part for path, part in parts.items() if path in largest and part.ms >= least_ms}


def note_on_rare_part(requests: Sequence[Call], usual: Sequence[Call]) -> str | None:
    """Names a part that only the slow requests run, since it alone may decide L95."""
    usual_paths: set[str] = set()
    for request in usual:
        usual_paths.update(call.path for call in request.walk())
    rare_calls = [call for call in max(requests, key=_ms).walk() if call.path not in usual_paths]
    if not rare_calls:
        return None
    rare = max(rare_calls, key=_ms)
    if _ms(rare) <= 0.2 * _ms(usual[0]):
        return None
    return f"These are the parts of a typical request. Some also run {rare.path}, which takes {_ms(rare):,.1f} ms."


def _ms(call: Call) -> float:
    return float(call.end - call.start)


def _total_ms(calls: Iterable[Call]) -> float:
    return sum(_ms(call) for call in calls)


def _rounded_count(mean: float) -> int | float:
    return round(mean) if abs(mean - round(mean)) < 1e-6 else round(mean, 2)


def _main_calls_by_path(requests: Sequence[Call], wrappers: Collection[str]) -> dict[str, list[Call]]:
    calls: list[Call] = []
    for request in requests:
        calls += main_calls(request, wrappers)
    return _by_path(calls)


def _by_path(calls: Sequence[Call]) -> dict[str, list[Call]]:
    groups: dict[str, list[Call]] = defaultdict(list)
    for call in calls:
        groups[call.path].append(call)
    return groups

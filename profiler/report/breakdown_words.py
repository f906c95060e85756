"""A breakdown as tables and sentences, for the terminal and for HTML alike."""

from collections import Counter
from collections.abc import Iterator, Sequence

from vlaprof.profiler.record import figures
from vlaprof.protocols.breakdown import Breakdown, GpuActivity, MemoryShare, ModuleTime, Operator

Rows = list[list[str]]
_KINDS = {
    "runtime": "runtime",
    "parameters": "parameters",
    "buffers": "buffers",
    "other_tensors": "other tensors",
    "activations": "peak activations",
    "graph_activations": "activations in CUDA graphs",
    "slack": "the allocator's slack",
    "rest": "the rest",
}
_INDENT = "\u2003"
_MOST_IN_A_SENTENCE = 3
_LEAST_CHANGE_TO_MENTION = 0.05
_LONGEST_OPERATOR_NAME = 60
_ROUNDING_MS = 1e-4
MEMORY_MEANING = (
    "The runtime is the CUDA context and its libraries on a GPU. On the CPU it is Python, its libraries and whatever "
    "else the policy holds, and the rest is mostly what the allocator keeps between requests."
)


def number(value: float | None) -> str:
    if value and abs(value) < 1e-3:
        return "<0.001"
    return figures.number(value)


def _in_units_of(unit: float, value: float | None) -> str:
    return number(None if value is None else value / unit)


def _by_call(calls: float, total_ms: float | None) -> str:
    if calls > 1 and total_ms is not None:
        return f"{calls:g} × {number(total_ms / calls)}"
    return number(total_ms)


def short_names(paths: Sequence[str]) -> list[str]:
    """For each dotted path, the shortest end that no other path has."""
    end_counts = Counter[str]()
    for path in set(paths):
        end_counts.update(_ends(path))

    def short_name(path: str) -> str:
        for end in _ends(path):
            if end_counts[end] == 1:
                return end
        return path

    return [short_name(path) for path in paths]


def _ends(path: str) -> Iterator[str]:
    """From the shortest. An end that starts with a layer's number, or with the `*` of folded layers, is no name."""
    steps = path.split(".")
    for start in reversed(range(len(steps))):
        if not steps[start].isdigit() and not steps[start].startswith("*"):
            yield ".".join(steps[start:])


def parts(stored: Breakdown) -> Rows:
    breakdown = stored.with_parts_at_the_median()
    whole_ms = breakdown.request_ms
    if not whole_ms:
        return []
    rows = [["Part", "ms", "share", "GFLOP", "MB moved", "bound by", "least ms"]]
    names = short_names([part.path for part in breakdown.parts])
    for name, part in zip(names, breakdown.parts, strict=True):
        work = [_in_units_of(1e9, part.flops), _in_units_of(1e6, part.bytes), part.bound or "–"]
        least = _by_call(part.calls, part.lower_bound_ms)
        rows.append([name, _by_call(part.calls, part.ms), f"{part.ms / whole_ms:.0%}", *work, least])
    rest_ms = breakdown.between_parts_ms or 0
    rows.append(["everything else", number(rest_ms), f"{rest_ms / whole_ms:.0%}", "", "", "", ""])
    if any(part.bound for part in breakdown.parts):
        return rows
    # No part's work was counted, so only the names, times and shares are left.
    return [row[:3] for row in rows]


def modules(stored: Breakdown) -> Rows:
    breakdown = stored.with_parts_at_the_median()
    rows = [["Module, method or span", "ms", "total ms", "parameters, MB"]]
    for module in breakdown.modules:
        size_mb = number(module.parameter_bytes / 1e6) if module.parameter_bytes else ""
        rows.append([_indented_name(module), _by_call(module.calls, module.ms), number(module.ms), size_mb])
    rows.append(["outside any module", "", number(breakdown.outside_modules_ms), ""])
    return rows


def _indented_name(module: ModuleTime) -> str:
    if module.kind == "span":
        return f"“{module.path}”"
    *parents, name = module.path.split(".")
    if name == "*":
        name = f"{module.copies} layers"
    elif module.kind == "method":
        name += "()"
    return _INDENT * len(parents) + name


def memory(breakdown: Breakdown) -> Rows:
    rows = [["Memory", "dtype", "MiB"]]
    part_names = short_names([share.part or "" for share in breakdown.memory])
    for part_name, share in zip(part_names, breakdown.memory, strict=True):
        name = _KINDS[share.kind]
        if part_name:
            name += f" of {part_name}"
        rows.append([name, share.dtype or "", number(share.bytes / 2**20)])
    return rows


def operators(breakdown: Breakdown, listed: Sequence[Operator], heading: str) -> Rows:
    are_timed = _fit_in_a_request(breakdown, listed)
    rows = [[each.name, f"{each.calls:,}", number(each.ms if are_timed else None)] for each in listed]
    return [[heading, "calls", "ms"], *rows]


def _fit_in_a_request(breakdown: Breakdown, listed: Sequence[Operator]) -> bool:
    """An older record has the times of a traced request, which the profiler may have slowed several times over."""
    request_ms = breakdown.unprofiled_ms or breakdown.request_ms
    if not request_ms or not listed:
        return True
    # Operators are those of one thread, and follow each other. Kernels on several streams may overlap.
    times_ms = [each.ms for each in listed]
    taken_ms = sum(times_ms) if listed == breakdown.operators else max(times_ms)
    return taken_ms <= request_ms + _ROUNDING_MS * len(listed)


def remarks(stored: Breakdown) -> Iterator[str]:
    breakdown = stored.with_parts_at_the_median()
    if breakdown.request_ms:
        yield " ".join(_describe_total(breakdown, breakdown.request_ms))
    limits = breakdown.limits
    if limits:
        rates = " and ".join(f"{number(rate / 1e9)} GFLOP/s in {dtype}" for dtype, rate in limits.flops_per_s.items())
        yield (
            f"This device does {rates}, and reads {number(limits.bytes_per_s / 1e9)} GB/s. By that estimate a request "
            f"needs at least {number(breakdown.lower_bound_ms)} ms."
        )
    if breakdown.gpu:
        yield from _describe_gpu(breakdown.gpu)
    if breakdown.memory:
        yield _describe_memory(breakdown.memory)
    if breakdown.gpu:
        yield f"Top kernels: {_list_times(breakdown, breakdown.gpu.top_kernels)}."
    elif breakdown.operators:
        yield f"Top operators, by their time on the CPU: {_list_times(breakdown, breakdown.operators)}."
    traced = [breakdown.operators]
    if breakdown.gpu:
        traced += [breakdown.gpu.top_kernels, breakdown.gpu.copies]
    if not all(_fit_in_a_request(breakdown, listed) for listed in traced):
        yield (
            "Tracing slowed the request, so the traced times that would not fit in a usual one are left out. "
            "Measure again to get them."
        )
    yield from breakdown.notes


def _describe_total(breakdown: Breakdown, request_ms: float) -> Iterator[str]:
    if not breakdown.unprofiled_ms:
        yield f"The parts add up to {number(request_ms)} ms, in requests that came after the timed ones."
        return
    yield f"The parts add up to {number(request_ms)} ms, the server's median time for a timed request."
    if abs(breakdown.scale - 1) >= _LEAST_CHANGE_TO_MENTION:
        yield f"They are scaled from later, watched requests of {number(request_ms / breakdown.scale)} ms."


def _describe_gpu(gpu: GpuActivity) -> Iterator[str]:
    copies = sum(copy.calls for copy in gpu.copies)
    yield (
        f"The GPU runs {gpu.kernels:,} kernels and {copies:,} copies, and is idle "
        f"for {gpu.idle_share:.0%} of a request."
    )
    places = [f"{wait.place} ({wait.calls} ×)" for wait in gpu.synchronisations[:_MOST_IN_A_SENTENCE]]
    if places:
        yield f"The CPU waits for it at {'; '.join(places)}."


def _describe_memory(shares: Sequence[MemoryShare]) -> str:
    bytes_by_kind = Counter[str]()
    for share in shares:
        bytes_by_kind[share.kind] += share.bytes
    sizes = [f"{_KINDS[kind]} {number(size_bytes / 2**20)}" for kind, size_bytes in bytes_by_kind.items()]
    return f"M in MiB: {', '.join(sizes)}."


def _list_times(breakdown: Breakdown, slowest_first: Sequence[Operator]) -> str:
    top = slowest_first[:_MOST_IN_A_SENTENCE]
    if not _fit_in_a_request(breakdown, slowest_first):
        return ", ".join(operator.name[:_LONGEST_OPERATOR_NAME] for operator in top)
    return ", ".join(f"{operator.name[:_LONGEST_OPERATOR_NAME]} {number(operator.ms)} ms" for operator in top)

"""Watches requests in one way after another, and puts together what it saw. Each way may fail on its own."""

import gzip
import json
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

from vlaprof.common.errors import shortened
from vlaprof.protocols.breakdown import Breakdown, Look, MemoryShare, Synchronisation
from vlaprof.servers import runtime
from vlaprof.servers.breakdown import parts, tensors, trace
from vlaprof.servers.breakdown.calls import Call, Recorder
from vlaprof.servers.breakdown.naming import Names, Site

# What timing one call costs, and the share of a request that all of them may.
_CALL_COST_MS = {"cpu": 0.003, "cuda:0": 0.015}
_MOST_OVERHEAD = 0.05
_LOSSES = {
    "calls": "The policy's parts were not found",
    "times": "The parts were not timed",
    "operators": "There are no operators and no trace",
    "synchronisations": "The lines that synchronise are unknown",
    "work": "There are no FLOPs and no lower bound",
}


class Examination:
    def __init__(self, policy: object, device: str) -> None:
        self.look: Look = "nothing"
        self._device, self._names = device, Names(policy)
        self._torch: Any = sys.modules.get("torch")
        self._cuda = runtime.started_torch_cuda()
        self._compiled_graphs = _compiled_graphs()
        # Read first, since the profiler takes memory too.
        self._allocator = runtime.inspect_runtime(given_gpu=False).allocator
        self._at_rest_bytes = self._cuda.memory_allocated() if self._cuda else tensors.resident_bytes_at_rest()
        self._sites: list[Site] = []
        self._plain_ms: list[float] = []
        self._timed: list[Call] = []
        self._events: list[trace.Event] = []
        self._waits: Counter[str] = Counter()
        self._work: tuple[Any, Call] | None = None
        self._notes: list[str] = []

    def choose_look(self, look: Look) -> None:
        self.look = look

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Around one request. A failure of the policy's passes through, and one of ours becomes a note."""
        stack = ExitStack()
        with self._noting(_LOSSES.get(self.look, "")):
            stack.enter_context(getattr(self, f"_watch_{self.look}")())
        try:
            yield
        except BaseException as error:
            stack.__exit__(type(error), error, None)
            raise
        with self._noting(_LOSSES.get(self.look, "")):
            stack.close()

    @contextmanager
    def _noting(self, loss: str) -> Iterator[None]:
        try:
            yield
        # Torch's profiling tools fail in many ways on unusual models and builds.
        except Exception as error:
            traceback.print_exc()
            self._notes.append(f"{loss}: {type(error).__name__}: {shortened(str(error))}")

    @contextmanager
    def _watch_nothing(self) -> Iterator[None]:
        started_s = time.perf_counter()
        yield
        self._plain_ms.append((time.perf_counter() - started_s) * 1e3)

    @contextmanager
    def _watch_calls(self) -> Iterator[None]:
        with self._compiler_stance("eager_on_recompile"), self._names.watching_calls():
            yield
        self._sites = self._names.sites()

    @contextmanager
    def _watch_times(self) -> Iterator[None]:
        recorder = Recorder(self._sites, self._record_event if self._cuda else time.perf_counter)
        with recorder.installed(), recorder.request() as root:
            yield
        origin = root.start
        if self._cuda:
            root.end.synchronize()
        for call in root.walk():
            marks = (call.start, call.end)
            call.start, call.end = (
                origin.elapsed_time(each) if self._cuda else (each - origin) * 1e3 for each in marks
            )
        if self._timed or not self._leave_out_the_finest(root):
            self._timed.append(root)

    def _record_event(self) -> Any:
        event = self._torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _leave_out_the_finest(self, root: Call) -> bool:
        """Where there are so many small calls that timing them would change what is timed."""
        opened, affordable = (
            parts.opened_paths([root]),
            _MOST_OVERHEAD * median(self._plain_ms) / _CALL_COST_MS[self._device],
        )
        needed = opened | {call.path for call in parts.main_calls(root, opened)}
        counts = Counter(call.path for call in root.walk() if call.kind != "span")
        depths = sorted({path.count(".") for path in counts.keys() - needed}, reverse=True)
        kept = set(counts)
        for depth in depths:
            if sum(counts[path] for path in kept) > max(affordable, 200):
                kept = {path for path in kept if path in needed or path.count(".") < depth}
        if len(kept) < len(counts):
            self._sites = [site for site in self._sites if site.path in kept]
            self._notes.append("The innermost modules are not listed, since timing so many calls would slow them.")
        return len(kept) < len(counts)

    @contextmanager
    def _watch_operators(self) -> Iterator[None]:
        if not self._torch:
            yield
            return
        profiler, recorder = self._torch.profiler, Recorder(self._sites, int, label_trace=True)
        activities = [profiler.ProfilerActivity.CPU, *[profiler.ProfilerActivity.CUDA] * bool(self._cuda)]
        with profiler.profile(activities=activities, profile_memory=not self._cuda) as profile, recorder.installed():
            yield
        with tempfile.TemporaryDirectory() as folder:
            profile.export_chrome_trace(f"{folder}/trace.json")
            self._events = json.loads(Path(folder, "trace.json").read_text(errors="replace"), strict=False)[
                "traceEvents"
            ]

    @contextmanager
    def _watch_synchronisations(self) -> Iterator[None]:
        if not (cuda := self._cuda):
            yield
            return
        synchronize = cuda.synchronize

        def note(message: object = "synchronizing", *_: object, **__: object) -> None:
            frames = [
                each
                for each in traceback.extract_stack()
                if not any(map(each.filename.__contains__, ("/torch/", "/warnings.py", "/vlaprof/servers/breakdown/")))
            ]
            if "synchronizing" in str(message) and not frames[-1].filename.endswith("servers/runner.py"):
                self._waits[f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}"] += 1

        def noted(*arguments: Any, **keywords: Any) -> None:
            note()
            synchronize(*arguments, **keywords)

        cuda.set_sync_debug_mode("warn")
        try:
            with warnings.catch_warnings(), patch.object(cuda, "synchronize", noted):
                warnings.simplefilter("always")
                warnings.showwarning = note
                yield
        finally:
            cuda.set_sync_debug_mode("default")

    @contextmanager
    def _watch_work(self) -> Iterator[None]:
        if not self._torch:
            yield
            return
        from vlaprof.servers.breakdown.work import WorkCounter

        counter = WorkCounter(self._device if self._cuda else "cpu")
        recorder = Recorder(self._sites, counter.reading)
        # Torch's fused attention layers have no formula, and compiled kernels cannot be counted.
        unfused = patch.object(self._torch.backends.mha, "_is_fastpath_enabled", False)
        with self._compiler_stance("force_eager"), unfused, recorder.installed(), recorder.request() as root, counter:
            yield
        self._work = counter, root

    def _compiler_stance(self, stance: str) -> AbstractContextManager[object]:
        set_stance: Callable[[str], AbstractContextManager[object]] | None = None
        if self._compiled_graphs:
            set_stance = getattr(self._torch.compiler, "set_stance", None)
        return set_stance(stance) if set_stance else nullcontext()

    def trace(self) -> bytes:
        return gzip.compress(json.dumps(trace.for_perfetto(self._events)).encode(), 1)

    def result(self) -> Breakdown:
        found = Breakdown(unprofiled_ms=_quick(self._plain_ms))
        held = None
        with self._noting("The memory is not broken down"):
            held = tensors.Tensors(self._names, self._device)
            found = found.changed(memory=self._memory(held))
        if _compiled_graphs() > self._compiled_graphs:
            self._notes.append("The policy compiled again during this pass, so its parts' times are left out.")
        elif self._timed:
            found = self._with_times(found, held.parameter_bytes if held else {})
        found = found.changed(operators=trace.top_operators(self._events))
        if self._cuda and (gpu := trace.gpu_activity(self._events, median(self._plain_ms))):
            waits = [Synchronisation(place=place, calls=calls) for place, calls in self._waits.most_common(10)]
            found = found.changed(gpu=gpu.changed(synchronisations=waits))
        return found.changed(notes=list(dict.fromkeys([*self._limits_of_sight(found), *self._notes])))

    def _with_times(self, found: Breakdown, sizes: dict[str, int]) -> Breakdown:
        requests, copies = parts.typical(self._timed), self._names.copies
        opened, request_ms = parts.opened_paths(requests), fmean(request.end for request in requests)
        main = parts.main_parts(requests, opened, copies)
        self._notes += parts.describe_the_tail(self._timed)
        if self._work and self._work[1].end[0]:
            counter, root = self._work
            elsewhere = root.end
            for path, part in main.items():
                if calls := [call for call in parts.main_calls(root, opened) if call.path == path]:
                    main[path] = counter.judged(part, sum(call.end - call.start for call in calls))
                    elsewhere = elsewhere - sum(call.end - call.start for call in calls)
            least_ms = sum(part.lower_bound_ms or 0 for part in main.values()) + counter.lower_bound_ms(elsewhere)
            if uncounted := [part.path for part in main.values() if not part.flops and part.ms > 0.2 * request_ms]:
                self._notes.append(
                    f"Torch has no FLOP formula for what {uncounted[0]} does, so the bound leaves it out."
                )
            found = found.changed(limits=counter.limits(), lower_bound_ms=min(least_ms, request_ms))
        return found.changed(
            request_ms=request_ms,
            overhead_share=_quick([request.end for request in self._timed]) / _quick(self._plain_ms) - 1,
            modules=parts.module_tree(requests, copies, sizes),
            outside_modules_ms=request_ms - fmean(map(parts.in_modules_ms, requests)),
            parts=list(main.values()),
            between_parts_ms=max(0.0, request_ms - sum(part.ms for part in main.values())),
        )

    def _memory(self, held: tensors.Tensors) -> list[MemoryShare]:
        shares = held.shares()
        weights_bytes = sum(share.bytes for share in shares)
        if self._allocator and self._at_rest_bytes is not None:
            return [*shares, *tensors.on_a_gpu(self._allocator, self._at_rest_bytes, weights_bytes)]
        if self._device != "cpu" or not shares or not self._at_rest_bytes:
            return []
        at_rest = MemoryShare(kind="runtime", bytes=max(0, self._at_rest_bytes - weights_bytes))
        activations = [MemoryShare(kind="activations", bytes=trace.peak_cpu_bytes(self._events))] * bool(self._events)
        return [at_rest, *shares, *activations]

    def _limits_of_sight(self, found: Breakdown) -> Iterator[str]:
        if not any(row.kind == "module" for row in found.modules) and not self._compiled_graphs:
            yield "No torch module was called, so only the policy's own methods and spans could be timed."
        if "jax" in sys.modules and not found.operators:
            yield "JAX works behind Python, so its time shows in whichever part waits for the result."
        if not self._torch:
            yield "Operators, FLOPs, the kinds of memory and a trace need a policy that uses torch."
        elif self._work and not self._work[1].end[0]:
            yield "Torch saw no matrix product, as under CUDA graphs or another runtime, so there is no lower bound."
        if self._compiled_graphs:
            which = f" ({', '.join(sorted(self._names.compiled)[:5])})" * bool(self._names.compiled)
            yield f"Compiled code{which} is timed as a whole, since looking inside would make it compile again."
        if found.gpu and found.gpu.graph_launches:
            yield "The modules inside a CUDA graph do not run in Python, so the graph is timed as a whole."
        if self._cuda and self._events and not found.gpu:
            yield "The profiler saw no kernel. It needs CUPTI, which some containers and drivers forbid."


def _quick(times_ms: list[float]) -> float:
    """The lower quartile, which neither a busy moment nor a policy's own slow requests move."""
    return sorted(times_ms)[(len(times_ms) - 1) // 4]


def _compiled_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0

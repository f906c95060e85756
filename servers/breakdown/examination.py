"""Watches requests in one way after another, and puts together what it saw. Each way may fail on its own."""

import gzip
import json
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from statistics import fmean, median
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from vlaprof.common.errors import shortened
from vlaprof.protocols.breakdown import Breakdown, GpuActivity, Look, MemoryShare, Part, Synchronisation
from vlaprof.servers import runtime
from vlaprof.servers.breakdown import parts, tensors, timing, trace
from vlaprof.servers.breakdown.calls import Call, Recorder
from vlaprof.servers.breakdown.naming import Names
from vlaprof.servers.breakdown.sites import Site, SiteFinder
from vlaprof.servers.breakdown.synchronisations import counting_waits
from vlaprof.servers.breakdown.tracing import TracedRequest, tracing

if TYPE_CHECKING:
    from vlaprof.servers.breakdown.work import CountedRequest

# A note begins with one of these if that way of watching fails.
_WHAT_IS_LOST = {
    "nothing": "A request was not timed",
    "calls": "The policy's parts were not found",
    "times": "The parts were not timed",
    "operators": "There are no operators and no trace",
    "synchronisations": "The lines that synchronise are unknown",
    "work": "There are no FLOPs and no lower bound",
}


class Examination:
    def __init__(self, policy: object, device: str) -> None:
        self._look: Look = "nothing"
        self._device = device
        self._names = Names(policy)
        self._site_finder = SiteFinder(self._names)
        self._torch: Any = sys.modules.get("torch")
        self._cuda = runtime.started_torch_cuda()
        self._compiled_graphs = _count_compiled_graphs()
        # The memory is read first, because torch's profiler takes memory too.
        self._allocator = runtime.inspect_runtime(given_gpu=False).allocator
        self._at_rest_bytes = self._cuda.memory_allocated() if self._cuda else tensors.resident_bytes_at_rest()
        self._graph_pool_bytes = tensors.graph_pool_bytes(self._cuda) if self._cuda else 0

        self._sites: list[Site] = []
        self._unwatched_ms: list[float] = []
        self._timed_requests: list[Call] = []
        self._traced_requests: list[TracedRequest] = []
        self._waits_by_place: Counter[str] = Counter()
        self._counted_request: CountedRequest | None = None
        self._notes: list[str] = []

    def choose_look(self, look: Look) -> None:
        self._look = look

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Goes around one request. A failure of the policy's passes through, and one of ours becomes a note."""
        watchers = {
            "nothing": self._watch_nothing,
            "calls": self._watch_calls,
            "times": self._watch_times,
            "operators": self._watch_operators,
            "synchronisations": self._watch_synchronisations,
            "work": self._watch_work,
        }
        stack = ExitStack()
        with self._noting_failure(_WHAT_IS_LOST[self._look]):
            stack.enter_context(watchers[self._look]())
        try:
            yield
        except BaseException as error:
            stack.__exit__(type(error), error, None)
            raise
        with self._noting_failure(_WHAT_IS_LOST[self._look]):
            stack.close()

    @contextmanager
    def _noting_failure(self, what_is_lost: str) -> Iterator[None]:
        try:
            yield
        # Torch's profiling tools fail in many ways on unusual models and builds.
        except Exception as error:
            traceback.print_exc()
            self._notes.append(f"{what_is_lost}: {type(error).__name__}: {shortened(str(error))}")

    @contextmanager
    def _watch_nothing(self) -> Iterator[None]:
        started_s = time.perf_counter()
        yield
        self._unwatched_ms.append((time.perf_counter() - started_s) * 1e3)

    @contextmanager
    def _watch_calls(self) -> Iterator[None]:
        with self._compiler_stance("eager_on_recompile"), self._site_finder.watching_calls():
            yield
        self._sites = self._site_finder.sites()

    @contextmanager
    def _watch_times(self) -> Iterator[None]:
        with timing.timing_calls(self._sites, self._cuda) as request:
            yield
        if not self._timed_requests:
            kept_paths = timing.affordable_paths(request, median(self._unwatched_ms), self._device)
            if kept_paths is not None:
                self._sites = [site for site in self._sites if site.path in kept_paths]
                self._notes.append("The innermost modules are not listed, since timing so many calls would slow them.")
                return
        self._timed_requests.append(request)

    @contextmanager
    def _watch_operators(self) -> Iterator[None]:
        if not self._torch:
            yield
            return
        labeller = Recorder(self._sites, meter=lambda: 0, label_trace=True)
        with labeller.installed(), tracing(self._torch, self._cuda, self._traced_requests):
            yield

    def _watch_synchronisations(self) -> AbstractContextManager[None]:
        if not self._cuda:
            return nullcontext()
        return counting_waits(self._cuda, self._waits_by_place)

    @contextmanager
    def _watch_work(self) -> Iterator[None]:
        if not self._torch:
            yield
            return
        from vlaprof.servers.breakdown.work import CountedRequest, WorkCounter

        counter = WorkCounter(self._device if self._cuda else "cpu")
        recorder = Recorder(self._sites, counter.reading)
        with (
            # Compiled kernels cannot be counted, and torch's fused attention layers have no formula.
            self._compiler_stance("force_eager"),
            self._without_fused_attention_layers(),
            recorder.installed(),
            recorder.request() as request,
            counter,
        ):
            yield
        self._counted_request = CountedRequest(counter, request)

    def _without_fused_attention_layers(self) -> AbstractContextManager[object]:
        if hasattr(self._torch.backends, "mha"):
            return patch.object(self._torch.backends.mha, "_is_fastpath_enabled", new=False)
        # Torch 2.2 has no such switch, and leaves them out whenever a function mode is on.
        passing_through: AbstractContextManager[object] = self._torch.overrides.BaseTorchFunctionMode()
        return passing_through

    def _compiler_stance(self, stance: str) -> AbstractContextManager[object]:
        if not self._compiled_graphs or not hasattr(self._torch.compiler, "set_stance"):
            return nullcontext()
        context: AbstractContextManager[object] = self._torch.compiler.set_stance(stance)
        return context

    def trace(self, median_ms: float) -> bytes:
        traced = self._typical_trace(median_ms)
        events = trace.for_perfetto(traced.events) if traced else []
        return gzip.compress(json.dumps(events).encode(), compresslevel=1)

    def _typical_trace(self, median_ms: float) -> TracedRequest | None:
        whole = [traced for traced in self._traced_requests if traced.has_every_kernel]
        return min(whole or self._traced_requests, key=lambda traced: abs(traced.ms - median_ms), default=None)

    def result(self, median_ms: float) -> Breakdown:
        """It describes the requests that were most like the median timed one, at the speed at which they ran."""
        breakdown = Breakdown(unprofiled_ms=median_ms)
        parameter_bytes: dict[str, int] = {}
        with self._noting_failure("The memory is not broken down"):
            policy_tensors = tensors.Tensors(self._names, self._device)
            parameter_bytes = policy_tensors.parameter_bytes
            breakdown = breakdown.changed(memory=self._memory_shares(policy_tensors.shares()))
        if _count_compiled_graphs() > self._compiled_graphs:
            self._notes.append("The policy compiled again during this pass, so its parts' times are left out.")
        elif self._timed_requests:
            breakdown = self._with_times(breakdown, parameter_bytes, median_ms)
        traced = self._typical_trace(median_ms)
        if traced:
            breakdown = breakdown.changed(
                traced_ms=traced.ms,
                operators=trace.top_operators(traced.events, traced.thread),
                gpu=self._gpu_activity(traced, median_ms),
            )
        notes = [*self._notes_on_what_was_not_seen(breakdown), *self._notes]
        return breakdown.changed(notes=list(dict.fromkeys(notes)))

    def _with_times(self, breakdown: Breakdown, parameter_bytes: dict[str, int], median_ms: float) -> Breakdown:
        requests = parts.typical(self._timed_requests, median_ms)
        request_ms = fmean(request.end for request in requests)
        wrappers = parts.wrapper_paths(requests)
        main_parts = parts.main_parts(requests, wrappers, self._names.copies)
        rare_part_note = parts.note_on_rare_part(self._timed_requests, requests)
        if rare_part_note:
            self._notes.append(rare_part_note)
        counted = self._counted_request
        if counted and counted.has_flops():
            main_parts, lower_bound_ms = counted.with_bounds(main_parts, wrappers, scale=median_ms / request_ms)
            self._note_uncounted_part(list(main_parts.values()), request_ms)
            breakdown = breakdown.changed(limits=counted.limits(), lower_bound_ms=min(lower_bound_ms, median_ms))
        watched_ms = _lower_quartile([request.end for request in self._timed_requests])
        return breakdown.changed(
            request_ms=request_ms,
            overhead_share=watched_ms / _lower_quartile(self._unwatched_ms) - 1,
            modules=parts.module_tree(requests, self._names.copies, parameter_bytes),
            outside_modules_ms=request_ms - fmean(parts.in_modules_ms(request) for request in requests),
            parts=list(main_parts.values()),
            between_parts_ms=max(0.0, request_ms - sum(part.ms for part in main_parts.values())),
        )

    def _note_uncounted_part(self, main_parts: list[Part], request_ms: float) -> None:
        uncounted = [part.path for part in main_parts if not part.flops and part.ms > 0.2 * request_ms]
        if uncounted:
            self._notes.append(f"No FLOPs were counted in {uncounted[0]}, so the bound leaves it out.")

    def _gpu_activity(self, traced: TracedRequest, median_ms: float) -> GpuActivity | None:
        if not self._cuda:
            return None
        activity = trace.gpu_activity(traced.events, median_ms)
        if activity is None:
            if traced.has_every_kernel and trace.in_categories(traced.events, *trace.CUDA_CALLS):
                self._notes.append("The traced request ran no kernel on the GPU.")
            else:
                self._notes.append(
                    "The profiler saw no kernel. It needs CUPTI, which some containers and drivers forbid."
                )
            return None
        if not traced.has_every_kernel:
            self._notes.append(
                "The profiler lost some kernels, so their number and the GPU's idle time are left out, and the trace "
                "has gaps. CUDA 12.6 to 13.0 do this: try a torch that was built for CUDA 13.1 or later."
            )
            return None
        waits = [Synchronisation(place=place, calls=calls) for place, calls in self._waits_by_place.most_common(10)]
        return activity.changed(synchronisations=waits)

    def _memory_shares(self, weights: list[MemoryShare]) -> list[MemoryShare]:
        weights_bytes = sum(share.bytes for share in weights)
        if self._allocator and self._at_rest_bytes is not None:
            others = tensors.gpu_allocator_shares(
                self._allocator, self._at_rest_bytes, weights_bytes, self._graph_pool_bytes
            )
            return [*weights, *others]
        if self._device != "cpu" or not weights or not self._at_rest_bytes:
            return []
        shares = [MemoryShare(kind="runtime", bytes=max(0, self._at_rest_bytes - weights_bytes)), *weights]
        if self._traced_requests:
            peak_bytes = max(trace.peak_cpu_bytes(traced.events) for traced in self._traced_requests)
            shares.append(MemoryShare(kind="activations", bytes=peak_bytes))
        return shares

    def _notes_on_what_was_not_seen(self, breakdown: Breakdown) -> Iterator[str]:
        if not any(row.kind == "module" for row in breakdown.modules) and not self._compiled_graphs:
            yield "No torch module was called, so only the policy's own methods and spans could be timed."
        if "jax" in sys.modules and not breakdown.operators:
            yield "JAX computes in the background, so its time shows in whichever part waits for the result."
        if not self._torch:
            yield "Operators, FLOPs, the kinds of memory and a trace need a policy that uses torch."
        elif self._counted_request and not self._counted_request.has_flops():
            yield "Torch saw no matrix product, as under CUDA graphs or another runtime, so there is no lower bound."
        if self._compiled_graphs:
            subject = "Compiled code"
            if self._site_finder.compiled_paths:
                subject += f" ({', '.join(sorted(self._site_finder.compiled_paths)[:5])})"
            yield f"{subject} is timed as a whole, since looking inside would make it compile again."
        if breakdown.gpu and breakdown.gpu.graph_launches:
            yield "The modules inside a CUDA graph do not run in Python, so the graph is timed as a whole."
        if self._counted_request and self._counted_request.counter.uncounted:
            names = ", ".join(sorted(self._counted_request.counter.uncounted)[:5])
            yield f"The FLOPs of {names} could not be counted, so the FLOPs and the bound leave them out."


def _lower_quartile(times_ms: list[float]) -> float:
    """Neither a busy moment nor a policy's own slow requests move this."""
    return sorted(times_ms)[(len(times_ms) - 1) // 4]


def _count_compiled_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0

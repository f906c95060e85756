"""Records a part's kernels as a CUDA graph, so that a whole sampler takes one launch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor

from vlaprof.servers.speedups.host_traffic import HostTraffic
from vlaprof.servers.speedups.parts import replace_parts
from vlaprof.servers.speedups.replicas import Example, Replicas, require_the_same
from vlaprof.servers.speedups.subject import Effect, Subject, UnsuitableError

_MOST_SHAPES = 32


def use_cuda_graphs(subject: Subject) -> Effect:
    # One stream serves all, because cuBLAS keeps a workspace for each stream.
    record = partial(_Graph, stream=torch.cuda.Stream())  # type: ignore[no-untyped-call]
    return replace_parts(subject, lambda part: Replicas(part, record, _MOST_SHAPES))


class _Graph:
    def __init__(self, example: Example, stream: torch.cuda.Stream) -> None:
        if not all(tensor.is_cuda for tensor in (*example.inputs, *example.outputs)):
            raise UnsuitableError("it takes or returns a tensor that is on the CPU")
        self._inputs = [tensor.clone() for tensor in example.inputs]
        self._traffic = HostTraffic("cuda")
        self._graph = torch.cuda.CUDAGraph()
        self._rehearse(example, stream)
        with (
            _without_cached_casts(),
            torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"),
            # Transformers would take another, slower path than the one that was rehearsed, to avoid a read.
            patch.object(torch.cuda, "is_current_stream_capturing", lambda: False),
            self._traffic.repeating(),
        ):
            self._outputs = example.function(*self._inputs)
            self._assumptions_hold = self._traffic.assumptions_hold()
        self._try_other_inputs(example)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor] | None:
        for own, given in zip(self._inputs, tensors, strict=True):
            own.copy_(given)
        generator_state = torch.cuda.get_rng_state()
        self._graph.replay()
        if self._assumptions_hold is not None and not self._assumptions_hold:
            torch.cuda.set_rng_state(generator_state)
            return None
        # The next replay overwrites them, and that may come in the same request.
        return [output.clone() for output in self._outputs]

    def _rehearse(self, example: Example, stream: torch.cuda.Stream) -> None:
        """A recording that fails can leave CUDA unusable, so whatever would break one is looked for first."""
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(stream), _without_cached_casts():
                with self._traffic.learning():
                    example.function(*self._inputs)
                torch.cuda.set_sync_debug_mode("error")
                with self._traffic.repeating():
                    example.function(*self._inputs)
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.synchronize()

    def _try_other_inputs(self, example: Example) -> None:
        """This shows at once if what was assumed holds only for the recorded inputs."""
        others = [0.9 * tensor if tensor.is_floating_point() else tensor for tensor in example.inputs]
        with torch.random.fork_rng([0]):
            expected = example.function(*others)
        require_the_same(self(others), expected)


@contextmanager
def _without_cached_casts() -> Iterator[None]:
    """Autocast frees the weights that it has cast when its block ends, and the graph would go on reading them."""
    was_caching = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_caching)
